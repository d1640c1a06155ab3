"""A thread that notices when the worker's event loop is blocked, and acts until it runs again.

Tools share the loop with the bus, because a hop to another thread would slow every call.
"""

import asyncio
import contextlib
import contextvars
import gc
import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Coroutine, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from toolbus.concurrency.stacks import line_of
from toolbus.model.catalog import Topic
from toolbus.model.envelopes import Call
from toolbus.telemetry.logs import current_call
from toolbus_workers.runtime.job import Decided, Job

log = logging.getLogger(__name__)

_LOOK_EVERY = 0.25
_BLOCKED_AFTER_LOOKS = 3
"""Looks are counted, and not seconds, so that a process that was frozen does not seem blocked."""
_PATIENCE_WHEN_STOPPING = 20.0
_TIME_TO_UNWIND = 3.0
_INTERRUPT = signal.SIGURG
"""Nothing else in Python uses it, and without a handler it is ignored."""


@dataclass
class Blockage:
    since: float
    """By `time.monotonic`."""
    call: Call | None = None
    """Whose code blocks, if it is a call's."""
    problem: str = ""
    topic: Topic = field(default_factory=Topic)
    is_over: bool = False


class Watchdog:
    """Make this on the main thread's loop. `stand_in` runs on the watchdog's."""

    def __init__(
        self,
        process: str,
        jobs: Mapping[str, Job],
        stand_in: Callable[[Blockage], Coroutine[Any, Any, None]],
    ) -> None:
        self._process, self._jobs, self._stand_in = process, jobs, stand_in
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()
        self._signals, self._wakeup = socket.socketpair()
        self._wakeup.setblocking(False)
        self._loops_wakeup = -1
        self._stops: list[tuple[float, int]] = []
        """When each signal to stop came, and which it was."""
        self._to_interrupt: Job | None = None
        self._is_watching = True

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        signal.signal(_INTERRUPT, self._interrupt)
        threading.Thread(target=asyncio.run, args=[self._watch()], daemon=True).start()
        try:
            yield
        finally:
            self._is_watching = False

    async def _watch(self) -> None:
        asyncio.get_running_loop().add_reader(self._signals, self._hear_signals)
        while True:
            answer, asked = Future[None](), time.monotonic()
            if self._is_watching:
                self._loop.call_soon_threadsafe(self._answer, answer)
            for _ in range(_BLOCKED_AFTER_LOOKS):
                await asyncio.sleep(_LOOK_EVERY)
                if answer.done() or not self._is_watching:
                    break
            else:
                await self._outlast(Blockage(asked), asyncio.wrap_future(answer))

    def _answer(self, answer: Future[None]) -> None:
        # A blocked loop hears no signal, so they come by way of the watchdog. The loop takes the
        # descriptor back whenever it is entered again.
        if (before := signal.set_wakeup_fd(self._wakeup.fileno())) != self._wakeup.fileno():
            self._loops_wakeup = before
        answer.set_result(None)

    def _hear_signals(self) -> None:
        numbers = self._signals.recv(256)
        with contextlib.suppress(OSError):
            os.write(self._loops_wakeup, numbers)
        stops = (each for each in numbers if each in (signal.SIGTERM, signal.SIGINT))
        self._stops += ((time.monotonic(), each) for each in stops)

    async def _outlast(self, blockage: Blockage, answer: asyncio.Future[None]) -> None:
        standing_in = asyncio.create_task(self._stand_in(blockage))
        looked, stops = blockage.since, len(self._stops)
        while not answer.done():
            self._name_culprit(blockage)
            if len(self._stops) > stops:
                stops = len(self._stops)
                log.info("Stopping once the event loop runs. A second signal stops at once.")
            lost, looked = time.monotonic() - looked, time.monotonic()
            self._keep_time(blockage, lost)
            await asyncio.wait([answer], timeout=_LOOK_EVERY)
        self._to_interrupt, blockage.is_over = None, True
        # nats-py can swallow a cancellation, so that is only for a broker that does not answer.
        asyncio.get_running_loop().call_later(_TIME_TO_UNWIND, standing_in.cancel)
        log.info("The event loop runs again, after %.1f s.", looked - blockage.since)

    def _name_culprit(self, blockage: Blockage) -> None:
        # A task that a tool has spawned has its call's context too. Python 3.11 has no getter.
        parts = gc.get_referents(task := asyncio.current_task(self._loop))
        call = next((e.get(current_call) for e in parts if type(e) is contextvars.Context), None)
        # Outside its attempts, a call's work is ours, such as parsing large arguments.
        job = self._jobs.get(call.key) if call else None
        is_ours = bool(job and job.task is task and not job.attempts.running)
        advice = "" if is_ours else "Await slow work, or put it in a plain function."
        topic = Topic(call.link.tool if call else "", misbehaves=not is_ours, advice=advice)
        if blockage.problem and (not call or (call is blockage.call and topic == blockage.topic)):
            return
        who = f"Handling a call of {topic.tool}" if is_ours else topic.tool
        blockage.call, blockage.topic = call, topic
        blockage.problem = (
            f"{who or 'Code outside any call'} blocks the event loop of {self._process} at "
            f"{line_of(self._thread)}. That worker takes no calls meanwhile."
        )
        current_call.set(call)
        log.warning("%s", f"{blockage.problem} {advice}".rstrip())

    def _keep_time(self, blockage: Blockage, lost: float) -> None:
        """Do what the loop's timers and signal handlers cannot."""
        now = time.monotonic()
        give_up_at = self._stops[0][0] + _PATIENCE_WHEN_STOPPING if self._stops else float("inf")
        if len(self._stops) > 1 or now > max(give_up_at, blockage.since) + _TIME_TO_UNWIND:
            log.warning("Stopping at once, since the event loop is still blocked.")
            os._exit(128 + self._stops[-1][1])
        for job in list(self._jobs.values()):
            if not (job.attempts.running and job.timeout):
                continue
            if job.call is not blockage.call:
                job.timeout.excused += lost
            elif now > min(job.timeout.due, give_up_at) or time.time() > job.stop_at:
                # Or the timer would end the attempt first, as a timeout, which is retried.
                job.timeout.excused += lost + _TIME_TO_UNWIND
                self._to_interrupt = job
                signal.pthread_kill(self._thread, _INTERRUPT)

    def _interrupt(self, *_: object) -> None:
        """Runs within the code that blocks, as Ctrl-C would."""
        job, self._to_interrupt = self._to_interrupt, None
        if job and job.attempts.running and current_call.get() is job.call:
            raise Decided(job.cut_off("blocked its worker's event loop until it was stopped"))
