"""Runs attempts in a child process, which a call can crash without costing a worker.

Nothing else tells a deadly call from an unlucky one: the kernel ends a process that has run out
of memory just as an operator does. The child is this worker's own command, but pulls no calls. The
worker keeps the claim and takes every step, and only the attempt itself crosses over.
"""

import asyncio
import contextlib
import logging
import os
import pickle
import signal
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from toolbus.concurrency.background import Background, every
from toolbus.concurrency.parent_watchdog import watched_child
from toolbus.model.envelopes import Call
from toolbus.model.outcomes import Attempt, Failure
from toolbus_workers.model.attempt import RunningAttempt
from toolbus_workers.model.tool import Tool, ToolAnswer, UnavailableError
from toolbus_workers.runtime.job import Decided, Job, Verdict
from toolbus_workers.runtime.offers import Offers

log = logging.getLogger(__name__)

CHANNEL_VARIABLE = "TOOLBUS_ISOLATED_CHANNEL"
"""Gives a child the descriptor on which its worker speaks."""
_LONGEST_START = 60.0
_LONGEST_WAIT_FOR_LIFESPAN = 5.0
_KEPT_IDLE_FOR = 5.0
_SIGN_OF_LIFE_EVERY = 0.25


@dataclass
class Command:
    """How this worker was started, as of before any tool could change it."""

    arguments: Sequence[str]
    folder: Path
    variables: dict[str, str]


class Order(NamedTuple):
    call: Call
    subject: str
    reply: str
    earlier: list[Attempt]
    claim: str


class _Channel(NamedTuple):
    """Both ends are one program of one user, so a pickle gives neither a new power."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def send(self, message: object) -> None:
        """Does nothing once the other end has gone, which the next `receive` shows."""
        if not self.writer.is_closing():
            data = pickle.dumps(message)
            self.writer.writelines([len(data).to_bytes(4), data])

    async def receive(self) -> Any:
        """Raises EOFError or OSError once the other end has gone."""
        size = int.from_bytes(await self.reader.readexactly(4))
        return pickle.loads(await self.reader.readexactly(size))


class Isolation:
    """The worker's side. Attempts go one at a time, so a crash has only one suspect."""

    def __init__(
        self, command: Command | None, is_local: Callable[[Tool], bool], background: Background
    ) -> None:
        """`is_local` says whether a tool's code runs in this process."""
        self._command, self._is_local, self._background = command, is_local, background
        self.turn = asyncio.Lock()
        self._child: asyncio.Task[int] | None = None
        self._is_busy = False
        """The child is at something that it may never finish."""
        self._idle: asyncio.TimerHandle | None = None
        self._deeper: Isolation | None = None

    def at_depth(self, depth: int) -> "Isolation":
        """An inner call must not wait for the turn that its outer call holds."""
        if not depth:
            return self
        self._deeper = self._deeper or Isolation(self._command, self._is_local, self._background)
        return self._deeper.at_depth(depth - 1)

    def can_take(self, job: Job) -> bool:
        """A call that is tied to this worker needs the state that is in it."""
        return bool(self._command) and not job.link.worker and self._is_local(job.tool)

    @contextlib.asynccontextmanager
    async def of(self, job: Job) -> AsyncIterator[None]:
        """In this block the job's tool runs in the child, if one can be had. Hold `turn`."""
        if self._idle:
            self._idle.cancel()
        run_here, self._is_busy = job.run, True
        try:
            if await self._is_ready_for(job):
                job.run, self._is_busy = partial(self._run, job), False
            else:
                log.warning("Cannot run %s in a process of its own.", job.link.tool)
            yield
        finally:
            job.run = run_here
            if child := self._child:
                wait = 0 if self._is_busy else _KEPT_IDLE_FOR
                self._idle = asyncio.get_running_loop().call_later(wait, self._end)
                if self._is_busy:
                    # A retry must not overtake what is left of this attempt.
                    await asyncio.wait([child])

    def _end(self) -> None:
        if self._child:
            self._child.cancel()
            self._channel.writer.close()
        self._child = None

    async def _is_ready_for(self, job: Job) -> bool:
        if not self._child or self._child.done():
            self._end()
            ours, theirs = socket.socketpair()
            self._channel = _Channel(*await asyncio.open_unix_connection(sock=ours))
            self._child = self._background.spawn(self._keep_child(theirs))
        with contextlib.suppress(EOFError, OSError):
            async with asyncio.timeout(_LONGEST_START):
                await self._channel.send((job.link.queue, job.definitions.own.checksum))
                return bool(await self._channel.receive())
        return False

    async def _keep_child(self, theirs: socket.socket) -> int:
        assert self._command
        with theirs:
            async with watched_child(
                self._command.arguments,
                cwd=self._command.folder,
                env=self._command.variables | {CHANNEL_VARIABLE: str(theirs.fileno())},
                stdin=asyncio.subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            ) as process:
                theirs.close()
                return await process.wait()

    async def _run(self, job: Job, attempt: RunningAttempt) -> ToolAnswer:
        *earlier, record = job.history
        delivery, self._is_busy = job.deliveries[0], True
        attempt.keep_from_cache()  # Only the child knows what the tool reads of its caller.
        was_partial, job.effects.is_partial = job.effects.is_partial, True
        try:
            order = Order(job.call, delivery.subject, delivery.reply, earlier, job.claim)
            await self._channel.send(order)
            # The child has the same timeout, so ours is only for a child that has seized up.
            while (report := await self._channel.receive()) is None:
                attempt.restart_timeout()
        except (EOFError, OSError):
            assert self._child
            status, record.crashed = await asyncio.shield(self._child), True
            how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise Decided(job.cut_off(f"crashed the process that ran it ({how})")) from None
        verdict, attempts, effects = report
        job.effects.update(effects)
        job.effects.is_partial = was_partial
        for theirs in attempts:
            record.cost, record.timed_out = theirs.cost, theirs.timed_out
            record.evidence = theirs.evidence
        self._is_busy = record.timed_out
        if isinstance(verdict, Failure):
            raise Decided(verdict)
        if not isinstance(verdict, ToolAnswer):
            raise UnavailableError("could not start in a process of its own")
        return verdict


async def serve_worker(
    descriptor: int, offers: Offers, run: Callable[[Order], Awaitable[tuple[Job, Verdict]]]
) -> None:
    """The child's side: say whether we have a tool, or make an attempt, until the worker goes."""
    os.set_inheritable(descriptor, False)
    _offer_to_oom_killer()
    channel = _Channel(*await asyncio.open_unix_connection(sock=socket.socket(fileno=descriptor)))
    with contextlib.suppress(EOFError, OSError):
        while True:
            if not isinstance(order := await channel.receive(), Order):
                await channel.send(await _has(offers, *order))
                continue
            living = asyncio.create_task(every(_SIGN_OF_LIFE_EVERY, partial(channel.send, None)))
            job, verdict = await run(order)
            living.cancel()
            await channel.send((verdict, job.attempts[len(order.earlier) :], job.effects))


async def _has(offers: Offers, queue: str, checksum: str) -> bool:
    """The files may have changed since the worker read them."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(None) as patience:
            while not (offer := offers.by_queue.get(queue)):
                if not (offers.is_incomplete or patience.when()):
                    now = asyncio.get_running_loop().time()
                    patience.reschedule(now + _LONGEST_WAIT_FOR_LIFESPAN)
                offers.changed.clear()
                await offers.changed.wait()
            return offer.definition.checksum == checksum
    return False


def _offer_to_oom_killer() -> None:
    """Have Linux end this process, and not the worker, if memory runs out."""
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
