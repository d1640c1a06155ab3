"""Reading what is in a folder, and nothing that a link leads to. Paths are relative to it."""

import contextlib
import logging
import os
import stat
from collections.abc import Iterator
from pathlib import Path, PurePath

from frostwork.encoding import bom_encoding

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
            if "\0" in _decoded(data) or data.startswith(b"%PDF-"):
                return ""
            if status.st_size > MAX_FILE:
                log.warning("kb_search leaves out %r: it has over %d bytes.", str(path), MAX_FILE)
                return ""
            data += file.read(MAX_FILE - len(data))
    if "\N{REPLACEMENT CHARACTER}" in (text := _decoded(data)):
        log.warning("kb_search cannot read some characters of %r. Save it as UTF-8.", str(path))
    return text


def _decoded(data: bytes) -> str:
    """As UTF-8, or as its byte order mark says."""
    mark = bom_encoding(data)
    return data.decode(mark[0] if mark else "utf-8", errors="replace").removeprefix("\ufeff")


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
