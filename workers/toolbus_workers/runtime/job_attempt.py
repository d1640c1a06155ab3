"""One attempt while it runs: its timeout, and its line to the caller."""

from __future__ import annotations

import asyncio
import contextlib
import math
import threading
import time
from collections.abc import Coroutine, Iterator
from typing import TYPE_CHECKING, Any

from toolbus.broker.notices import Log, Progress
from toolbus.concurrency.timers import Timeout
from toolbus.model.envelopes import Attempt
from toolbus.telemetry import tracing
from toolbus_workers.runtime import caller
from toolbus_workers.runtime.caller import Requests, Responses, UnansweredError

if TYPE_CHECKING:
    from toolbus_workers.runtime.job import Job

_EARLY_TIMER = 0.01
"""A timer may fire a little early, and before the deadline a call would still be handed over."""


class JobAttempt:
    """The worker's side of a Context, which mounts also use."""

    def __init__(self, job: Job, record: Attempt, timeout: Timeout) -> None:
        self.job = job
        self.record = record
        self._timeout = timeout
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._active_at = record.started
        self._pauses = 0

    @property
    def seconds_left(self) -> float:
        timeout_at = self._active_at + self.job.policy.timeout
        return max(0.0, min(timeout_at, self.job.stop_at) - time.time())

    @property
    def trace(self) -> dict[str, str]:
        """The context for a server that may be somebody else's."""
        return tracing.without_baggage(self.job.call.trace)

    @property
    def has_timed_out(self) -> bool:
        return self._timeout.has_expired and not self.job.cancelled

    def leaves_our_hands(self) -> None:
        """The work goes where we cannot stop it, so a write no longer gives way to a fallback."""
        job = self.job
        if job.call.later_links and job.tool.is_write and job.scope and not job.cancelled:
            job.scope.restart(job.call.deadline + _EARLY_TIMER - time.time())

    def report(self, notice: Progress | Log) -> None:
        if threading.get_ident() != self._thread:
            with contextlib.suppress(RuntimeError):  # The worker has stopped.
                self._loop.call_soon_threadsafe(self.report, notice)
            return
        if isinstance(notice, Progress):
            self._restart_timeout()
        # A thread can outlive its attempt, and must not speak for the next one.
        is_current = self.job.attempts[-1] is self.record
        if is_current and (isinstance(notice, Log) or self.job.call.wants_progress):
            self.job.tell(notice)

    async def ask(self, requests: Requests) -> Responses:
        """The time that a person takes counts against the deadline, but not the timeout."""
        if self.job.running is not self.record:
            raise UnansweredError("The call that asked has ended.")
        self._pauses += 1
        self._restart_timeout()
        try:
            with tracing.span("ask the caller", {"gen_ai.tool.name": self.record.tool}):
                return await caller.ask(self.job, requests)
        finally:
            self._pauses -= 1
            self._restart_timeout()

    async def ask_one(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        request = {"method": method, "params": params}
        if not caller.can_ask(self.job.call.capabilities, request):
            raise UnansweredError(f"This needs {method}, which the client does not offer.")
        while not isinstance(
            result := caller.results_of(await self.ask({"1": request})).get("1"), dict
        ):
            pass  # A newer client may come back without the answer, and is then asked again.
        return result

    @contextlib.contextmanager
    def not_started(self) -> Iterator[None]:
        """A mount waits here for its server. No timeout runs, and being stopped changes nothing."""
        self._pauses += 1
        self._restart_timeout()
        self.job.running = None
        yield
        # Skipped after an exception, which ends the attempt before it has started.
        self.job.running = self.record
        self._pauses -= 1
        self._restart_timeout()

    def for_tool(self, work: Coroutine[Any, Any, Any]) -> Any:
        """Something to await, on the event loop. In a tool's own thread, the result."""
        if threading.get_ident() == self._thread:
            return work
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _restart_timeout(self) -> None:
        self._active_at = time.time()
        if self.job.running is self.record:
            self._timeout.restart(math.inf if self._pauses else self.job.policy.timeout)
