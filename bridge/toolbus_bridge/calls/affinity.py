"""Affinity: which worker keeps a caller's own instance of a mounted server.

Rendezvous hashing picks it. The choice is recorded, so that a worker that joins later takes no
caller away from its state. The record also names the instance that served the caller last. An
outcome from a later one shows that the state is gone, whatever the cause was.
"""

import asyncio
import contextlib
import hashlib
import logging
import math
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from toolbus.broker.bucket import Bucket
from toolbus.broker.connection import REQUEST_TIMEOUT
from toolbus.broker.signals import Redirect, Signals
from toolbus.model import codec
from toolbus.model.catalog import DEAD_AFTER
from toolbus.model.codec import Codec, Record
from toolbus.model.envelopes import TOOLS_CALL, Call, Link
from toolbus.model.errors import BrokerError, FullError
from toolbus.model.names import caller_token, tool_scope
from toolbus.model.outcomes import InstanceMark, Outcome
from toolbus.model.recent import Recent
from toolbus_bridge.catalog.listing import CatalogEntry
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.model.refusal import RefusedError

log = logging.getLogger(__name__)

_TRUSTED_FOR = 0.1
"""How long a bridge goes by a record that it has read, so that a busy caller's calls read nothing.

In return, the call that ties a caller to a worker is not answered any sooner than this.
"""
_RENEW_AFTER = 3600.0
_REMEMBERED = 10_000
_NOBODY = "nobody"
"""Stands for the worker while none runs. The call is redirected once one does."""


class Placement(Record):
    worker: str = ""
    written: float = 0.0
    instance: InstanceMark = InstanceMark()
    """The one that served the caller last. Its number is 0 if that was on another worker."""
    told_with: str = ""
    """The call whose result said that the state was gone, which its repeats say too."""

    @property
    def has_state(self) -> bool:
        return bool(self.worker) and not self.instance.is_common


_placements: Codec[Placement] = Codec(Placement)


@dataclass
class _Copy:
    """What this bridge last saw of one record."""

    key: str
    placement: Placement = field(default_factory=Placement)
    revision: int = 0
    trusted_until: float = -math.inf
    known_to_all_at: float = -math.inf
    """When no bridge can still go by an earlier worker, or by none."""
    turn_ended: asyncio.Event | None = None
    """None while nobody has the turn."""

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """One read serves all calls that wait for it. A silent broker does not line them up.

        They wake together, and so share their writes to the broker. A lock would let out only one
        in each turn of the loop.
        """
        try:
            async with asyncio.timeout(REQUEST_TIMEOUT):
                while self.turn_ended:
                    await self.turn_ended.wait()
        except TimeoutError:
            raise BrokerError("the broker did not say where a caller's state is") from None
        ended = self.turn_ended = asyncio.Event()
        try:
            yield
        finally:
            self.turn_ended = None
            ended.set()

    def take(self, placement: Placement, revision: int, asked_at: float) -> None:
        if placement.worker != self.placement.worker:
            self.known_to_all_at = time.monotonic() + _TRUSTED_FOR
        self.placement, self.revision, self.trusted_until = (
            placement,
            revision,
            asked_at + _TRUSTED_FOR,
        )


class Affinity:
    def __init__(self, clients: Bucket, signals: Signals, catalog: LocalCatalog) -> None:
        self._clients = clients
        self._signals = signals
        self._catalog = catalog
        self._copies: Recent[tuple[str, str], _Copy] = Recent(_REMEMBERED)

    async def tie(self, chain: tuple[CatalogEntry, ...], call: Call) -> tuple[Link, ...]:
        """The chain's links, each with the worker that has, or is to have, the caller's state."""
        links = []
        for tool, link in zip(chain, call.links, strict=True):
            try:
                worker = tool.provider.may_keep_state and await self._worker_for(tool, call)
            except FullError:
                raise RefusedError.disk_full() from None
            links.append(replace(link, worker=worker) if worker else link)
        return tuple(links)

    async def is_tied(self, link: Link, caller: str) -> bool:
        """Whether the caller has, or is about to get, an instance of its own."""
        return await self._clients.get_latest(self._copy_of(link, caller).key) is not None

    async def redirect(self, call: Call) -> None:
        """Tell the workers where a quiet call is to run, if its caller has had to move."""
        link = call.link
        if not (self._catalog.is_live(link) and (tool := self._catalog.find(link))):
            return
        # The next look tries again, and this one must still be able to withdraw the call.
        with contextlib.suppress(BrokerError):
            if (worker := await self._worker_for(tool, call)) != link.worker:
                await self._signals.send(tool_scope(link.tool), Redirect(call.key, worker))

    async def conclude(self, call: Call, outcome: Outcome, is_for_caller: bool) -> bool:
        """Record which instance ran a call. Returns whether the caller's had been replaced."""
        link = next((each for each in call.links if each.tool == outcome.tool), None)
        mark = outcome.instance
        if not (link and mark) or (mark.is_common and not link.worker):
            return False
        copy = self._copy_of(link, call.caller)
        # Only a tool's result has room for words, so until one has said them the loss stays news.
        is_told = is_for_caller and call.method == TOOLS_CALL and not outcome.is_rpc_error
        is_lost = False
        if _is_news(copy.placement, mark):
            try:
                is_lost = await self._record(copy, link, mark, call.id if is_told else "")
            except BrokerError as error:
                log.warning("Could not record the instance that ran %s: %s.", link.tool, error)
        early = copy.known_to_all_at - time.monotonic()
        if early > 0 and not mark.is_common and self._has_choice(link):
            await asyncio.sleep(early)
        return (is_lost or copy.placement.told_with == call.id) and is_for_caller

    async def _record(self, copy: _Copy, link: Link, mark: InstanceMark, told_with: str) -> bool:
        async with copy.turn():
            # Of the calls that end together on a new instance, only the first has to ask.
            if not _is_news(copy.placement, mark):
                return False
            while True:
                placement = await self._read(copy)
                if not _is_news(placement, mark) or self._is_from_former(placement, link, mark):
                    return False
                if placement.has_state and not told_with:
                    return True
                told = told_with if placement.has_state else placement.told_with
                if await self._write(copy, Placement(mark.worker, time.time(), mark, told)):
                    return placement.has_state

    def _is_from_former(self, placement: Placement, link: Link, mark: InstanceMark) -> bool:
        """Another worker than the recorded one counts only if that is dead, or passed a call on."""
        is_alive = self._catalog.heartbeat_of
        is_relieved = link.worker == placement.worker or not is_alive(placement.worker)
        return placement.worker != mark.worker and not (is_relieved and is_alive(mark.worker))

    def _has_choice(self, link: Link) -> bool:
        tool = self._catalog.find(link)
        return tool is not None and len(self._catalog.workers_of(tool)) > 1

    async def _worker_for(self, tool: CatalogEntry, call: Call) -> str:
        """Empty if any will do."""
        copy, began = self._copy_of(tool.link, call.caller), time.monotonic()
        needs_own = tool.definition.needs_own_instance(call.method)
        if (
            began < copy.trusted_until
            and (worker := self._settled(copy, tool, needs_own)) is not None
        ):
            return worker
        async with copy.turn():
            while True:
                placement = copy.placement if began < copy.trusted_until else await self._read(copy)
                if placement.worker and placement.worker not in self._catalog.workers_of(tool):
                    await self._catch_up(placement)
                if (worker := self._settled(copy, tool, needs_own)) is not None:
                    return worker
                if placement.worker in self._catalog.workers_of(tool):
                    placement = replace(placement, written=time.time())
                elif worker := self._choose(tool, copy.key):
                    mark = InstanceMark(worker, is_common=not placement.has_state)
                    placement = Placement(worker, time.time(), mark, placement.told_with)
                else:
                    return placement.worker or _NOBODY
                if await self._write(copy, placement):
                    return placement.worker

    def _settled(self, copy: _Copy, tool: CatalogEntry, needs_own: bool) -> str | None:
        """The worker that the record gives as it is. None if it has to be changed or renewed."""
        placement = copy.placement
        is_serving = placement.worker in self._catalog.workers_of(tool)
        if not (needs_own or placement.has_state):
            return placement.worker if is_serving else ""
        is_fresh = copy.revision and time.time() < placement.written + _RENEW_AFTER
        return placement.worker if is_serving and is_fresh else None

    async def _catch_up(self, placement: Placement) -> None:
        """Another bridge may have chosen a worker that we are just about to hear of."""
        catalog = self._catalog
        catalog.settle()
        if time.time() < placement.written + DEAD_AFTER:
            await catalog.catch_up(lambda: catalog.has_heard_of(placement.worker))

    def _choose(self, tool: CatalogEntry, key: str) -> str | None:
        def rank(worker: str) -> tuple[bool, bytes]:
            # One that is still starting may not serve the server's other tools yet.
            heartbeat = self._catalog.heartbeat_of(worker)
            is_ready = heartbeat is not None and not heartbeat.starting
            return is_ready, hashlib.sha256(f"{key} {worker}".encode()).digest()

        return max(self._catalog.workers_of(tool), key=rank, default=None)

    def _copy_of(self, link: Link, caller: str) -> _Copy:
        if (name := (link.provider, caller)) not in self._copies:
            self._copies.put(name, _Copy(f"home.{link.provider}.{caller_token(caller)}"))
        self._copies.move_to_end(name)
        return self._copies[name]

    async def _read(self, copy: _Copy) -> Placement:
        asked_at = time.monotonic()
        if stored := await self._clients.get_latest(copy.key):
            copy.take(_placements.decode(stored.data), stored.sequence, asked_at)
        else:
            # A broker that came back empty has lost the record, but the worker has the state.
            copy.take(copy.placement if copy.placement.has_state else Placement(), 0, asked_at)
        return copy.placement

    async def _write(self, copy: _Copy, placement: Placement) -> bool:
        asked_at, copy.trusted_until = time.monotonic(), -math.inf
        if revision := await self._clients.swap(copy.key, codec.encode(placement), copy.revision):
            copy.take(placement, revision, asked_at)
        return bool(revision)


def _is_news(placement: Placement, mark: InstanceMark) -> bool:
    """Outcomes arrive in any order, and a key brings back old ones."""
    if mark.is_common and not placement.has_state:
        return False
    return mark.worker != placement.worker or mark > placement.instance
