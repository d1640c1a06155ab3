"""What the tools ask of a database, and the errors that both kinds share."""

import re
from dataclasses import dataclass
from typing import Annotated, Protocol

import msgspec

from toolbus import ToolError
from toolbus_workers.builtin.sql.page import Page

MAX_ROW = 16 * 2**20
"""The bytes of one row that the worker takes from a database, whatever a result may hold."""
ONLY_READS = "only statements that read are allowed, such as SELECT"
ONE_STATEMENT = "only one statement is allowed in a call, so send each on its own"
OWN_TRANSACTION = "each call is a whole transaction, so send only the statement"
COMMIT_IN_DOUBT = "the database did not confirm the commit; look with sql_query"
_UNKNOWN_NAME = re.compile(r"no such (table|column)|(relation|column) \S+ does not exist")


class Binary(msgspec.Struct, forbid_unknown_fields=True):
    base64: Annotated[bytes, msgspec.Meta(description="Bytes, in base64.")]


Param = str | int | float | bool | Binary | None
Params = list[Param] | dict[str, Param]
Value = str | int | float | bytes | None


@dataclass(frozen=True)
class Statement:
    sql: str
    params: list[Value] | dict[str, Value]

    @classmethod
    def of(cls, sql: str, params: Params | None) -> "Statement":
        def value(param: Param) -> Value:
            return param.base64 if isinstance(param, Binary) else param

        # A database would take it for the end, and might run a DELETE without its WHERE.
        if "\0" in sql:
            raise ToolError("The statement holds a NUL character. Remove it.")
        if isinstance(params, dict):
            return cls(sql, {name: value(param) for name, param in params.items()})
        return cls(sql, [value(param) for param in params or ()])


class Database(Protocol):
    """Each statement gets a connection of its own, so nothing is left over for the next."""

    dialect: str
    placeholders: str
    schema_query: str
    """Gives the name, kind and definition of the table that its parameter names, or of all."""

    async def read(self, statement: Statement, page: Page) -> None:
        """Fill the page, and stop the statement once it is full."""

    async def write(self, statement: Statement, page: Page) -> int:
        """Run the statement to its end, and commit. Returns how many rows it changed."""


def rejected(reason: str) -> ToolError:
    said = reason[:2000]  # It can quote a whole value.
    if _UNKNOWN_NAME.match(said):
        said += "\nUse sql_schema to see the tables and their columns."
    return ToolError(f"The database rejected the statement, and nothing was changed: {said}")


def too_slow(seconds: float) -> ToolError:
    return ToolError(
        f"The statement was stopped after {seconds:g} s, and nothing was changed. "
        "Narrow it with WHERE or LIMIT, or use indexed columns."
    )


def too_large() -> ToolError:
    return ToolError(
        f"A value or a row is over {MAX_ROW >> 20} MiB, and nothing was changed. "
        "Select fewer columns, or parts of long values with substr()."
    )
