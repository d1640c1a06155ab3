"""A call of a name that the catalog may lack: the bridge's own, or one listed for each caller."""

from collections.abc import Awaitable, Mapping
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from toolbus.config import values
from toolbus.model.names import RESULT_READER
from toolbus_bridge.calls.path import UnknownToolError
from toolbus_bridge.catalog.listing import CatalogEntry
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.catalog.own_lists import OwnLists
from toolbus_bridge.mcp.first_lists import FirstLists, prefix_of
from toolbus_bridge.mcp.forwarder import Forwarder
from toolbus_bridge.mcp.result_reader import ResultReader
from toolbus_bridge.model.caller import Caller
from toolbus_bridge.model.request import Request


@dataclass
class OwnTools:
    _catalog: LocalCatalog
    _own_lists: OwnLists
    _first_lists: FirstLists
    _forwarder: Forwarder
    reader: ResultReader

    def call(self, request: Request) -> Awaitable[dict[str, Any]]:
        if request.given["name"] == RESULT_READER:
            return self.reader.serve(request)
        if self._catalog.index.personal and self._needs_list(request.given["name"]):
            return self._call_unlisted(request)
        return self._forwarder.call(request)

    def _needs_list(self, name: str) -> bool:
        """Any other tool runs whether or not it has been listed for its caller."""
        if not (versions := self._catalog.index.tools.get(name)):
            return True
        tool = versions[0]
        return tool.is_personal and (tool.is_adapted or self._catalog.is_nobodys(tool))

    def _connect_for(self, name: str, who: Caller) -> CatalogEntry | None:
        """That of the server which has had a tool of this name, or else has its prefix."""
        catalog, connects = self._catalog, self._catalog.index.connects
        if name in catalog.index.tools or catalog.offered_as(name):
            return None
        if known := catalog.known_as(name):
            fitting = [connects[e.provider.id] for e in known if e.provider.id in connects]
        else:
            fitting = [each for each in connects.values() if name.startswith(prefix_of(each))]
        connect = max(fitting, key=lambda each: len(each.link.tool), default=None)
        return connect if connect and who.may_use(replace(connect.link, tool=name)) else None

    async def _call_unlisted(self, request: Request) -> dict[str, Any]:
        name, who = request.given["name"][:128], request.client.who
        # This waits for the tools that the caller has only just been listed.
        view = await self._first_lists.view(who)
        connect = self._connect_for(name, who)
        # A repeat can ask for its outcome after the tool has gone.
        may_repeat = request.key and self._catalog.known_as(name)
        if connect and connect.provider.id not in view.by_provider and not may_repeat:
            # It meets what the tool itself would, had another caller's list put it in the catalog.
            if result := await self._forwarder.connect(request, connect):
                return result
            view = await self._own_lists.view(who)
        try:
            return await self._forwarder.call(request)
        except UnknownToolError as unknown:
            shown = self._catalog.index.tools_for(who, shows=view.shows)
            hint = connect_hint(name, shown) or values.suggestion(name, shown)
            if hint == values.suggestion(name, self._catalog.index.tools_for(who)):
                raise
            raise UnknownToolError(unknown.code, f"Unknown tool: {name}. {hint}") from None


def connect_hint(name: str, shown: Mapping[str, CatalogEntry]) -> str:
    """For a name that looks like that of a tool of a server to which the caller has to connect."""
    for other, tool in shown.items():
        if tool.is_connect and name.startswith(prefix_of(tool)):
            return f"Call {other} to get that server's tools."
    return ""
