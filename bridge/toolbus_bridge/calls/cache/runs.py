"""Has one of many equal calls run, while the others wait for its result.

The call that runs is the *leader*. It is an ordinary call, and the others take nothing from it but
a result that could be kept. If it gives none, the next one leads.
"""

import asyncio
import contextlib
import time
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

import msgspec
from msgspec.structs import replace

from toolbus.concurrency.background import Background
from toolbus.model.codec import FormatError
from toolbus.model.envelopes import Call
from toolbus.model.errors import BrokerError
from toolbus.model.outcomes import Outcome
from toolbus.stores.cache import Cache, CacheEntry
from toolbus.stores.payloads import Payloads
from toolbus_bridge.calls.cache.lookout import Lookout
from toolbus_bridge.calls.cache.naming import Name, Naming
from toolbus_bridge.calls.submission import Submission
from toolbus_bridge.model.events import Ended, Events
from toolbus_bridge.model.replies import Answer, Reply, Task

_RENEW_EVERY, _LEAD_LASTS = 1.0, 3.0
_MOST_MISSES = 2
"""After this many, equal calls stop waiting for one another, or they would fail one at a time."""
_MISS_LASTS = 10.0


class WaitOverError(Exception):
    """A request has waited for an equal call for as long as it can."""


@dataclass(eq=False)
class Run:
    """A call whose result may fill a record."""

    submission: Submission
    name: Name
    lookout: Lookout
    origin: str
    outcome: Outcome | None = None
    json: bytes | None = None
    is_alone: bool = False
    """It goes on without its request."""
    is_over: asyncio.Event = field(default_factory=asyncio.Event)

    def end_request(self, reply: Reply | None) -> None:
        """None if the request was refused or cancelled."""
        if not (reply and reply.call.id == self.submission.call.id):
            self.outcome = None
        elif isinstance(reply, Answer) and not reply.is_still_running:
            self.outcome, self.json = reply.outcome, reply.json
        elif isinstance(reply, Answer | Task) and not self.outcome:
            self.is_alone = True
            return
        self.is_over.set()

    def end_call(self, outcome: Outcome) -> None:
        self.outcome = outcome
        if outcome.answer and not outcome.answer.key:
            self.json = bytes(outcome.answer.json)
        if self.is_alone:
            self.is_over.set()


class Runs:
    def __init__(
        self,
        cache: Cache,
        naming: Naming,
        payloads: Payloads,
        events: Events,
        background: Background,
    ) -> None:
        self._cache = cache
        self._naming = naming
        self._payloads = payloads
        self._background = background
        self._lookouts = WeakValueDictionary[str, Lookout]()
        self._runs: dict[str, Run] = {}
        events.on(Ended, self._on_ended)

    async def find_or_begin(self, submission: Submission, until: float) -> CacheEntry | Run | None:
        """A result, or else the request's own run. None if there is no room for its result.

        It waits for a leader up to the time `until`. Raises WaitOverError and BrokerError.
        """
        if not (name := await self._naming.name(submission)):
            return None
        lookout = self._lookouts.setdefault(name.key, Lookout(self._cache, name.key))
        call, came = submission.call, time.monotonic()
        while True:
            async with lookout.turn:
                found = await lookout.read(came)
                if found and found.has_result:
                    return found
                origin = found.origin if found else call.id
                entry = found if found and found.is_current else CacheEntry(origin, 0.0)
                if entry.misses >= _MOST_MISSES:
                    return self._begin(Run(submission, name, lookout, origin), leads=False)
                if _is_open_to(entry, call.caller):
                    if not self._cache.take_room((call.tool, call.caller)):
                        return None
                    if await lookout.replace(_led_by(call, entry)):
                        return self._begin(Run(submission, name, lookout, origin), leads=True)
                    continue
            try:
                async with asyncio.timeout(until - time.time()):
                    await lookout.wait()
            except TimeoutError:
                raise WaitOverError from None

    def _begin(self, run: Run, leads: bool) -> Run:
        self._runs[run.submission.call.id] = run
        self._background.spawn(self._see_through(run, leads))
        return run

    def _on_ended(self, ended: Ended) -> None:
        if (run := self._runs.get(ended.call.id)) and not run.is_over.is_set():
            run.end_call(ended.outcome)

    async def _see_through(self, run: Run, leads: bool) -> None:
        submission = run.submission
        try:
            # A person may take minutes to answer, and the result is then theirs alone.
            while not (run.is_over.is_set() or submission.has_asked):
                try:
                    await asyncio.wait_for(run.is_over.wait(), _RENEW_EVERY)
                except TimeoutError:
                    if time.time() > submission.call.deadline + _LEAD_LASTS:
                        return
                    if leads:
                        await self._renew(run)
            with contextlib.suppress(BrokerError, FormatError):  # The lead then lapses.
                if not await self._keep_result(run) and leads:
                    await self._step_down(run)
        finally:
            if self._runs.get(submission.call.id) is run:
                del self._runs[submission.call.id]
            run.lookout.wake()

    async def _renew(self, run: Run) -> None:
        call, is_sent = run.submission.call, run.submission.is_followed

        def renewed(entry: CacheEntry) -> CacheEntry | None:
            if entry.leader != call.id:
                return None
            return replace(
                entry, expires=time.time() + _LEAD_LASTS, holds_up="" if is_sent else call.caller
            )

        with contextlib.suppress(BrokerError, FormatError):
            await self._cache.change(run.name.key, run.origin, renewed)

    async def _keep_result(self, run: Run) -> bool:
        submission, outcome, json = run.submission, run.outcome, run.json
        call, definition = submission.call, submission.tool.definition
        if not (json and outcome and definition.caching):
            return False
        # A worker gives the mark only with a result that may be kept, and it may have another.
        if outcome.tool != call.tool or outcome.cache_mark != definition.caching.mark:
            return False
        is_own = outcome.instance and not outcome.instance.is_common
        if run.name.is_shared and (is_own or not await self._naming.may_share(submission)):
            return False  # Its caller has written to the server meanwhile.
        is_small = len(json) <= self._payloads.inline_limit
        if not (is_small and self._cache.take_room((call.tool, call.caller), len(json))):
            return False
        now = time.time()
        entry = CacheEntry(run.origin, now + definition.policy.cache, msgspec.Raw(json), now)
        await self._cache.change(run.name.key, run.origin, lambda _: entry)
        return True

    async def _step_down(self, run: Run) -> None:
        call_id = run.submission.call.id
        misses = _MOST_MISSES if run.submission.has_asked else int(run.outcome is not None)

        def vacated(entry: CacheEntry) -> CacheEntry | None:
            if entry.leader != call_id:
                return None
            return CacheEntry(run.origin, time.time() + _MISS_LASTS, misses=entry.misses + misses)

        await self._cache.change(run.name.key, run.origin, vacated)


def _is_open_to(entry: CacheEntry, caller: str) -> bool:
    """A leader that waits for its own caller's rate or budget holds up no other caller."""
    is_held_up = entry.holds_up not in ("", caller) and caller not in entry.displaced
    return not entry.leader or is_held_up


def _led_by(call: Call, entry: CacheEntry) -> CacheEntry:
    displaced = (*entry.displaced, entry.holds_up) if entry.holds_up else entry.displaced
    expires = time.time() + _LEAD_LASTS
    return replace(entry, expires=expires, leader=call.id, holds_up="", displaced=displaced)
