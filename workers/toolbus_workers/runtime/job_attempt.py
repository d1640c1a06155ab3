"""The worker's side of `RunningAttempt`, which says what each method is for."""

import asyncio
import contextlib
import functools
import logging
import math
import threading
import time
from collections.abc import Awaitable, Callable, Iterator

import msgspec

from toolbus.broker.notices import Log, Progress, is_wanted
from toolbus.concurrency.timers import Timeout
from toolbus.model.outcomes import Attempt, InstanceMark
from toolbus.stores.limits.limiter import Limiter
from toolbus.telemetry import tracing
from toolbus_workers.model.questions import Requests, Responses, UnansweredError
from toolbus_workers.model.tool import printable
from toolbus_workers.runtime.failures import LimitedAlone
from toolbus_workers.runtime.inner_calls import AttemptCalls, Wiring
from toolbus_workers.runtime.job import Job

log = logging.getLogger(__name__)

_MAX_MESSAGE = 4000
_EARLY_TIMER = 0.01
"""A timer may fire a little early, and before the deadline a call would still be handed over."""
_first_inner_call = threading.Lock()


@functools.lru_cache(maxsize=1000)
def _warn_once(tool: str, because: str) -> None:
    log.warning("A result of %s is not cached, because it %s.", tool, because)


class JobAttempt:
    def __init__(
        self, job: Job, record: Attempt, timeout: Timeout, limiter: Limiter, wiring: Wiring
    ) -> None:
        self.call, self.meta, self.policy = job.call, job.meta, job.policy
        self.definitions = job.definitions
        self.number = len(job.history)
        self._job, self._record, self._timeout = job, record, timeout
        self._limiter, self._payloads, self._wiring = limiter, wiring.payloads, wiring
        self._calls: AttemptCalls | None = None
        self._has_ended = False
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._active_at = record.started
        self._pauses = 0

    @property
    def seconds_left(self) -> float:
        timeout_at = self._active_at + self.policy.timeout
        return max(0.0, min(timeout_at, self._job.stop_at) - time.time())

    @property
    def has_timed_out(self) -> bool:
        return self._timeout.has_expired and not self._job.cancelled

    @property
    def has_lost_its_caller(self) -> bool:
        return self._job.cancelled or self._job.caller.is_gone

    def progress(self, progress: float, total: float | None, message: object) -> None:
        total = float(total) if total is not None and math.isfinite(total) else None
        text = None if message is None else printable(message, _MAX_MESSAGE)
        self._report(Progress(float(progress), total, text))

    def log(self, level: str, encoded: Callable[[], bytes], logger: object) -> None:
        if is_wanted(level, self.call.log_level):
            if len(json := encoded()) > self._payloads.inline_limit:
                json = msgspec.json.encode(f"{json[:_MAX_MESSAGE].decode(errors='ignore')}...")
            name = None if logger is None else printable(logger, 200)
            self._report(Log(level, msgspec.Raw(json), name))

    async def ask(self, requests: Requests) -> Responses:
        if self._job.attempts.running is not self._record:
            raise UnansweredError("The call that asked has ended.")
        self.keep_from_cache()
        asked, before = time.time(), self._record.asking
        try:
            with (
                self._paused(),
                tracing.span("ask the caller", {"gen_ai.tool.name": self._record.tool}),
            ):
                return await self._job.caller.ask(requests, self._payloads, self._job.stop_at)
        finally:
            # Questions can overlap, and their common time counts once.
            self._record.asking = max(self._record.asking, before + time.time() - asked)

    def call_tool(
        self, tool: str, arguments: bytes, step: str | None
    ) -> Callable[[], Awaitable[bytes]]:
        # What they give depends on the caller's rights, and on hooks that a hit would not pass.
        self.keep_from_cache("calls other tools")
        with _first_inner_call:
            self._calls = self._calls or AttemptCalls(self._wiring, self._job, self._paused)
        if self._has_ended:
            self._calls.is_over = True
        return self._calls.begin(tool, arguments, step)

    def left_behind(self) -> str | None:
        return self._calls.left_behind() if self._calls else None

    def end(self) -> None:
        self._has_ended = True
        if self._calls:
            self._calls.close()

    @contextlib.contextmanager
    def _paused(self) -> Iterator[None]:
        self._pauses += 1
        self.restart_timeout()
        try:
            yield
        finally:
            self._pauses -= 1
            self.restart_timeout()

    def add_cost(self, amount: float) -> None:
        self._record.cost += amount

    @contextlib.contextmanager
    def not_started(self) -> Iterator[None]:
        attempts = self._job.attempts
        if attempts.unstarted is self._record:
            yield  # The block around this one says when the attempt starts.
            return
        self._pauses += 1
        self.restart_timeout()
        attempts.running, attempts.unstarted = None, self._record
        yield
        # Skipped after an exception, which ends the attempt before it has started.
        attempts.running, attempts.unstarted = self._record, None
        self._pauses -= 1
        self.restart_timeout()

    def leaves_our_hands(self) -> None:
        job = self._job
        if job.call.later_links and self.definitions.is_write and job.scope and not job.cancelled:
            job.scope.restart(job.call.deadline + _EARLY_TIMER - time.time())

    def note_instance(self, number: int, is_common: bool) -> None:
        self._job.attempts.instance = InstanceMark(self._record.worker, number, is_common)

    def keep_from_cache(self, because: str = "", *, only_if_shared: bool = False) -> None:
        if self.policy.cache and (self.policy.cache_shared or not only_if_shared):
            self._job.attempts.may_be_cached = False
            if because:
                _warn_once(self._record.tool, because)

    async def slow_down(self, seconds: float | None) -> None:
        if isinstance(self._job.attempts.last_failure, LimitedAlone):
            return
        pause = self.policy.backoff if seconds is None else seconds
        await self._limiter.slow_down(self._job.link, pause)

    def _report(self, notice: Progress | Log) -> None:
        if threading.get_ident() != self._thread:
            with contextlib.suppress(RuntimeError):  # The worker has stopped.
                self._loop.call_soon_threadsafe(self._report, notice)
            return
        if isinstance(notice, Progress):
            self.restart_timeout()
        # A thread can outlive its attempt, and must not speak for the next one.
        is_current = self._job.attempts[-1] is self._record
        if is_current and (isinstance(notice, Log) or self.call.wants_progress):
            self._job.caller.tell(notice)

    def restart_timeout(self) -> None:
        self._active_at = time.time()
        if self._job.attempts.running is self._record:
            self._timeout.restart(math.inf if self._pauses else self.policy.timeout)
