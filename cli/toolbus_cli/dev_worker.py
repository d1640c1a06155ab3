"""A worker of `toolbus dev`, which a new process replaces when it is drained or its code changes.

Only a new process is sure to hold nothing of the old code.
"""

import asyncio
import contextlib
import importlib.util
import signal
import socket
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any

import click
import msgspec

from toolbus.concurrency.background import Background
from toolbus.concurrency.parent_watchdog import watched_child
from toolbus.config.file_watch import FileWatch
from toolbus.stores.queues.lanes import MAX_AGE
from toolbus_bridge.catalog.presence import Presence
from toolbus_cli.dev_channel import Report

_DRAIN = MAX_AGE
"""A write is not cut short. The worker ends by its calls' deadlines, or on a second signal."""
_LONGEST_HANDOVER = 3.0
"""The old code may hold a port or a lock. But one slow call must not hold up all the others."""
_LONGEST_REPORT = 16 << 20
Forget = Callable[[set[str]], Awaitable[None]]
"""Has the bus forget what it knows of the code behind these definitions."""


class _Child:
    """One worker process. It loads its targets at once, and serves when it is told to."""

    def __init__(self, command: Sequence[str], targets: Sequence[str]) -> None:
        self.report = Report("", [])
        self.began = time.time()
        self.has_loaded = asyncio.Future[bool]()
        self.turn = asyncio.Future[set[str]]()
        """Set this to the keys of the definitions that earlier workers served."""
        self.is_dismissed = asyncio.Event()
        self.life = asyncio.create_task(self._live(command, targets))
        """Gives its exit status."""

    async def _live(self, command: Sequence[str], targets: Sequence[str]) -> int | None:
        ours, theirs = socket.socketpair()
        command = [*command, "--dev-channel", str(theirs.fileno()), "--", *targets]
        options: Any = {"stdin": asyncio.subprocess.DEVNULL, "pass_fds": [theirs.fileno()]}
        reader, writer = await asyncio.open_connection(sock=ours, limit=_LONGEST_REPORT)
        background = Background()
        try:
            async with watched_child(command, _DRAIN, **options) as self.process:
                theirs.close()
                background.spawn(self._talk(reader, writer))
                ends = [background.spawn(each.wait()) for each in (self.process, self.is_dismissed)]
                await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            return self.process.returncode
        finally:
            await background.cancel()
            writer.close()
            if not self.has_loaded.done():
                self.has_loaded.set_result(False)

    async def _talk(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(ConnectionError):
            async for line in reader:
                self.report = msgspec.json.decode(line, type=Report)
                if not self.has_loaded.done():
                    self.has_loaded.set_result(True)
                    turn = await self.turn
                    if not writer.is_closing():
                        writer.write(msgspec.json.encode(turn) + b"\n")


class DevWorker:
    def __init__(self, command: Sequence[str], targets: Sequence[str], reloads: bool) -> None:
        """With `reloads`, it follows the Python files that the targets import."""
        self._command, self._targets, self._reloads = command, targets, reloads
        self._children: list[_Child] = []
        self._serving = self._start()
        self._serving.turn.set_result(set())
        self._next: _Child | None = None
        """One that is still loading."""
        self._failed: _Child | None = None
        """The last one, if it could not load."""
        self._earlier_keys: set[str] = set()
        self._watch = FileWatch(self._find_files)

    @property
    def name(self) -> str:
        """As its heartbeats give it."""
        return self._serving.report.process

    def problem(self) -> str:
        if not self._failed:
            return ""
        serving = "" if self._serving.life.done() else ", so the old code goes on serving"
        return f"The edited code does not load{serving}. The output of `toolbus dev` says why."

    def reload(self) -> None:
        """Read all files again, changed or not."""
        if self._reloads:
            self._watch.ask()
        elif self.name and self._serving.process.returncode is None:
            self._serving.process.send_signal(signal.SIGHUP)

    async def run(self, presence: Presence, forget: Forget) -> None:
        """Returns once the worker has failed."""
        background = Background()
        if self._reloads:
            background.spawn(self._follow_changes())
        try:
            while True:
                serving, new = self._serving, self._next
                if new and new.has_loaded.done():
                    self._next = None
                    await self._hand_over(new, presence, forget)
                elif serving.life.done() and not (new or self._failed):
                    if serving.life.result() != 0 or not self.name:
                        return
                    click.echo("The worker was drained, so a new one starts.")
                    self._next = self._start()
                await asyncio.sleep(0.05)
        finally:
            await background.cancel()

    async def close(self) -> None:
        for child in self._children:
            child.is_dismissed.set()
        await asyncio.wait([child.life for child in self._children])

    def _start(self) -> _Child:
        self._children = [child for child in self._children if not child.life.done()]
        self._children.append(_Child(self._command, self._targets))
        return self._children[-1]

    def _find_files(self) -> None:
        files = [Path(each) for each in self._serving.report.files]
        self._watch.add(files, self._serving.began)
        # Code that does not import cannot say what it is made of, and may still lack a file.
        for folder in {file.parent for file in files} if self._failed else ():
            nearby = (*folder.glob("*.py"), *folder.glob("*/*.py"))
            self._watch.add(nearby, (self._failed or self._serving).began)

    async def _follow_changes(self) -> None:
        while True:
            changed = await self._watch.changes()
            if not (self._failed or self._next):
                changed &= set(map(Path, self._serving.report.files))
            for file in changed:
                # Python would miss an edit in the same second that keeps the file's size.
                with contextlib.suppress(OSError):
                    Path(importlib.util.cache_from_source(file)).unlink()
            if changed or self._watch.was_asked:
                if self._next:
                    self._next.is_dismissed.set()
                self._next = self._start()

    async def _hand_over(self, new: _Child, presence: Presence, forget: Forget) -> None:
        old = self._serving
        self._failed = None if new.has_loaded.result() else new
        if self._failed:
            is_serving = not old.life.done()
            click.echo(
                "The new code does not load." + " The old code goes on serving." * is_serving
            )
            return
        self._earlier_keys |= presence.served_by(self.name)
        old.is_dismissed.set()
        await asyncio.wait([old.life], timeout=_LONGEST_HANDOVER)
        await forget(self._earlier_keys)
        self._serving = new
        new.turn.set_result(self._earlier_keys)
        click.echo("The code was loaded again.")
