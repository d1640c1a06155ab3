"""PostgreSQL: a connection and a transaction for each statement, and what its errors mean."""

import asyncio
import contextlib
import logging
import re
from collections.abc import AsyncIterator
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from toolbus import PermissionDeniedError, TransientError
from toolbus_workers import Section
from toolbus_workers.builtin.sql import database, postgres_role, postgres_schema, postgres_statement
from toolbus_workers.builtin.sql.database import Statement
from toolbus_workers.builtin.sql.page import Page
from toolbus_workers.builtin.sql.postgres_meter import Meter
from toolbus_workers.builtin.sql.postgres_statement import ADAPTERS, Connection

log = logging.getLogger(__name__)

_PATIENCE = 5
"""The seconds to connect, and to stop a statement."""
_GRACE = 1
"""The seconds that the server has to enforce the time limit itself."""

# After the first query a transaction cannot be made writable. The cursor rules out
# PREPARE TRANSACTION, which would outlive the connection.
_BEGIN = """
    BEGIN {mode};
    SET LOCAL statement_timeout = {milliseconds};
    SET LOCAL DateStyle = ISO;
    SET LOCAL IntervalStyle = iso_8601;
    SET LOCAL extra_float_digits = 3;
    DECLARE toolbus CURSOR WITH HOLD FOR SELECT
"""
_BACKEND = (
    "SELECT pid, extract(epoch FROM backend_start) FROM pg_stat_get_activity(pg_backend_pid())"
)
_TERMINATE = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_get_activity(%s)
    WHERE extract(epoch FROM backend_start) = %s
"""
_TRANSACTION_TAGS = (b"BEGIN", b"START TRANSACTION", b"COMMIT", b"ROLLBACK", b"SAVEPOINT")


class PostgreSQL:
    dialect = "PostgreSQL"
    placeholders = "a list for $1, $2 and so on"
    schema_query = postgres_schema.QUERY

    def __init__(self, section: Section, url: str, seconds: float) -> None:
        self._conninfo, self._seconds = _conninfo(section, url), seconds
        try:
            with psycopg.connect(self._conninfo) as connection:
                power = connection.execute(postgres_role.POWERS).fetchone()
        except psycopg.OperationalError as error:
            # It may come up later, and each call checks the role too.
            log.warning("%s: cannot connect yet: %s", section.where, _one_line(error))
        else:
            if power:
                raise section.mistake(postgres_role.refusal(power[0]))

    async def read(self, statement: Statement, page: Page) -> None:
        # Never committed, which also undoes what a read-only transaction allows, such as NOTIFY.
        async with self._transaction("READ ONLY") as (connection, meter):
            if not await postgres_statement.run(connection, meter, statement, page, False):
                with contextlib.suppress(psycopg.Error):
                    await connection.cancel_safe(timeout=_GRACE)

    async def write(self, statement: Statement, page: Page) -> int:
        committing = False
        try:
            async with self._transaction("READ WRITE") as (connection, meter):
                result = await postgres_statement.run(connection, meter, statement, page, True)
                assert result
                if result.command_status in _TRANSACTION_TAGS:
                    raise PermissionDeniedError(database.OWN_TRANSACTION)
                committing = True
                try:
                    await connection.execute("COMMIT")
                except psycopg.Error as error:
                    # Only an error that the session survives says that it was rolled back.
                    committing = error.diag.severity_nonlocalized != "ERROR"
                    raise
                return result.command_tuples or 0
        except Exception as error:
            if committing:
                raise TransientError(database.COMMIT_IN_DOUBT) from error
            raise

    async def _connect(self) -> Connection:
        try:
            return await Connection.connect(self._conninfo, autocommit=True, context=ADAPTERS)
        except psycopg.OperationalError as error:
            log.warning("Cannot connect to PostgreSQL: %s", _one_line(error))
            raise TransientError("cannot connect to the database", changed_nothing=True) from None

    @contextlib.asynccontextmanager
    async def _transaction(self, mode: str) -> AsyncIterator[tuple[Connection, Meter]]:
        """Whatever the block does not commit is rolled back, and whatever it leaves is stopped."""
        connection, meter, backend = await self._connect(), Meter(database.MAX_ROW), None
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(connection.close)
            await stack.enter_async_context(meter.on(connection.fileno()))
            stack.push_async_callback(connection.close)  # While the meter can pass it on.
            try:
                async with asyncio.timeout(self._seconds + _GRACE):
                    backend = await self._begin(connection, mode)
                    yield connection, meter
            except psycopg.Error as error:
                if meter.tripped:
                    await self._terminate(backend)
                    raise database.too_large() from None
                raise self._meaning(error, mode) from None
            except TimeoutError:
                if backend is None:
                    raise TransientError("the database is silent", changed_nothing=True) from None
                await self._terminate(backend)
                raise database.too_slow(self._seconds) from None
            except asyncio.CancelledError:
                await self._terminate(backend)
                raise

    async def _begin(self, connection: Connection, mode: str) -> tuple[Any, ...] | None:
        """Returns what identifies the server's process."""
        await connection.execute(_BEGIN.format(mode=mode, milliseconds=int(self._seconds * 1000)))
        if power := await (await connection.execute(postgres_role.POWERS)).fetchone():
            raise PermissionDeniedError(postgres_role.refusal(power[0]))
        return await (await connection.execute(_BACKEND)).fetchone()

    async def _terminate(self, backend: tuple[Any, ...] | None) -> None:
        """A statement can catch a request to cancel, and its timeout too, but not this."""
        if backend is None:
            return
        try:
            async with asyncio.timeout(_PATIENCE), await self._connect() as connection:
                await connection.execute(_TERMINATE, backend)
        except (psycopg.Error, TransientError, TimeoutError) as error:
            log.warning("Cannot stop PostgreSQL's process %s: %r", backend[0], error)

    def _meaning(self, error: psycopg.Error, mode: str) -> Exception:
        said = error.diag
        reason = said.message_primary or _one_line(error)
        # Class 40 is a deadlock, or a conflict with another transaction.
        if said.severity_nonlocalized != "ERROR" or str(error.sqlstate).startswith("40"):
            return TransientError(reason, changed_nothing=True)
        match error:
            case psycopg.errors.ReadOnlySqlTransaction() if mode == "READ ONLY":
                return PermissionDeniedError(database.ONLY_READS)
            case psycopg.errors.InsufficientPrivilege():
                return PermissionDeniedError(f"{reason}; sql_schema lists what is allowed")
            case psycopg.errors.SyntaxError() if said.source_function == "exec_parse_message":
                return PermissionDeniedError(database.ONE_STATEMENT)
            case psycopg.errors.QueryCanceled():
                return database.too_slow(self._seconds)
        parts = (reason, said.message_detail, said.message_hint)
        return database.rejected("\n".join(filter(None, parts)))


def _conninfo(section: Section, url: str) -> str:
    """libpq's errors quote a URL that it cannot read, and parts of one that it has misread."""
    with contextlib.suppress(psycopg.Error, UnicodeError):
        given: dict[str, Any] = conninfo_to_dict(url)
        is_misread = "@" in given.get("host", "") + given.get("dbname", "")
        if not is_misread and re.fullmatch(r"[\d,]*", given.get("port", "")):
            given.setdefault("connect_timeout", _PATIENCE)
            given.setdefault("application_name", "toolbus")
            given["client_encoding"] = "UTF8"
            return make_conninfo(**given)
    raise section.mistake(
        "url is not a valid PostgreSQL URL. In a password, write @ as %40, / as %2F and % as %25."
    )


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())
