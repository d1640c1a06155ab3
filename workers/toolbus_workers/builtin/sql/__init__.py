"""`[builtin.sql]`: tools for one SQLite or PostgreSQL database."""

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

import msgspec

from toolbus import ToolError
from toolbus_workers import Section, Toolset, readers
from toolbus_workers.builtin.query_limits import (
    DEFAULT_LIMITS,
    LIMIT_KEYS,
    Note,
    Offset,
    policy_for,
)
from toolbus_workers.builtin.sql.database import Database, Params, Statement
from toolbus_workers.builtin.sql.page import Column, Page
from toolbus_workers.builtin.sql.sqlite import SQLite

F = TypeVar("F", bound=Callable[..., object])

KEYS: dict[str, readers.Reader] = {
    "url": str,  # A reader that refused it would have the password quoted in the message.
    "writable": readers.flag,
    **LIMIT_KEYS,
}
DEFAULTS = {"writable": False, **DEFAULT_LIMITS}

Sql = Annotated[str, msgspec.Meta(min_length=1, max_length=1_000_000)]


@dataclass
class Rows:
    columns: list[Column]
    rows: list[list[object]]
    truncated: bool
    note: Note


@dataclass
class Change(Rows):
    rows_changed: int


@dataclass
class Table:
    name: str
    kind: str
    definition: str


@dataclass
class Tables:
    tables: list[Table]
    truncated: bool
    note: str | None


def toolset(section: Section) -> Toolset:
    settings: dict[str, Any] = DEFAULTS | section.settings
    database = _database(section, settings["time_limit"])
    tools = Toolset()
    policy = policy_for(settings["time_limit"])

    def new_page(offset: int = 0) -> Page:
        return Page(settings["max_rows"], settings["max_bytes"], offset)

    def in_dialect(function: F) -> F:
        function.__doc__ = str(function.__doc__).format(db=database)
        return function

    @tools.tool(read_only=True, risk=1, **policy)
    @in_dialect
    async def sql_query(sql: Sql, params: Params | None = None, offset: Offset = 0) -> Rows:
        """Read from the {db.dialect} database with one SQL statement. It can change nothing.

        Use sql_schema first to learn the tables. Values that JSON would change, such as decimals
        and very large integers, come as text, and their column's type says what they are.

        Args:
            sql: One statement, such as a SELECT, with placeholders in place of values.
            params: The values for the placeholders: {db.placeholders}.
            offset: How many rows to skip, to go on after a result that was cut.
        """
        page = new_page(offset)
        await database.read(Statement.of(sql, params), page)
        if not page.columns:
            raise ToolError("That statement has no result, and had no effect. Send a SELECT.")
        return Rows(page.columns, page.rows, page.is_cut, page.how_to_go_on())

    @tools.tool(read_only=True, risk=1, **policy)
    @in_dialect
    async def sql_schema(table: str | None = None, offset: Offset = 0) -> Tables:
        """List the tables and views of the {db.dialect} database, with columns, keys and indexes.

        Use it before you write a statement.

        Args:
            table: The name of one table or view, to leave out the others.
            offset: How many tables to skip, to go on after a result that was cut.
        """
        page = new_page(offset)
        await database.read(Statement.of(database.schema_query, [table]), page)
        if table is not None and not (page.rows or page.is_cut or offset):
            raise ToolError(f"There is no table {table!r}. Leave out `table` to list them all.")
        why = "There are more" if page.rows else "The next table's definition is too long to show"
        note = f"{why}. For the rest, call again with offset={page.next_offset}."
        tables = [Table(*map(str, row)) for row in page.rows]
        return Tables(tables, page.is_cut, note if page.is_cut else None)

    if settings["writable"]:

        @tools.tool(risk=3, **policy)
        @in_dialect
        async def sql_execute(sql: Sql, params: Params | None = None) -> Change:
            """Change the {db.dialect} database with one SQL statement, and commit at once.

            Use it for INSERT, UPDATE, DELETE and changes to tables. To read, use sql_query.

            Args:
                sql: One statement, with placeholders in place of values. RETURNING gives rows.
                params: The values for the placeholders: {db.placeholders}.
            """
            page = new_page()
            changed = await database.write(Statement.of(sql, params), page)
            note = "The whole change was made, so do not repeat it. Read the rest with sql_query."
            cut = page.is_cut
            return Change(page.columns, page.rows, cut, note if cut else None, changed)

    return tools


def _database(section: Section, seconds: float) -> Database:
    url = section.settings.get("url", "")
    if url.startswith("sqlite:///"):
        return SQLite(section, url.removeprefix("sqlite:///"), seconds)
    if url.startswith(("postgresql://", "postgres://")):
        if not importlib.util.find_spec("psycopg"):
            raise section.mistake("PostgreSQL needs an extra: pip install 'toolbus[postgres]'.")
        from toolbus_workers.builtin.sql.postgres import PostgreSQL

        return PostgreSQL(section, url, seconds)
    raise section.mistake(
        'url must be like "sqlite:///shop.db" or "postgresql://user:password@host/database".'
    )
