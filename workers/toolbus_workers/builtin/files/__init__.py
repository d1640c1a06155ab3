"""`[builtin.files]`: read, list and write files inside the configured roots."""

import asyncio
import enum
import itertools
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Annotated, TypeVar, cast

from msgspec import Meta

from toolbus import NotFoundError, PermissionDeniedError, ToolError
from toolbus_workers import Image, Section, Toolset, readers
from toolbus_workers.builtin.files import disk
from toolbus_workers.builtin.files.content import Encoding, decode, encode, encode_like, page_of
from toolbus_workers.builtin.files.listing import Listing, walk
from toolbus_workers.builtin.files.roots import Roots

KEYS: dict[str, readers.Reader] = {
    "roots": readers.each(readers.text),
    "read_only": readers.flag,
    "deny": readers.each(readers.text),
}
DENY = (
    *("toolbus.toml", ".toolbus", "mcp.json", ".mcp.json"),
    *(".env", ".env.local", ".env.*.local", ".env.dev*", ".env.prod*", ".env.staging", ".envrc"),
    *(".git", ".git-credentials", ".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker"),
    *(".netrc", ".npmrc", ".pypirc", ".pgpass"),
)
"""Names that hold credentials, the bus's own data, or commands that get run."""

T = TypeVar("T")
FilePath = Annotated[str, Meta(min_length=1, max_length=4096)]
Offset = Annotated[int, Meta(ge=0, le=10**9)]


class _Default(enum.StrEnum):
    ENCODING = "utf-8"


_NOT_GIVEN = cast(Encoding, _Default.ENCODING)
"""The schema shows "utf-8", but only a caller who names that converts a file to it."""


def toolset(section: Section) -> Toolset:
    roots, tools = _roots(section), Toolset()

    @tools.tool(read_only=True, risk=2)
    async def read_file(
        path: FilePath,
        offset: Offset = 0,
        max_chars: Annotated[int, Meta(ge=1, le=1_000_000)] = 50_000,
        encoding: Encoding = "utf-8",
    ) -> str | Image:
        """Read a text file or look at an image, of up to 10 MB. Use list_files to find its path.

        Long text comes in pages, and a last line in brackets then says how to go on.

        Args:
            path: The file: absolute, or relative to the first root.
            offset: How many characters to skip.
            max_chars: How many characters to return at most.
            encoding: How the text is stored. Choose base64 for the bytes of any file.
        """

        def read() -> str | Image:
            found = decode(disk.read(roots, path), encoding)
            return page_of(found, offset, max_chars) if isinstance(found, str) else found

        return await asyncio.to_thread(read)

    @tools.tool(read_only=True, risk=2)
    async def list_files(
        path: FilePath = ".",
        pattern: Annotated[str, Meta(min_length=1, max_length=255)] = "*",
        depth: Annotated[int, Meta(ge=1, le=32)] = 1,
        offset: Offset = 0,
        limit: Annotated[int, Meta(ge=1, le=1000)] = 200,
    ) -> Listing:
        """List a folder in order of name. Use it to find files, and to learn which roots exist.

        Args:
            path: The folder: absolute, or relative to the first root.
            pattern: A glob that an entry's own name must match, such as *.csv. Case matters,
                and subfolders are searched only as far as `depth`.
            depth: How many levels to list. Raise it to look into subfolders.
            offset: How many entries to skip.
            limit: How many entries to return at most.
        """
        if "/" in pattern:
            raise ToolError(
                "A pattern matches names, so it has no slash. "
                "Put the folder in `path`, and raise `depth` to look into subfolders."
            )

        def listed(stop: threading.Event) -> Listing:
            with closing(walk(roots, path, pattern, depth, stop)) as entries:
                page = list(itertools.islice(entries, offset, offset + limit + 1))
            rest = f"The list was cut. Call again with offset={offset + limit} for the rest."
            return Listing(page[:limit], roots.names, rest if len(page) > limit else None)

        return await _stoppable(listed)

    if section.settings.get("read_only"):
        return tools

    @tools.tool(idempotent=True, risk=3)
    async def write_file(path: FilePath, content: str, encoding: Encoding = _NOT_GIVEN) -> str:
        """Create a file of up to 10 MB, or replace all of one. Missing folders are created.

        To change part of a file, read all of it first.

        Args:
            path: The file: absolute, or relative to the first root.
            content: All that the file is to hold. Line endings are written as given.
            encoding: How to store the text. Choose base64 if the content is bytes in base64.
        """

        def write(stop: threading.Event) -> str:
            if encoding is _NOT_GIVEN:
                data = encode_like(_old_content(roots, path), content)
            else:
                data = encode(content, encoding)
            verb = "Replaced" if disk.write(roots, path, data, stop) else "Created"
            return f"{verb} {path} ({len(data)} bytes)."

        return await _stoppable(write)

    return tools


def _old_content(roots: Roots, path: str) -> bytes:
    """Empty for what no caller can have read. If it cannot be written either, writing says why."""
    with suppress(NotFoundError, PermissionDeniedError, ToolError):
        return disk.read(roots, path)
    return b""


def _roots(section: Section) -> Roots:
    folders = []
    for given in section.settings.get("roots", ()):
        try:
            folders.append(section.path(given).resolve(strict=True))
        except (OSError, RuntimeError, ValueError) as error:
            raise section.mistake(f"cannot use the root {given!r} ({error}).") from None
        if not folders[-1].is_dir():
            raise section.mistake(f"the root {given!r} is not a folder.")
    if not folders:
        raise section.mistake('name the folders that agents may use, as in roots = ["data"].')
    return Roots(folders, section.settings.get("deny", DENY))


async def _stoppable(work: Callable[[threading.Event], T]) -> T:
    """Run `work` in a thread. Python cannot stop one, so an event tells it when nobody waits."""
    stop = threading.Event()
    try:
        return await asyncio.to_thread(work, stop)
    finally:
        stop.set()
