"""Replays or drops many dead letters, each by a request of its own.

The bridge deals with each letter as a whole, so an interruption loses nothing. The console's
pages/dead-letters/run.js follows the same rules.
"""

import asyncio
import contextlib
import sys
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import click

from toolbus_cli.interrupts import on_interrupt
from toolbus_cli.output import echo, one_line
from toolbus_cli.remote import Remote, segment

if TYPE_CHECKING:
    import httpx2

Letter = dict[str, Any]
GIVE_UP_AFTER = 5
"""So many of a tool's replays may fail in a row before the rest of its letters are skipped."""
_REPLAY_STOPPED = "Its replay was waiting, and is stopped."
_NOT_REACHED = "The run was stopped before its turn."
_ABOUT_ONE_LETTER = (409, 410)


@dataclass
class Run:
    remote: Remote
    action: str
    """Either "replay" or "drop"."""
    rate: float
    concurrency: int
    succeeded: list[dict[str, str]] = field(default_factory=list)
    failed: list[dict[str, str]] = field(default_factory=list)
    skipped: list[dict[str, str]] = field(default_factory=list)
    too_late: list[dict[str, str]] = field(default_factory=list)
    """Those of `succeeded` that were dropped too late to stop their replay."""
    stopped: str | None = None
    """Why it ended early."""
    _failures: Counter[str] = field(default_factory=Counter)
    _is_stopped: asyncio.Event = field(default_factory=asyncio.Event)
    _lanes: list[asyncio.Task[None]] = field(default_factory=list)
    _total: int = 0
    _next_turn: float = 0.0
    _told_at: float = 0.0

    def skip(self, letter: Letter, reason: str) -> None:
        self.skipped.append({"id": letter["id"], "reason": reason})

    async def through(self, letters: list[Letter]) -> None:
        self._total, self._told_at = len(letters) + len(self.skipped), time.monotonic()
        self._next_turn, pending = time.monotonic(), iter(letters)
        async with on_interrupt(self._interrupt), self.remote.async_client() as http:
            self._lanes = [
                asyncio.create_task(self._work(http, pending)) for _ in range(self.concurrency)
            ]
            await asyncio.wait(self._lanes)
        for lane in self._lanes:
            if not lane.cancelled():
                lane.result()
        for letter in pending:
            self.skip(letter, _NOT_REACHED)
        if self._total > 1:
            self._tell(is_last=True)

    def _stop(self, reason: str) -> None:
        self.stopped = self.stopped or reason
        self._is_stopped.set()

    def _interrupt(self) -> None:
        if not self.stopped:
            echo("\nStopping once those under way have ended. Ctrl-C again leaves now.", err=True)
        for lane in self._lanes if self.stopped else ():
            lane.cancel()
        self._stop("It was interrupted.")

    async def _work(self, http: "httpx2.AsyncClient", pending: Iterator[Letter]) -> None:
        for letter in pending:
            if not self._reason_to_skip(letter):
                await self._wait_for_turn()
            if reason := self._reason_to_skip(letter):
                self.skip(letter, reason)
            else:
                await self._send(http, letter)
                self._tell()

    def _reason_to_skip(self, letter: Letter) -> str | None:
        if self.stopped:
            return _NOT_REACHED
        if self._failures[letter["tool"]] >= GIVE_UP_AFTER:
            return f"{letter['tool']} still fails: {GIVE_UP_AFTER} replays in a row did."
        return None

    async def _wait_for_turn(self) -> None:
        turn = max(self._next_turn, time.monotonic())
        self._next_turn = turn + 1 / self.rate
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._is_stopped.wait(), turn - time.monotonic())

    async def _send(self, http: "httpx2.AsyncClient", letter: Letter) -> None:
        import httpx2

        path, unknown = f"/admin/dead/{segment(letter['id'])}", "Check whether it was done."
        try:
            if self.action == "drop":
                response = await http.delete(path)
            else:
                params = {"force": True} if letter["needs_force"] else {}
                response = await http.post(f"{path}/replay", params=params)
        except httpx2.HTTPError as error:
            self._fail(letter, f"The bridge did not answer. {unknown}")
            self._stop(self.remote.unreachable(error))
        except asyncio.CancelledError:
            self._fail(letter, f"It was still under way. {unknown}")
            raise
        else:
            self._note(letter, response)

    def _note(self, letter: Letter, response: "httpx2.Response") -> None:
        status = response.status_code
        if status == 404:
            self.skip(letter, "There is no such dead letter.")
        elif not response.is_success:
            self._fail(letter, reason := self.remote.refusal(status, response.content))
            if status not in _ABOUT_ONE_LETTER:
                self._stop(reason)
        elif self.action == "drop":
            self.note_drop(response.json())
        else:
            self._note_replay(letter, response.json())

    def note_drop(self, answer: dict[str, Any]) -> None:
        entry = {"id": answer["dropped"]}
        if (replay := answer.get("replay")) and replay["state"] == "stopped":
            entry["note"] = _REPLAY_STOPPED
        elif replay:
            self.too_late.append(entry | {"call": replay["call"]})
        self.succeeded.append(entry)

    def _note_replay(self, letter: Letter, result: dict[str, Any]) -> None:
        call = result["_meta"]["toolbus/call"]["id"]
        if result.get("isError"):
            texts = (block.get("text", "") for block in result.get("content", []))
            self._fail(letter, one_line(" ".join(texts))[:400], call=call)
            return
        self.succeeded.append({"id": letter["id"], "call": call})
        if self._failures[letter["tool"]] < GIVE_UP_AFTER:
            self._failures[letter["tool"]] = 0

    def _fail(self, letter: Letter, reason: str, **more: str) -> None:
        self.failed.append({"id": letter["id"], "reason": reason, **more})
        self._failures[letter["tool"]] += self.action == "replay"

    def _tell(self, is_last: bool = False) -> None:
        """A terminal has one line that changes. A log gets a line every few seconds."""
        is_terminal = sys.stderr.isatty()
        if not is_last and time.monotonic() < self._told_at + (0.1 if is_terminal else 5):
            return
        self._told_at = time.monotonic()
        done = len(self.succeeded) + len(self.failed) + len(self.skipped)
        line = f"{done:,} of {self._total:,}: {len(self.failed):,} failed"
        line += f", {len(self.skipped):,} skipped"
        click.echo("\r" * is_terminal + line, err=True, nl=is_last or not is_terminal)
