"""SQLite: starts a process for each statement, and says what its messages mean."""

import asyncio
import contextlib
import marshal
import signal
import sqlite3
import sys
from asyncio.subprocess import PIPE, Process
from typing import Any

from toolbus import PermissionDeniedError, ToolError, TransientError
from toolbus_workers import Section
from toolbus_workers.builtin.sql import database, sqlite_child
from toolbus_workers.builtin.sql.database import Statement
from toolbus_workers.builtin.sql.page import Column, Page, text_or_bytes

_TYPES = {int: "integer", float: "real", str: "text", bytes: "blob"}


class SQLite:
    dialect = "SQLite"
    placeholders = "a list for ?, or an object for :name"
    schema_query = r"""
        SELECT name, type, sql || coalesce((
            SELECT group_concat(';' || char(10) || sql, '') FROM sqlite_master
            WHERE type = 'index' AND tbl_name = t.name), '')
        FROM sqlite_master AS t
        WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite\_%' ESCAPE '\'
            AND (?1 IS NULL OR name = ?1 COLLATE NOCASE)
        ORDER BY name
    """

    def __init__(self, section: Section, given: str, seconds: float) -> None:
        path = section.path(given)
        try:
            with path.open("rb") as file:
                header = file.read(16)
        except OSError as error:
            raise section.mistake(
                f"cannot read {path}: {error.strerror}. "
                "After sqlite:// comes /relative/path or //absolute/path."
            ) from None
        if header not in (b"", b"SQLite format 3\0"):
            raise section.mistake(f"{path} is not an SQLite database.")
        self._uri, self._seconds = path.as_uri(), seconds

    async def read(self, statement: Statement, page: Page) -> None:
        await self._run(statement, page, writes=False)

    async def write(self, statement: Statement, page: Page) -> int:
        return await self._run(statement, page, writes=True)

    async def _run(self, statement: Statement, page: Page, writes: bool) -> int:
        wanted = (page.offset, page.offset + page.max_rows + 1)
        limits = (self._seconds, database.MAX_ROW)
        order = (self._uri, writes, *limits, statement.sql, statement.params, wanted)
        command = (sys.executable, "-I", "-S", sqlite_child.__file__)
        # In a session of its own, Ctrl-C does not reach it while the worker finishes its calls.
        child = await asyncio.create_subprocess_exec(
            *command, stdin=PIPE, stdout=PIPE, start_new_session=True
        )
        try:
            assert child.stdin
            child.stdin.write(marshal.dumps(order))
            child.stdin.close()
            return await self._follow(child, page, writes)
        finally:
            with contextlib.suppress(ProcessLookupError):
                child.send_signal(signal.SIGALRM)  # Stops anything but a commit.
            await child.communicate()

    async def _follow(self, child: Process, page: Page, writes: bool) -> int:
        denied, committing = None, False
        while message := await _receive(child):
            match message:
                case "columns", names:
                    page.columns = [Column(name, "null") for name in names]
                case "row", values, are_text:
                    _add(page, values, are_text)
                    if page.is_cut and not writes:
                        return 0
                case "denied", action:
                    denied = action
                case ("committing",):
                    committing = True
                case "done", changed:
                    return int(changed)
                case "error", code, _ if committing and code.startswith("SQLITE_IOERR"):
                    raise TransientError(database.COMMIT_IN_DOUBT)
                case "error", code, reason:
                    raise _meaning(code, reason, writes) if denied is None else _refusal(denied)
        if await child.wait() == -signal.SIGALRM:
            raise database.too_slow(self._seconds)
        if committing:
            raise TransientError(database.COMMIT_IN_DOUBT)
        raise TransientError("the process that ran the statement died", changed_nothing=True)


async def _receive(child: Process) -> Any:
    assert child.stdout
    try:
        size = int.from_bytes(await child.stdout.readexactly(4))
        return marshal.loads(await child.stdout.readexactly(size))
    except asyncio.IncompleteReadError:
        return None


def _add(page: Page, values: tuple[Any, ...], are_text: list[bool]) -> None:
    """In SQLite a type belongs to a value, so a column's type is that of the values in it."""
    pairs = zip(values, are_text, strict=True)
    row = tuple(text_or_bytes(value) if is_text else value for value, is_text in pairs)
    page.add(row)
    for column, value in zip(page.columns, row, strict=True):
        if not page.is_cut and (name := _TYPES.get(type(value))) and name not in column.type:
            column.type = name if column.type == "null" else f"{column.type} or {name}"


def _refusal(action: int) -> PermissionDeniedError:
    if action in (sqlite3.SQLITE_TRANSACTION, sqlite3.SQLITE_SAVEPOINT):
        return PermissionDeniedError(database.OWN_TRANSACTION)
    if action == sqlite3.SQLITE_PRAGMA:
        return PermissionDeniedError("only pragmas that describe are allowed, such as table_info")
    return PermissionDeniedError("only this database is allowed, without other files or extensions")


def _meaning(code: str, reason: str, writes: bool) -> Exception:
    if code == "SQLITE_READONLY" and not writes:
        return PermissionDeniedError(database.ONLY_READS)
    match code.split("_")[1] if code else "":
        case "" if "one statement" in reason:
            return PermissionDeniedError(database.ONE_STATEMENT)
        case "TOOBIG":
            return database.too_large()
        case "NOMEM":
            return ToolError(
                f"The statement needs over {sqlite_child.MAX_MEMORY >> 20} MiB of memory, and "
                "nothing was changed. Sort, group or change fewer rows at a time."
            )
        case "" | "ERROR" | "CONSTRAINT" | "MISMATCH" | "RANGE":
            return database.rejected(reason)
    return TransientError(reason, changed_nothing=True)
