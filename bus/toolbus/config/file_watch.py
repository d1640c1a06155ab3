"""Notices when files have changed, and are no longer being written."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable
from pathlib import Path

POLL_EVERY = 0.5
"""Polling also follows a renamed file, a swapped link as in Kubernetes, and a shared folder."""


class FileWatch:
    def __init__(self, find_more: Callable[[], None] = lambda: None) -> None:
        """`find_more` is called before each look, to `add` files that were not known at first."""
        self._find_more = find_more
        self._asked = asyncio.Event()
        self._read: dict[Path, object] = {}
        self.was_asked = False
        """Whether the last changes were reported because of `ask`."""

    def add(self, paths: Iterable[Path], read_at: float = 0.0) -> None:
        """Watch files that were read at this time. One that was written later counts as changed."""
        for path in paths:
            if path not in self._read:
                stamp = _stamp(path)
                self._read[path] = None if stamp and stamp[-1] > read_at * 1e9 else stamp

    def ask(self) -> None:
        """Report all files now, changed or not."""
        self._asked.set()

    async def changes(self) -> set[Path]:
        """Wait for the next ones."""
        before = self._stamps()
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._asked.wait(), POLL_EVERY)
            self._find_more()
            self.was_asked, now = self._asked.is_set(), self._stamps()
            self._asked.clear()
            # A file that is still being written may be valid, and yet lack a restriction.
            if self.was_asked or (now == before and now != self._read):
                read, self._read = self._read, now
                return {path for path in now if self.was_asked or now[path] != read[path]}
            before = now

    def _stamps(self) -> dict[Path, object]:
        return {path: _stamp(path) for path in self._read}


def _stamp(path: Path) -> tuple[int, ...] | None:
    """None if there is no such file. A pipe counts as none, since it cannot be read again."""
    with contextlib.suppress(OSError):
        if path.is_file():
            status = path.stat()
            return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None
