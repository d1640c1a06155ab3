"""Sends a batch's lines. Each tool has a lane of its own, so a slow one holds up no other."""

import asyncio
import contextlib
import sqlite3
import time
from collections import deque
from dataclasses import dataclass, field

from toolbus.model.batches import KeyTerms
from toolbus_cli.batch.caller import Caller
from toolbus_cli.batch.progress import Progress
from toolbus_cli.batch.results_file import ResultsFile
from toolbus_cli.batch.state import Line, State
from toolbus_cli.batch.verdicts import Ended, Next, NotEnded
from toolbus_cli.batch.window import Window
from toolbus_cli.interrupts import on_interrupt

_MOST_OUT = 200
"""Each has a connection, and macOS lets a process open 256 files."""
_MOST_BYTES = 32 * 1024 * 1024
_SHORTEST_PAUSE = 0.25
_LONGEST_PAUSE = 60.0
"""An operator may raise a limit meanwhile."""
_LONGEST_RETRY_PAUSE = 5.0
_MOST_PUT_OFF = 20
"""When so many in a row are put off, the fault seems to be their tool's and not their own."""
_KEYS_LOST = "The bus no longer has this batch's keys: its broker lost its data, or was restored."


@dataclass
class _Lane:
    tool: str
    window: Window = field(default_factory=Window)
    out: int = 0
    last_taken: int = 0
    """The number of the last line that it has had from the file."""
    has_fresh: bool = True
    again: deque[Line] = field(default_factory=deque)
    troubled_since: float | None = None
    put_off_in_a_row: int = 0
    needs_approver: bool = False
    is_stopped: bool = False


class Sender:
    def __init__(
        self,
        caller: Caller,
        state: State,
        results: ResultsFile,
        progress: Progress,
        patience: float,
        wait: bool,
    ) -> None:
        self._caller, self._state, self._results = caller, state, results
        self.progress, self._patience, self._wait = progress, patience, wait
        self._lanes = deque(_Lane(tool) for tool, _ in state.tools())
        self._out: dict[asyncio.Task[None], int] = {}
        """The lines that are under way or in a pause, with their sizes."""
        self._changed = asyncio.Event()
        self._stopped = asyncio.Event()
        self._is_interrupted = False
        self.reasons: list[str] = []
        """Why it stopped, or left all the lines of a tool."""

    async def run(self) -> None:
        async with on_interrupt(self._interrupt), self._caller.http:
            watching = asyncio.create_task(self._watch_keys())
            try:
                self._send_more()
                while self._out:
                    await self._changed.wait()
                    self._changed.clear()
                    for task in [each for each in self._out if each.done()]:
                        del self._out[task]
                        if not task.cancelled():
                            task.result()
                    self._send_more()
                self._state.commit()
            except sqlite3.Error as error:
                self._stop(f"Cannot write the batch's state: {error}.")
            except OSError as error:
                self._stop(f"Cannot write {self._results.path}: {error.strerror}.")
            finally:
                for task in (watching, *self._out):
                    task.cancel()
                await asyncio.gather(watching, *self._out, return_exceptions=True)

    async def _watch_keys(self) -> None:
        await self._caller.follow_terms()
        self._stop(_KEYS_LOST)

    def _send_more(self) -> None:
        taken = [] if self._stopped.is_set() else self._take_lines()
        if not taken:
            return
        # One write to the disk serves them all, and none leaves before it is on record.
        terms = self._caller.terms
        self._state.note_sending([line for _, line in taken], terms)
        for lane, line in taken:
            task = asyncio.create_task(self._send_when_due(lane, line, terms))
            task.add_done_callback(lambda _: self._changed.set())
            self._out[task] = len(line.json)

    def _take_lines(self) -> list[tuple[_Lane, Line]]:
        """One from each lane in turn, until none has both a line and room for it."""
        taken: list[tuple[_Lane, Line]] = []
        lanes, size, passed = self._lanes, sum(self._out.values()), 0
        while (
            passed < len(lanes) and len(self._out) + len(taken) < _MOST_OUT and size < _MOST_BYTES
        ):
            lane = lanes[0]
            lanes.rotate(-1)
            if lane.out >= lane.window.size:
                passed += 1
            elif not lane.is_stopped and (line := self._next_line(lane)):
                taken.append((lane, line))
                lane.out, size, passed = lane.out + 1, size + len(line.json), 0
            elif lane.out:
                passed += 1  # One of those may have to be sent again.
            else:
                lanes.pop()
        return taken

    def _next_line(self, lane: _Lane) -> Line | None:
        if lane.again:
            return lane.again.popleft()
        if lane.has_fresh and (line := self._state.next_line(lane.tool, lane.last_taken)):
            lane.last_taken = line.number
            return line
        lane.has_fresh = False
        return self._state.next_put_off(lane.tool)

    async def _send_when_due(self, lane: _Lane, line: Line, terms: KeyTerms) -> None:
        if is_early := line.due > time.monotonic():
            await self._pause(line.due - time.monotonic())
        if is_early and self._stopped.is_set():
            self._note_not_run(line)
        else:
            await self._send(lane, line, terms)
        lane.out -= 1

    async def _send(self, lane: _Lane, line: Line, terms: KeyTerms) -> None:
        out, began = lane.out, time.monotonic()
        # A line that waits for an approver takes up a place, so those that need none go first.
        waits = self._wait and (lane.needs_approver or not lane.has_fresh)
        verdict = await self._caller.send(line, self._state.key_of(line), waits)
        took = time.monotonic() - began
        if isinstance(verdict, Ended):
            self._end(lane, line, verdict, out, took)
            return
        if verdict.may_have_run:
            line.first_sent = line.first_sent or terms
        self._note_not_run(line)
        could_wait = self._wait and not waits
        if verdict.next is Next.PUT_OFF:
            await self._put_off(lane, line, verdict, took)
        elif verdict.next is Next.ASK and could_wait:
            self._state.put_off(line, lane.tool)
        elif verdict.next is Next.ASK:
            self._state.set_aside(line, verdict.reason)
        elif verdict.next is Next.STOP_TOOL and could_wait:
            lane.needs_approver = True
            lane.again.append(line)
        else:
            await self._pause(self._react(lane, verdict, took))
            lane.again.append(line)

    def _end(self, lane: _Lane, line: Line, verdict: Ended, out: int, took: float) -> None:
        ending = self._results.add(line, verdict.result, verdict.error)
        self._state.note_ended(line.ref, ending)
        self.progress.add(ending)
        if verdict.ran is not None:
            lane.window.note_answer(out, took, verdict.ran)
            lane.troubled_since, lane.put_off_in_a_row = None, 0

    def _note_not_run(self, line: Line) -> None:
        """A line that is in doubt stays so, whatever became of its latest request."""
        if not line.first_sent:
            self._state.note_unsent(line.ref)
            self._state.commit()

    async def _put_off(self, lane: _Lane, line: Line, verdict: NotEnded, took: float) -> None:
        now = time.monotonic()
        since = line.troubled_since = line.troubled_since or now
        line.due = now + max(_SHORTEST_PAUSE, verdict.retry_after, (now - since) / 2)
        self._state.note_trouble(line.ref)
        if line.due < since + self._patience:
            self._state.put_off(line, lane.tool)
            self.progress.note((lane.tool, Next.PUT_OFF), f"Putting off: {verdict.reason}")
        else:
            self._state.set_aside(line, verdict.reason)
        lane.put_off_in_a_row += 1
        if lane.put_off_in_a_row >= _MOST_PUT_OFF:
            await self._pause(self._react(lane, verdict, took))

    def _react(self, lane: _Lane, verdict: NotEnded, took: float) -> float:
        """Returns the seconds to pause for. The time that the call has waited counts as pause."""
        now, pause = time.monotonic(), max(_SHORTEST_PAUSE, verdict.retry_after - took)
        if verdict.next is Next.WAIT:
            lane.troubled_since = None
            if not verdict.may_have_run:
                lane.window.note_refusal()
                self.progress.note((lane.tool, Next.WAIT), f"Waiting: {verdict.reason}")
            return min(pause, _LONGEST_PAUSE)
        if verdict.next in (Next.RETRY, Next.PUT_OFF):
            lane.troubled_since = lane.troubled_since or now
            if (lasted := now - lane.troubled_since) < self._patience:
                lane.window.note_refusal()
                self.progress.note((lane.tool, Next.RETRY), f"Trying again: {verdict.reason}")
                return min(max(pause, lasted / 4), _LONGEST_RETRY_PAUSE, self._patience - lasted)
        if verdict.next is Next.STOP:
            self._stop(verdict.reason)
        elif not lane.is_stopped:
            lane.is_stopped = True
            if verdict.reason not in self.reasons:
                self.reasons.append(verdict.reason)
                self.progress.note(lane.tool, f"Leaving the lines of {lane.tool} for later.")
        return 0

    async def _pause(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._stopped.wait(), seconds)

    def _stop(self, reason: str) -> None:
        if not self._stopped.is_set():
            self._stopped.set()
            self.reasons.append(reason)

    def _interrupt(self) -> None:
        if self._is_interrupted:
            for task in self._out:
                task.cancel()
        self._is_interrupted = True
        said = "Stopping once the calls under way have ended. Ctrl-C again leaves now."
        self.progress.note("interrupt", said)
        self._stop("It was interrupted.")
