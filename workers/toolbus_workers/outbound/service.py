"""Keeps a service's operations on offer as tools, under the names and filters of its entry."""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from toolbus.config.file_watch import FileWatch
from toolbus.model.catalog import Provider
from toolbus.model.errors import SetupError
from toolbus.text.printable import visible
from toolbus_workers.config import tool_filter
from toolbus_workers.config.entry import ServerEntry
from toolbus_workers.config.names import listed_names
from toolbus_workers.model.library import slug
from toolbus_workers.model.source import Outlet
from toolbus_workers.model.tool import Tool
from toolbus_workers.outbound.faults import UpstreamLostError

ASK_EVERY = 30.0
"""The seconds between two looks at a description that the service itself gives."""
_FIRST_BACKOFF, _MAX_BACKOFF = 0.25, 4.0


class UnservableError(Exception):
    """One operation cannot be a tool. The message says why, and the others serve."""


@dataclass
class Description:
    """What a service can do."""

    identity: str
    """Tells this service from another that some other worker has under the same name."""
    operations: Mapping[str, Callable[[str], Tool]]
    """By its own name, what makes an operation's tool from the name under which it is listed."""
    problems: list[str] = field(default_factory=list)


async def keep_offered(
    entry: ServerEntry,
    outlet: Outlet,
    describe: Callable[[], Awaitable[Description | None]],
    files: Callable[[], Sequence[Path]],
) -> None:
    """Offer what `describe` finds, and again when one of its `files` changes, or else now and then.

    `describe` gives None if nothing has changed. It raises SetupError or UpstreamLostError, after
    which the tools stay as they were.
    """
    offered: tuple[list[Tool], list[str]] | None = None
    backoff, watch, is_well = _FIRST_BACKOFF, FileWatch(), False
    while True:
        began, wait = time.time(), ASK_EVERY
        try:
            if description := await describe():
                offered = await asyncio.to_thread(_tools, entry, description)
            if offered and (description or not is_well):
                outlet.offer(*offered)
            backoff, is_well = _FIRST_BACKOFF, True
        except (SetupError, UpstreamLostError) as error:
            is_well, is_down = False, isinstance(error, UpstreamLostError)
            if outlet.is_dry_run and not is_down:
                raise
            problem = f"{entry.origin} is down: {error}." if is_down else f"{entry.origin}: {error}"
            if offered:
                outlet.offer(offered[0], [f"{problem} Its tools stay as they were."])
            else:
                outlet.pause(problem, server=_server(entry))
                wait, backoff = backoff, min(2 * backoff, _MAX_BACKOFF)
        if files():
            watch.add(files(), began)
            await watch.changes()
        else:
            await asyncio.sleep(wait)


def _server(entry: ServerEntry) -> str:
    return slug(entry.name)[:24]


def _tools(entry: ServerEntry, description: Description) -> tuple[list[Tool], list[str]]:
    chosen = tool_filter.chosen(entry, description.operations)
    names = listed_names(entry.prefix, chosen) | entry.rename
    digest = hashlib.sha256(f"{entry.name}\n{description.identity}".encode()).hexdigest()
    provider = Provider(f"{_server(entry)}-{digest[:6]}", entry.priority)
    tools, problems = [], list(description.problems)
    for own in chosen:
        try:
            tool = description.operations[own](names[own])
        except UnservableError as error:
            problems.append(f"{names[own]} is withheld: {visible(str(error)):.400}.")
            continue
        tool.provider = provider
        if entry.timeout:
            tool.declared = {**tool.declared, "timeout": entry.timeout}
        tools.append(tool)
    return tools, [f"{entry.origin}: {each}" for each in problems]
