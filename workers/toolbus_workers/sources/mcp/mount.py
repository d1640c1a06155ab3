"""One mounted server: start it, offer what it lists, and start it again when it is needed."""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from enum import Enum
from typing import Any

from toolbus.broker.signals import ResourceUpdated
from toolbus.concurrency.background import Background
from toolbus.config.config_file import ANONYMOUS
from toolbus.model.evidence import Evidence
from toolbus_workers.config.entry import LocalServer, ServerEntry
from toolbus_workers.model.attempt import RunningAttempt
from toolbus_workers.model.source import News, Outlet
from toolbus_workers.outbound.faults import UpstreamLostError
from toolbus_workers.sources.mcp.client.access import Access
from toolbus_workers.sources.mcp.client.upstream import HANDSHAKE_TIMEOUT, Connector, Upstream
from toolbus_workers.sources.mcp.instance_picker import InstancePicker
from toolbus_workers.sources.mcp.instances import SHARING_ADVICE, Instance, Instances
from toolbus_workers.sources.mcp.lazy_start import LazyStart
from toolbus_workers.sources.mcp.offering import Offering
from toolbus_workers.sources.mcp.twins import Twins

log = logging.getLogger(__name__)

_SLOW_START = 10.0
_RELIST_PATIENCE = 10.0
_FIRST_BACKOFF = 0.25
_MAX_BACKOFF = 30.0
_MAX_REMOTE_BACKOFF = 4.0


class _End(Enum):
    """Why the mount has stopped serving from its primary instance, unless that was lost."""

    IDLE = "a lazy server has had no call for long enough"
    GIVEN_AWAY = "it is a caller's own, and has had to make way for a new common one"
    SKIPPED = "the server must not be mounted"


class Mount:
    def __init__(self, entry: ServerEntry, access: Access | None = None) -> None:
        self._entry = entry
        self.origin = entry.origin
        self._connector = Connector(entry, self._relist, self._announce, access)
        self._background = background = Background()
        self._instances = Instances(entry, self._connect, self._on_own_lists, background)
        self._twins = Twins(entry, self._connect, self._on_own_lists, background)
        self._picker = picker = InstancePicker(entry, self._instances, self._twins, self._wake)
        self._lazy = LazyStart(entry.idle_timeout, picker) if entry.lazy else None
        self._offering = Offering(entry, self._use, picker, self._lazy, self._own_and_twins)
        self._awaiting_lists: list[asyncio.Future[bool]] = []

    async def run(self, outlet: Outlet) -> None:
        self._outlet = outlet
        origin, backoff = self._entry.origin, _FIRST_BACKOFF
        is_program = isinstance(self._entry.server, LocalServer)
        if self._lazy:
            outlet.on_warm(self._lazy.wake)
        try:
            while True:
                began, primary = time.monotonic(), Instance()
                try:
                    if (end := await self._serve(primary)) is _End.SKIPPED:
                        return
                    if end is _End.IDLE and self._lazy:
                        log.info("Stopped %s until it is needed.", origin)
                        await self._lazy.until_woken()
                        log.info("Starting %s again.", origin)
                    backoff = _FIRST_BACKOFF
                    continue
                except UpstreamLostError as error:
                    is_second = self._picker.running_primary() is not None
                    advice = f" {SHARING_ADVICE}" * is_second
                    self._report(f"{error.with_last_words}.{advice}", error.stderr)
                    asked = error.retry_after or 0.0
                    if self._picker.primary is not primary:
                        self._picker.end_start(error)
                        self._connector.note_failed_start(error)
                backoff = _FIRST_BACKOFF if time.monotonic() - began > _MAX_BACKOFF else backoff
                await asyncio.sleep(asked + backoff * random.uniform(0.5, 1))
                backoff = min(2 * backoff, _MAX_BACKOFF if is_program else _MAX_REMOTE_BACKOFF)
        finally:
            await self._background.cancel()

    async def _serve(self, primary: Instance) -> _End:
        """Start an instance and offer what it lists. Raises UpstreamLostError if it is lost."""
        origin, is_kept = self._entry.origin, False
        timer = asyncio.get_running_loop().call_later(_SLOW_START, self._report_slow_start)
        try:
            async with contextlib.AsyncExitStack() as connection:
                upstream = await connection.enter_async_context(self._connect(primary))
                if upstream.session.server_info.get("name") == "toolbus":
                    log.warning("Skipped %s: it is toolbus itself.", origin)
                    self._outlet.offer([], [])
                    return _End.SKIPPED
                primary.upstream = upstream
                lost, changed = upstream.peer.lost, upstream.changes.lists_changed
                while not lost.done():
                    if self._picker.primary is primary and self._picker.wants_common:
                        self._instances.keep(primary, connection.pop_all())
                        is_kept = True
                        return _End.GIVEN_AWAY
                    changed.clear()
                    await self._refresh(primary, upstream)
                    timer.cancel()
                    if self._picker.primary is not primary:
                        self._connector.note_start(upstream)
                        self._picker.take_up(primary, upstream)
                        self._wake()  # Its idle time begins now.
                    if self._lazy and await self._lazy.stops_if_idle(upstream):
                        return _End.IDLE
                    await changed.wait()
                    await asyncio.wait([lost], timeout=0.05)  # Changes come in bunches.
                if primary.is_evicted:
                    return _End.GIVEN_AWAY
                self._go_down()
                raise UpstreamLostError(lost.result())
        finally:
            timer.cancel()
            if not is_kept:
                self._instances.forget(primary)

    def _report_slow_start(self) -> None:
        self._report("it has not finished its handshake yet.", self._connector.last_stderr.text())

    def _report(self, why: str, stderr: str) -> None:
        problem = f"{self.origin} is down: {why}"
        if stderr:
            self._outlet.explain(problem, Evidence(stderr=stderr))
        self._go_down(problem)

    def _go_down(self, *problems: str) -> None:
        """Leave the calls to other workers, unless that would take callers from their state."""
        if any(each.running for each in self._instances):
            self._outlet.offer(self._offering.tools, problems)
        else:
            self._outlet.pause(*problems, server=self._offering.server)

    async def _refresh(self, primary: Instance, upstream: Upstream) -> None:
        # Whoever comes later needs a later list, since this one may be from before the change.
        waiting, self._awaiting_lists, has_worked = self._awaiting_lists, [], False
        try:
            async with asyncio.timeout(HANDSHAKE_TIMEOUT):
                problems = await self._offering.renew(primary, upstream)
            self._outlet.offer(self._offering.tools, problems)
            has_worked = True
        finally:
            for each in waiting:
                each.set_result(has_worked)

    async def _relist(self) -> bool:
        if not (upstream := self._picker.running_primary()):
            return False
        self._awaiting_lists.append(listed := asyncio.Future[bool]())
        upstream.changes.lists_changed.set()
        await asyncio.wait([listed], timeout=_RELIST_PATIENCE)
        return listed.done() and listed.result()

    def _announce(self, news: News) -> None:
        self._outlet.announce(news)

    def _wake(self) -> None:
        if self._lazy:
            self._lazy.wake()

    @contextlib.asynccontextmanager
    async def _connect(
        self, instance: Instance, twin: Instance | None = None
    ) -> AsyncIterator[Upstream]:
        def on_updated(uri: str) -> None:
            if library := self._offering.library:
                caller = owner or instance.owner  # The instance may have been taken over since.
                self._announce(ResourceUpdated(library.provider.id, uri, caller))

        entry, owner = self._entry, (twin and twin.caller) or instance.owner
        # Unless the entry asks for more, anonymous clients are treated as strangers to each other.
        person = None if owner == ANONYMOUS and not entry.stateful else owner
        beside = (instance.upstream, twin.capabilities) if twin and instance.upstream else None
        async with self._connector.connect(person, on_updated, beside) as upstream:
            upstream.changes.renew(self._picker.subscriptions.of(owner) if owner else ())
            await upstream.changes.sync()
            with self._twins.allowing(twin or instance, upstream):
                yield upstream

    def _use(self, attempt: RunningAttempt) -> AbstractAsyncContextManager[Upstream]:
        use = self._picker.use(attempt, self._as_given)
        # A lazy server's primary instance runs for any call: its lists show a changed definition.
        return self._lazy.around(use, attempt) if self._lazy else use

    def _as_given(self, tool: str) -> dict[str, Any] | None:
        return self._offering.as_given.get(tool)

    def _own_and_twins(self) -> list[Instance]:
        return [*self._instances, *self._twins]

    def _on_own_lists(self) -> None:
        primary = self._picker.primary
        if primary and primary.running and self._offering.has_other_additions(primary):
            primary.running.changes.lists_changed.set()
