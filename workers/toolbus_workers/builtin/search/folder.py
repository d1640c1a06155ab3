"""Reading what is in a folder, and nothing that a link leads to. Paths are relative to it."""

import contextlib
import logging
import os
import stat
from collections.abc import Iterator
from pathlib import Path, PurePath

log = logging.getLogger(__name__)

MAX_FILE = 5_000_000
_IGNORED = ("node_modules", "__pycache__", "toolbus.toml", "mcp.json")


def is_ignored(name: str) -> bool:
    """Hidden files, editors' backups, what package managers install, and configs with tokens."""
    return name.startswith(".") or name.endswith("~") or name in _IGNORED


def status_of(root: Path) -> os.stat_result:
    """Unlike `stat`, this fails if the folder is there but cannot be read."""
    with _opened(root, PurePath()) as folder:
        return os.fstat(folder)


def children(root: Path, path: PurePath) -> set[PurePath]:
    with _opened(root, path) as folder, os.scandir(folder) as entries:
        return {path / each.name for each in entries if not is_ignored(each.name)}


def text_of(root: Path, path: PurePath) -> str:
    """Empty for a file that is binary or huge."""
    with _opened(root, path) as descriptor:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            return ""
        with open(descriptor, "rb", closefd=False) as file:
            data = file.read(8192)
            if b"\0" in data or data.startswith(b"%PDF-"):
                return ""
            if status.st_size > MAX_FILE:
                log.warning("kb_search leaves out %r: it has over %d bytes.", str(path), MAX_FILE)
                return ""
            data += file.read(MAX_FILE - len(data))
    return data.decode("utf-8-sig", errors="replace")


@contextlib.contextmanager
def _opened(root: Path, path: PurePath) -> Iterator[int]:
    """Opens a step at a time, so that a link is refused even if it has only just been put there."""
    descriptor = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in path.parts:
            inner = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=descriptor)
            os.close(descriptor)
            descriptor = inner
        yield descriptor
    finally:
        os.close(descriptor)
