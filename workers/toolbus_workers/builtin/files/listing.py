"""Walking a folder in order of name, never through a link."""

import os
import stat
import threading
from collections.abc import Generator, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from msgspec import Struct

from toolbus_workers.builtin.files.names import spelled
from toolbus_workers.builtin.files.roots import Roots, open_folder

Kind = Literal["file", "folder", "link", "other"]
_KINDS: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}


class Entry(Struct, omit_defaults=True):
    """A path to pass on as it is. Only a file has a size, in bytes, and a time."""

    path: str
    kind: Kind
    size: int | None = None
    modified: datetime | None = None
    problem: str | None = None


class Listing(Struct, omit_defaults=True):
    """A page of entries, and the folders that may be used. `note` says how to get the next page."""

    entries: list[Entry]
    roots: list[str]
    note: str | None = None


def walk(
    roots: Roots, path: str, pattern: str, depth: int, stop: threading.Event
) -> Generator[Entry, None, None]:
    """The entries that match, and those that could not be looked into, whatever their names."""

    def entries_of(parent: int, own_name: str, real: Path, levels: int) -> Iterator[Entry]:
        folder = open_folder(own_name, parent)
        try:
            for name in sorted(os.listdir(folder)):  # noqa: PTH208 (Path takes no descriptor)
                if stop.is_set():
                    return
                if roots.denies(name):
                    continue
                try:
                    found = os.lstat(name, dir_fd=folder)
                except FileNotFoundError:
                    continue
                if fnmatchcase(spelled(name), pattern):
                    yield _entry(roots.name_of(real / name), found)
                if levels > 1 and stat.S_ISDIR(found.st_mode):
                    try:
                        yield from entries_of(folder, name, real / name, levels - 1)
                    except OSError as error:
                        problem = f"Its entries are left out: {error.strerror}."
                        yield Entry(roots.name_of(real / name), "folder", problem=problem)
        finally:
            os.close(folder)

    with roots.parent_of(path) as (parent, name, real):
        yield from entries_of(parent, name, real, depth)


def _entry(path: str, found: os.stat_result) -> Entry:
    entry = Entry(path, _KINDS.get(stat.S_IFMT(found.st_mode), "other"))
    if entry.kind == "file":
        entry.size = found.st_size
        with suppress(ValueError, OverflowError, OSError):  # Some disks hold impossible dates.
            entry.modified = datetime.fromtimestamp(int(found.st_mtime), UTC)
    return entry
