"""The accounts of callers with a budget. A bridge stores many changes to one in one write."""

import asyncio
import contextlib
import time
from dataclasses import dataclass, field
from typing import NamedTuple

from toolbus.broker.bucket import Bucket
from toolbus.concurrency.background import Background
from toolbus.model import codec
from toolbus.model.codec import Codec
from toolbus.model.envelopes import Call
from toolbus.model.errors import BrokerError, FullError
from toolbus.model.names import caller_token
from toolbus.model.spending import Account, Balance, Charge, CostBudget, OpenCall

_POLL = 0.2
_accounts: Codec[Account] = Codec(Account)


class Admission(NamedTuple):
    is_admitted: bool
    balance: Balance


@dataclass
class _Changes:
    budget: CostBudget
    waiting: dict[str, tuple[OpenCall, asyncio.Future[Admission]]] = field(default_factory=dict)
    charges: list[tuple[Charge, asyncio.Future[Balance]]] = field(default_factory=list)
    has_news: asyncio.Event = field(default_factory=asyncio.Event)
    latest: Balance | BrokerError = field(default_factory=lambda: BrokerError("no answer"))


def _key(caller: str) -> str:
    return f"caller.{caller_token(caller)}.account"


class Accounts:
    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket
        self._background = Background()
        self._changes: dict[str, _Changes] = {}

    async def read(self, caller: str) -> Account | None:
        return (await self._bucket.read(_key(caller), _accounts))[0]

    async def admit(self, call: Call, budget: CostBudget, by: float) -> Admission:
        """Wait until the call may begin, the budget is spent, or it is `by`. Raises BrokerError."""
        changes, answer = self._changes_of(call.caller, budget), asyncio.Future[Admission]()
        opened = OpenCall(call.tool, 0.0, call.deadline + 60, depth=call.lineage.depth)
        changes.waiting[call.id] = opened, answer
        try:
            # Even a call that may not wait needs the time to ask.
            await asyncio.wait([answer], timeout=max(by - time.time(), 0.5))
        finally:
            changes.waiting.pop(call.id, None)
        if answer.done():
            return answer.result()
        if isinstance(changes.latest, BrokerError):
            raise changes.latest
        return Admission(False, changes.latest)

    def settle(self, caller: str, budget: CostBudget, charge: Charge) -> asyncio.Future[Balance]:
        """The future is done once the charge is stored, and need not be awaited."""
        stored = asyncio.Future[Balance]()
        self._changes_of(caller, budget).charges.append((charge, stored))
        return stored

    async def close(self) -> None:
        await self._background.finish(1)
        await self._background.cancel()

    def _changes_of(self, caller: str, budget: CostBudget) -> _Changes:
        if not (changes := self._changes.get(caller)):
            changes = self._changes[caller] = _Changes(budget)
            self._background.spawn(self._store_all(caller, changes))
        changes.budget = budget
        changes.has_news.set()
        return changes

    async def _store_all(self, caller: str, changes: _Changes) -> None:
        try:
            while True:
                changes.has_news.clear()
                try:
                    await self._store(_key(caller), changes)
                except BrokerError as error:
                    changes.latest = error
                    while isinstance(error, FullError) and changes.waiting:
                        changes.waiting.popitem()[1][1].set_exception(error)
                if not (changes.waiting or changes.charges):
                    return
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_POLL):
                        await changes.has_news.wait()
        finally:
            del self._changes[caller]

    async def _store(self, key: str, changes: _Changes) -> None:
        account, revision = await self._bucket.read_latest(key, _accounts)
        account, now = account or Account(changes.budget), time.time()
        before, charges = codec.encode(account), list(changes.charges)
        account.budget = changes.budget
        for charge, _ in charges:
            account.settle(charge, now)
        account.close_overdue(now)
        waiting = ((name, call) for name, (call, _) in changes.waiting.items())
        admitted = set(account.admit(waiting, now))
        after = codec.encode(account)
        if after != before and not await self._bucket.swap(key, after, revision):
            changes.has_news.set()
            return
        changes.latest = balance = account.balance(now)
        del changes.charges[: len(charges)]
        for _, stored in charges:
            stored.set_result(balance)
        for name in list(changes.waiting):
            if name in admitted or not balance.left:
                changes.waiting.pop(name)[1].set_result(Admission(name in admitted, balance))
