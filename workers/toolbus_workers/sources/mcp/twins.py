"""Twins: the older connections to a server that speaks both eras, each beside an instance.

Such a server can ask in the middle of a call only in the older era, and can answer with
`input_required` only in the newer one. Nothing says which way a tool asks, and trying one way first
would run it twice. So an older client that takes questions is served in its own era, as it would be
directly. A program keeps to the era in which it was first addressed, so its twin is a second
process. A URL's twin is a session, and each caller has its own, since a session can keep state.

The older era declares capabilities once, and a server may choose by them whether to ask. So clients
share a twin only if they take the same kinds of question, and all or none of them show apps.
"""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any

from toolbus.concurrency.background import Background
from toolbus.model.envelopes import READ_BY_CALLER, Call
from toolbus.model.fingerprints import fingerprint
from toolbus.model.recent import Recent
from toolbus_workers.config.entry import RemoteServer, ServerEntry
from toolbus_workers.model.attempt import RunningAttempt
from toolbus_workers.model.tool import UnavailableError
from toolbus_workers.sources.mcp.client.twin_session import QUESTION_KINDS
from toolbus_workers.sources.mcp.client.upstream import Upstream
from toolbus_workers.sources.mcp.instances import Instance, Instances

log = logging.getLogger(__name__)

_TRY_AGAIN_AFTER = 60.0
_A_YEAR = 365 * 86_400.0
_MAX_REMEMBERED = 10_000
_ADVICE = 'If it asks older clients questions, and cannot run twice at once, set "era": "older".'
ConnectTwin = Callable[[Instance, Instance], AbstractAsyncContextManager[Upstream]]
"""Takes the instance, and then its twin."""


class _Beside(Instances):
    """The twins of one instance. The `owner` of each is a digest of whom it serves."""

    def __init__(self, entry: ServerEntry, *parts: Any) -> None:
        super().__init__(entry, *parts)
        self._is_remote = isinstance(entry.server, RemoteServer)
        if not self._is_remote:  # It holds its instance's state, so it lasts as long.
            self._idle_timeout = _A_YEAR
        self._refused_until = -math.inf
        self._started = Recent[str, None](_MAX_REMEMBERED)
        self._by_session = Recent[str, str](_MAX_REMEMBERED)

    def last_of(self, call: Call) -> Instance | None:
        """The twin that has served this call's client."""
        return self.of(self._by_session.get(call.session, ""))

    def for_call(self, call: Call, on_restart: Callable[[], None]) -> Instance | None:
        """It may still be starting. None if the server does without."""
        if not self._calls_for_twin(call):
            return self.last_of(call)
        caller = call.caller if self._is_remote and self._entry.stateful is not False else None
        self._by_session.put(call.session, name := fingerprint([caller, call.capabilities]))
        if (twin := self.of(name)) or time.monotonic() < self._refused_until:
            return twin
        try:
            twin = self.start(name)
        except UnavailableError:
            return None  # All are busy, and most calls ask nothing.
        twin.caller, twin.capabilities = caller, call.capabilities
        if name in self._started:
            on_restart()
        self._started.put(name, None)
        return twin

    def _calls_for_twin(self, call: Call) -> bool:
        if any(kind in call.capabilities for kind in QUESTION_KINDS):
            return True
        # A file has no entry in which to set its era, and FastMCP keeps state only in a session.
        return self._entry.is_hosted and call.method in READ_BY_CALLER

    def refuse(self) -> None:
        # Once an older client's state is in the first process, it has to stay there.
        self._refused_until = time.monotonic() + (_TRY_AGAIN_AFTER if self._is_remote else math.inf)

    def report(self, instance: Instance, what: object) -> None:
        advice = "" if instance.upstream or self._is_remote else f" {_ADVICE}"
        log.info("%s, in the older protocol: %s.%s", self._entry.origin, what, advice)

    async def stop_after_their_calls(self) -> None:
        while twins := list(self):
            for twin in twins:
                if twin.upstream and not twin.usage.calls:
                    _stop(twin)
            await asyncio.sleep(0.1)


class Twins:
    def __init__(
        self,
        entry: ServerEntry,
        connect: ConnectTwin,
        on_lists: Callable[[], None],
        background: Background,
    ) -> None:
        self._entry, self._connect, self._on_lists = entry, connect, on_lists
        self._background = background
        self._is_remote = isinstance(entry.server, RemoteServer)
        self._beside: dict[Instance, _Beside] = {}

    def __iter__(self) -> Iterator[Instance]:
        return (twin for twins in self._beside.values() for twin in twins)

    @contextlib.contextmanager
    def allowing(self, instance: Instance, upstream: Upstream) -> Iterator[None]:
        """The instance may have twins during the block, if its server and its entry let it."""
        entry = self._entry
        may_run_twice = self._is_remote or entry.stateful is not False
        if upstream.session.is_modern and may_run_twice and not entry.era:
            connect = partial(self._connect, instance)
            self._beside[instance] = _Beside(entry, connect, self._on_lists, self._background)
        try:
            yield
        finally:
            if twins := self._beside.pop(instance, None):
                self._background.spawn(twins.stop_after_their_calls())

    def serving(self, instance: Instance, caller: str) -> list[Upstream]:
        """The running twins that this caller's clients may use."""
        twins = self._beside.get(instance, ())
        return [each.running for each in twins if each.running and each.caller in (None, caller)]

    def running_for(self, instance: Instance, call: Call) -> Upstream | None:
        twin = twins.last_of(call) if (twins := self._beside.get(instance)) else None
        return twin.running if twin else None

    async def pick(
        self, instance: Instance, attempt: RunningAttempt, on_restart: Callable[[], None]
    ) -> Instance:
        """The twin for an older client's attempt, or else the instance itself."""
        twins = self._beside.get(instance) if _suits_older_era(attempt) else None
        if not (twins and (twin := twins.for_call(attempt.call, on_restart))):
            return instance
        if not twin.upstream:
            with twin.usage, attempt.not_started():
                await twin.has_started.wait()
        if twin.upstream and not twin.upstream.peer.can_keep_state:
            _stop(twin)  # Without a session, an answer could not find its question.
        if twin.running:
            return twin
        if not twin.failure or twin.failure.was_sent:  # Or else it was merely out of reach.
            twins.refuse()
        return instance


def _stop(twin: Instance) -> None:
    assert twin.upstream
    twin.is_evicted = True
    twin.upstream.peer.close("it was stopped")


def _suits_older_era(attempt: RunningAttempt) -> bool:
    # The older era has only objects as structured results, and the bridge converts the others.
    schema = attempt.definitions.own.listing.get("outputSchema")
    has_other_result = schema and schema.get("type") != "object"
    # A server may know only the newer way to subscribe. Its twins are told all the same.
    return not has_other_result and attempt.call.method != "resources/subscribe"
