"""Tools in the order in which they fit a query, by the BM25 of SQLite's FTS5."""

import asyncio
import itertools
import sqlite3
from collections.abc import Iterator, Set
from typing import Any

from toolbus.text import terms
from toolbus_bridge.catalog.listing import CatalogEntry

_MAX_FIELD = 8000
"""Characters. It bounds what one huge definition costs."""
_TOOLS_AT_A_TIME = 10


class Ranking:
    def __init__(self) -> None:
        self._database = sqlite3.connect(":memory:", isolation_level=None)
        self._database.execute(
            "CREATE VIRTUAL TABLE tools USING "
            f"fts5(name, description, parameters, tokenize = '{terms.TOKENIZER}')"
        )
        self._rows: dict[CatalogEntry, int] = {}
        self._tools: dict[int, CatalogEntry] = {}
        self._new_rows = itertools.count()

    async def hold(self, tools: Set[CatalogEntry]) -> None:
        """Hold these and no others. Only what differs is written, and calls go on meanwhile."""
        for done, tool in enumerate(self._rows.keys() ^ tools, 1):
            if tool in tools:
                self._add(tool)
            else:
                self._remove(tool)
            if done % _TOOLS_AT_A_TIME == 0:
                await asyncio.sleep(0)

    def matches(self, query: str) -> list[CatalogEntry]:
        """The best first. Names settle ties, so that every bridge gives the same order."""
        rows = self._database.execute(
            "SELECT rowid FROM tools WHERE tools MATCH ? ORDER BY bm25(tools, 3, 1, 0.5), name",
            [terms.any_of(query)],
        )
        return [self._tools[row] for (row,) in rows]

    def _add(self, tool: CatalogEntry) -> None:
        listing, row = tool.definition.listing, next(self._new_rows)
        fields = (
            f"{tool.link.tool} {listing.get('title') or ''}",
            str(listing.get("description") or ""),
            " ".join(_parameter_texts(tool.input_schema)),
        )
        self._database.execute(
            "INSERT INTO tools (rowid, name, description, parameters) VALUES (?, ?, ?, ?)",
            [row, *(terms.indexed(each[:_MAX_FIELD]) for each in fields)],
        )
        self._rows[tool], self._tools[row] = row, tool

    def _remove(self, tool: CatalogEntry) -> None:
        row = self._rows.pop(tool)
        self._database.execute("DELETE FROM tools WHERE rowid = ?", [row])
        del self._tools[row]


def _parameter_texts(schema: dict[str, Any]) -> Iterator[str]:
    for name, parameter in schema.get("properties", {}).items():
        yield name
        if isinstance(parameter, dict):
            yield str(parameter.get("description", ""))
            yield from map(str, parameter.get("enum", ()))
