"""Serve the three tools. A call becomes an ordinary one before the path sees it."""

import asyncio
import itertools
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec

from toolbus.config import values
from toolbus.model.envelopes import ALL_TOOLS, TOOLS_CALL
from toolbus.model.policy import CONFIRMED_ONCE
from toolbus.model.tools.schemas import Schema
from toolbus_bridge.calls.path import UnknownToolError
from toolbus_bridge.catalog.listing import CatalogEntry
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.catalog.reports import CheckReports
from toolbus_bridge.mcp.first_lists import FirstLists
from toolbus_bridge.mcp.own_tools import OwnTools, connect_hint
from toolbus_bridge.mcp.revisions import listing_for, own_result
from toolbus_bridge.mcp.search_listings import CALL, DEFAULT_LIMIT, DESCRIBE, LISTINGS, SEARCH
from toolbus_bridge.model.caller import Caller
from toolbus_bridge.model.conversion import converted
from toolbus_bridge.model.refusal import NO_WORKER
from toolbus_bridge.model.request import Request

if TYPE_CHECKING:
    from toolbus_bridge.catalog.ranking import Ranking

_MAX_SUMMARY = 300
_MAX_PARAMETERS = 20
_FIND_IT = f"Find the right name with {SEARCH}."
_NO_MATCH = (
    "No tool matches. Try other words for the action and what it acts on, "
    "or another language: the query must share a word with the tool's description."
)
_EXAMPLES = {
    SEARCH: '{"query": "create github issue"}',
    DESCRIBE: '{"name": "TOOL"}',
    CALL: '{"name": "TOOL", "arguments": {"PARAMETER": "VALUE"}}, '
    "with the tool's own arguments in an object, not in a string",
}


class SearchMode:
    def __init__(
        self,
        catalog: LocalCatalog,
        first_lists: FirstLists,
        tools: OwnTools,
        reports: CheckReports,
        by_default: bool,
    ) -> None:
        self._catalog = catalog
        self._first_lists = first_lists
        self._tools = tools
        self._reports = reports
        self._by_default = by_default
        self._is_behind = True
        self._catching_up = asyncio.Lock()
        catalog.on_change.append(self._on_change)

    def is_on_for(self, who: Caller) -> bool:
        return self._by_default if who.search_mode is None else who.search_mode

    def shortens(self, listing: Request) -> bool:
        """The mode spares a model's context and hides nothing, so any client may ask for all."""
        return self.is_on_for(listing.client.who) and listing.meta.get(ALL_TOOLS) is not True

    def serves(self, who: Caller, name: str) -> bool:
        """A real tool of such a name is still there for this caller, through `call_tool`."""
        return name in LISTINGS and self.is_on_for(who)

    async def serve(self, request: Request) -> dict[str, Any]:
        name = request.given["name"]
        # Models often send null for what they mean to leave out.
        given = {key: value for key, value in request.arguments.items() if value is not None}
        if not (schema := self._schemas[name]).fits(given):
            given = converted(given, schema) or given
        if problems := schema.problems(given):
            said = (
                f"{name} got invalid arguments ({problems}); nothing ran; send {_EXAMPLES[name]}."
            )
            return _result(request, said, is_error=True)
        if name == SEARCH:
            limit = int(given.get("limit", DEFAULT_LIMIT))
            return await self._search(request, given["query"], limit)
        real = request.with_params(
            TOOLS_CALL, name=given["name"], arguments=given.get("arguments", {})
        )
        request.arguments.clear()  # They may have the tool's arguments as text.
        return await (self._describe(real) if name == DESCRIBE else self._call(real))

    async def _search(self, request: Request, query: str, limit: int) -> dict[str, Any]:
        view = await self._first_lists.view(request.client.who)
        await self._catch_up()
        index, who = self._catalog.index, request.client.who

        def is_on_offer(tool: CatalogEntry) -> bool:
            name = tool.link.tool
            is_theirs = index.tool(name, who.ranges_for(name)) is tool and view.shows(tool)
            return is_theirs and tool.stage.runs and _is_for_model_of(who, tool)

        ranked = dict.fromkeys([*index.tools.get(query.strip(), ()), *self._ranking.matches(query)])
        best = itertools.islice(filter(is_on_offer, ranked), limit)
        found = [_summary(view.own(tool), who) for tool in best]
        return _data(request, {"tools": found} | ({} if found else {"advice": _NO_MATCH}))

    async def _describe(self, request: Request) -> dict[str, Any]:
        view = await self._first_lists.view(request.client.who)
        index, name, who = self._catalog.index, request.given["name"], request.client.who
        if ours := self._tools.reader.listings_for(who).get(name):
            return _data(request, ours)
        tool = index.tool(name, request.ranges)
        if tool and _is_for_model_of(who, tool) and view.shows(tool):
            listing = listing_for(request.client, tool, self._reports.listing(view.own(tool)))
            return _data(request, listing | {"version": tool.link.version} | _caution(tool, who))
        tool = self._catalog.find_absent(name, request.ranges)
        if tool and _is_for_model_of(who, tool) and view.shows(tool):
            said = f"{name} is unavailable, since it {NO_WORKER}. Ask again later."
            return _result(request, said, is_error=True)
        shown = index.tools_for(who, shows=view.shows)
        hint = connect_hint(name, shown) or values.suggestion(name, shown.keys() - {name})
        advice = f"{hint} {_FIND_IT}" if hint else _FIND_IT
        return _result(request, f"Unknown tool: {name}. {advice}", is_error=True)

    async def _call(self, request: Request) -> dict[str, Any]:
        index, name = self._catalog.index, request.given["name"]
        # A host keeps its model from such a tool, but here it sees only `call_tool`.
        tool = index.tool(name, request.ranges) or index.tool(name)
        if (tool := tool or self._catalog.find_absent(name, request.ranges)) and tool.is_app_only:
            return _result(request, f"Unknown tool: {name}. {_FIND_IT}", is_error=True)
        try:
            return await self._tools.call(request)
        except UnknownToolError as unknown:
            # Many hosts do not show a JSON-RPC error to the model, which chose this name.
            advice = "Call it directly." if name in LISTINGS else _FIND_IT
            return _result(request, f"{unknown.message} {advice}", is_error=True)

    def _on_change(self, lists: list[str]) -> None:
        self._is_behind |= "tools" in lists

    async def _catch_up(self) -> None:
        async with self._catching_up:
            if self._is_behind:
                self._is_behind = False
                versions = self._catalog.index.tools.values()
                try:
                    await self._ranking.hold({tool for each in versions for tool in each})
                except BaseException:  # A cancelled search leaves the rest to the next one.
                    self._is_behind = True
                    raise

    @cached_property
    def _ranking(self) -> "Ranking":
        from toolbus_bridge.catalog.ranking import Ranking  # Only now is SQLite loaded.

        return Ranking()

    @cached_property
    def _schemas(self) -> dict[str, Schema]:
        return {name: Schema(listing["inputSchema"]) for name, listing in LISTINGS.items()}


def _is_for_model_of(who: Caller, tool: CatalogEntry) -> bool:
    return who.may_use(tool.link) and not tool.is_app_only


def _summary(tool: CatalogEntry, who: Caller) -> dict[str, Any]:
    """The listing's description starts with the notice, if the tool is deprecated."""
    said = " ".join(str(tool.listing().get("description") or "").split())
    return {
        "name": tool.link.tool,
        "description": said if len(said) <= _MAX_SUMMARY else f"{said[:_MAX_SUMMARY]}...",
        "parameters": list(tool.input_schema.get("properties", ()))[:_MAX_PARAMETERS],
        **_caution(tool, who),
    }


def _caution(tool: CatalogEntry, who: Caller) -> dict[str, str]:
    risk = tool.link.policy.risk
    if risk < CONFIRMED_ONCE or who.has_grant(tool.link):
        return {}
    return {"approval": "for the first call" if risk == CONFIRMED_ONCE else "for every call"}


def _data(request: Request, data: dict[str, Any]) -> dict[str, Any]:
    return _result(request, msgspec.json.encode(data).decode()) | {"structuredContent": data}


def _result(request: Request, text: str, is_error: bool = False) -> dict[str, Any]:
    result = {"content": [{"type": "text", "text": text}], "isError": is_error}
    return own_result(request.client, result)
