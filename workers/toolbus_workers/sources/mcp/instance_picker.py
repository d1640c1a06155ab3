"""Affinity within a worker: which instance of a mounted server a caller's request goes to.

Callers share the common instance while they only read. One that does more gets an instance of its
own. If nobody else has used the common one, it simply becomes that caller's, and another is started
only once somebody needs it. So a lone caller runs the server once.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from typing import Any

from toolbus.config.config_file import ANONYMOUS
from toolbus.model.envelopes import SELF_TEST, Call
from toolbus.model.errors import TransientError
from toolbus_workers.config.entry import RemoteServer, ServerEntry
from toolbus_workers.model.attempt import RunningAttempt
from toolbus_workers.model.evidence import explained
from toolbus_workers.model.tool import UnavailableError
from toolbus_workers.outbound.faults import UpstreamLostError
from toolbus_workers.sources.mcp.client.upstream import Upstream
from toolbus_workers.sources.mcp.instances import Instance, Instances
from toolbus_workers.sources.mcp.subscriptions import Subscriptions
from toolbus_workers.sources.mcp.twins import Twins

log = logging.getLogger(__name__)

_RESTART_PATIENCE = 5.0
RELIST_PAUSE = 2.0
REMOTE_RELIST_PAUSE = 30.0
"""Somebody else's server may count list requests against a quota."""
TOO_SLOW_TO_START = "could not start its server in the time that a call may wait"


def could_not_start(failure: UpstreamLostError) -> UnavailableError:
    return explained(UnavailableError(f"could not start its server ({failure})"), failure.evidence)


class InstancePicker:
    def __init__(
        self, entry: ServerEntry, instances: Instances, twins: Twins, wake: Callable[[], None]
    ) -> None:
        """`wake` starts a lazy server."""
        self._entry = entry
        self._instances = instances
        self._twins = twins
        self._wake = wake
        self.primary: Instance | None = None
        """The instance that the mount started last, and takes its lists from. It begins common."""
        self.wants_common = False
        """The primary instance has become a caller's, and somebody else needs the server."""
        self._failure: UpstreamLostError | None = None
        self._start_ended = asyncio.Event()
        self.subscriptions = Subscriptions()

    @property
    def _common(self) -> Instance | None:
        primary = self.primary
        return primary if primary and primary.owner is None and primary.running else None

    def running_primary(self) -> Upstream | None:
        return self.primary.running if self.primary else None

    def running(self, caller: str) -> Upstream | None:
        """The caller's own instance, or for "" the common one. Nothing is started."""
        instance = self._instances.of(caller) if caller else self._common
        return instance.running if instance else None

    def running_for(self, call: Call) -> Upstream | None:
        """What runs and is nearest to being this client's own. Nothing is started."""
        instance = self._instances.of(call.caller) or self._common
        twin = self._twins.running_for(instance, call) if instance else None
        return twin or self.running(call.caller) or self.running("")

    def take_up(self, primary: Instance, upstream: Upstream) -> None:
        self.primary, self.wants_common = primary, False
        for caller in () if self._entry.stateful else self.subscriptions:
            if (uris := self.subscriptions.of(caller)) and not self._instances.of(caller):
                primary.note_reader(caller)
                upstream.changes.renew(uris)
        self.end_start()

    def end_start(self, failure: UpstreamLostError | None = None) -> None:
        """Tell the calls that wait for a common instance how its start went."""
        self._failure = failure
        self._start_ended.set()
        self._start_ended = asyncio.Event()

    async def next_start(self) -> UpstreamLostError | None:
        """Wait until a start has ended. Gives why it failed, if it did."""
        await self._start_ended.wait()
        return self._failure

    def watch(self, caller: str, uris: Sequence[str]) -> None:
        self.subscriptions.renew(caller, uris)
        instance = self._instances.of(caller) or (None if self._entry.stateful else self._common)
        if instance and instance.upstream:
            instance.note_reader(caller)
            for each in (instance.upstream, *self._twins.serving(instance, caller)):
                each.changes.renew(uris)
        elif not (instance or self._entry.stateful):
            self._wake()
            self._ask_for_common()

    @contextlib.asynccontextmanager
    async def use(
        self, attempt: RunningAttempt, as_given: Callable[[str], dict[str, Any] | None]
    ) -> AsyncIterator[Upstream]:
        """The running instance for an attempt, which counts as started only once it has one.

        `as_given` finds a tool as its server gave it for the catalog, which a wait can change.
        """
        if not (instance := self._pick(attempt)):
            with attempt.not_started():
                instance = await self._wait_for_pick(attempt)
        number = self._instances.last_number
        is_common = instance.owner is None
        with instance.usage:
            if not instance.upstream:
                with attempt.not_started():
                    await instance.has_started.wait()
                    if not instance.upstream:
                        evidence = instance.failure.evidence if instance.failure else None
                        raise explained(self._instances.start_error(instance), evidence)
            chosen = instance
            if attempt.call.session:
                on_restart = partial(self._instances.renumber, instance)
                chosen = await self._twins.pick(instance, attempt, on_restart)
            if attempt.definitions.own.provider.may_keep_state:
                attempt.note_instance(number if is_common else instance.number, is_common)
            with chosen.usage:
                await chosen.update_roots(
                    attempt, attempt.call.caller in (instance.owner, chosen.caller)
                )
                chosen.check(attempt, as_given(attempt.call.link.tool))
                assert chosen.upstream
                yield chosen.upstream
            if attempt.definitions.is_write and instance.upstream.session.is_modern:
                self._relist_after_write(chosen)

    def _relist_after_write(self, written: Instance) -> None:
        """Each of the Python SDK's two ways to announce a changed list reaches only one era.

        A client of the server could still call a tool that was added, but a bridge knows only the
        tools that a worker has seen. A URL has one list for all, and a process has its own.
        """
        is_url = isinstance(self._entry.server, RemoteServer)
        if upstream := self.running_primary() if is_url else written.running:
            is_nearby = self._entry.is_hosted or not is_url
            upstream.changes.relist_soon(RELIST_PAUSE if is_nearby else REMOTE_RELIST_PAUSE)

    def _pick(self, attempt: RunningAttempt) -> Instance | None:
        """None if the call has to wait for a common instance."""
        caller, method, common = attempt.call.caller, attempt.call.method, self._common
        if own := self._instances.of(caller):
            return own
        if caller == SELF_TEST or not attempt.definitions.own.needs_own_instance(method):
            # A host lists by itself, which says nothing about who uses the server.
            if common and method != "resources/list":
                common.note_reader(caller)
            return common
        if self._entry.stateful:
            if caller == ANONYMOUS:
                log.warning("All anonymous clients share one instance of %s.", self._entry.origin)
        elif common and common.upstream and common.readers <= {caller}:
            self._instances.give(common, caller)
            # Anonymous clients share one name, but are not one person.
            if caller != ANONYMOUS:
                for each in (common.upstream, *self._twins.serving(common, caller)):
                    each.session.router.owner = caller
            return common
        elif not self.running_primary():
            return None
        return self._instances.start(caller)

    async def _wait_for_pick(self, attempt: RunningAttempt) -> Instance:
        now = time.time()
        is_restart = not self.running_primary()
        with contextlib.suppress(TimeoutError):
            seconds = _RESTART_PATIENCE if is_restart else attempt.call.start_by(now) - now
            async with asyncio.timeout(seconds):
                while not (instance := self._pick(attempt)):
                    if self._failure and self.running_primary():
                        raise could_not_start(self._failure)
                    self._ask_for_common()
                    await self.next_start()
                return instance
        if is_restart:
            raise TransientError("its server is restarting", changed_nothing=True)
        raise UnavailableError(TOO_SLOW_TO_START)

    def _ask_for_common(self) -> None:
        if (upstream := self.running_primary()) and not self.wants_common:
            self.wants_common = True
            upstream.changes.lists_changed.set()  # The mount waits for this.
