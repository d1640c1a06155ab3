"""Takes a result out of the broker as soon as its caller has it, and leaves the ending.

A cancellation can undo a delivery for some seconds, in which a busy bus would fill a small disk
with results. Only the bridge that answered can undo it, so that bridge keeps a copy in memory.
"""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from dataclasses import dataclass

import zstandard
from msgspec.structs import replace

from toolbus.broker.connection import persist
from toolbus.concurrency.bulk_reads import in_batches
from toolbus.model.envelopes import Call
from toolbus.model.errors import BrokerError
from toolbus.model.outcomes import Outcome
from toolbus.model.payload import Payload
from toolbus.stores.keys import Keys
from toolbus.stores.ledger import SMALL, Ledger
from toolbus.stores.payloads import Payloads
from toolbus_bridge.model.replies import Answer

log = logging.getLogger(__name__)

MAX_COPIES = 96 << 20
"""In bytes, once compressed. Beyond it, the calls of the tools that have filled it wait."""
_EVERY = 0.02
_PATIENCE = 5.0


@dataclass(slots=True, eq=False)
class _Result:
    call: Call
    outcome: Outcome
    """Without an inline result."""
    may_be_task: bool
    copy: bytes = b""
    is_wanted: bool = False
    may_be_dropped: bool = False


class DeliveredResults:
    def __init__(self, ledger: Ledger, keys: Keys, payloads: Payloads) -> None:
        self._ledger = ledger
        self._keys = keys
        self._payloads = payloads
        self._compress = zstandard.ZstdCompressor(level=1).compress
        self._by_waiter: dict[int, _Result] = {}
        self._bytes: Counter[str] = Counter()
        self._total = 0
        self._changed: dict[_Result, int] = {}
        self._has_news = asyncio.Event()
        self._flushing = asyncio.Lock()

    def drop(self, answer: Answer, waiter: int = 0) -> None:
        """With the number of a `waiter`, either `put_back` or `forget` must follow."""
        answer = answer.as_stored or answer
        call, outcome, json = answer.call, answer.outcome, answer.json
        if not (json and len(json) > SMALL and (stored := outcome.answer)):
            return
        # A worker has no say about the other links' records.
        link = call.links[outcome.link : outcome.link + 1]
        if not (stored.key or call.generation) or [each.tool for each in link] != [outcome.tool]:
            return
        # Another request can have joined the call, and been given it as a task.
        may_be_task = call.kept and (answer.repeat is not None or time.time() > call.accepted + 1)
        at_link = replace(call, hop=replace(call.hop, link=outcome.link), params=Payload())
        bare = replace(outcome, answer=Payload(key=stored.key, chunks=stored.chunks))
        result = _Result(at_link, bare, may_be_task)
        if waiter:
            result.copy, self._by_waiter[waiter] = self._compress(json), result
            self._count(result, len(result.copy))
        self._note(result, waiter)

    def put_back(self, waiter: int) -> None:
        if result := self._by_waiter.get(waiter):
            result.is_wanted = True
            self._note(result, waiter)

    def forget(self, waiter: int) -> None:
        if result := self._by_waiter.pop(waiter, None):
            self._count(result, -len(result.copy))

    async def until_back(self, waiters: list[int]) -> None:
        """Returns once the broker has the results that these waiters did not read after all."""
        while any((result := self._by_waiter.get(each)) and result.is_wanted for each in waiters):
            await asyncio.shield(self.flush())

    async def await_room(self, call: Call) -> None:
        """Copies last only seconds, so this slows a tool down and refuses nothing."""
        while self._total > MAX_COPIES and self._bytes[call.tool] * len(self._bytes) >= MAX_COPIES:
            if time.time() > (call.accepted + call.deadline) / 2:
                return
            await asyncio.sleep(_EVERY)

    async def run(self) -> None:
        while True:
            await self._has_news.wait()
            await asyncio.sleep(_EVERY)
            self._has_news.clear()
            await self.flush()

    async def flush(self) -> None:
        async with self._flushing:
            changed, self._changed = self._changed, {}
            await in_batches(self._settle, list(changed.items()))

    def _note(self, result: _Result, waiter: int) -> None:
        self._changed[result] = waiter
        self._has_news.set()

    def _count(self, result: _Result, size: int) -> None:
        self._total += size
        self._bytes[tool := result.call.tool] += size
        if not self._bytes[tool]:
            del self._bytes[tool]

    async def _settle(self, change: tuple[_Result, int]) -> None:
        result, waiter = change
        if not result.is_wanted:
            with contextlib.suppress(BrokerError):  # The sweep finds what this leaves.
                await self._remove(result)
        elif waiter in self._by_waiter:
            try:
                if result.may_be_dropped:
                    await self._store(result)
            except BrokerError as error:
                log.error(
                    "Could not keep the result of %s for a repeat: %s.", result.call.id, error
                )
            self.forget(waiter)

    async def _remove(self, result: _Result) -> None:
        call, outcome = result.call, result.outcome
        if result.may_be_task and await self._keys.find_task(call.id):
            return
        result.may_be_dropped = True
        if outcome.answer and outcome.answer.key:
            await self._payloads.remove(outcome.answer)
        else:
            await self._ledger.drop_result(call, outcome)

    async def _store(self, result: _Result) -> None:
        call, json, by = result.call, zstandard.decompress(result.copy), time.time() + _PATIENCE
        until = self._keys.result_kept_until(call) + 60
        packed = await self._payloads.pack(json, call.link.tool, until, by)
        outcome = replace(result.outcome, answer=packed)
        await persist(lambda: self._ledger.put_back(call, outcome), by)
