"""MCP Apps: what a host is listed, and which tool an app's call is for."""

from collections.abc import Callable
from typing import Any

from mcp import MCPError
from mcp_types import CLIENT_CAPABILITIES_META_KEY, INVALID_PARAMS

from toolbus.model.envelopes import ALL_TOOLS, TOOLS_CALL
from toolbus.model.names import TOOL_NAME
from toolbus.model.tools.apps import page_of, shows_apps
from toolbus_bridge.catalog.apps import PAGE_ALIAS
from toolbus_bridge.catalog.index import library_id
from toolbus_bridge.catalog.listing import CatalogEntry
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.catalog.own_lists import View
from toolbus_bridge.mcp.revisions import is_modern
from toolbus_bridge.mcp.sessions import read_session_id
from toolbus_bridge.model.caller import Caller
from toolbus_bridge.model.request import WHOLE_RESULT, Request

Json = dict[str, Any]
_OLDER_PAGE_KEYS = ("ui/resourceUri", "openai/outputTemplate")


class Apps:
    def __init__(self, catalog: LocalCatalog) -> None:
        self._catalog = catalog

    def tools_for(self, request: Request, view: View) -> dict[str, CatalogEntry]:
        """By the name to list. A host that knows nothing of apps would offer all to its model."""
        index, who, is_app_host = self._catalog.index, request.client.who, _is_app_host(request)
        tools = index.tools_for(who, is_app_host or request.meta.get(ALL_TOOLS) is True, view.shows)
        # Some hosts pass on an app's call only if they were listed its name.
        for own in filter(TOOL_NAME.fullmatch, index.apps.own_names if is_app_host else ()):
            meant = self._meant_by(own, who)
            if len(meant) == 1 and meant[0] in tools:
                tools[own] = tools[meant[0]]
        return tools

    def listing(self, name: str, tool: CatalogEntry, listing: Json) -> Json:
        index, server = self._catalog.index, library_id(tool)
        if uri := page_of(listing):
            owners = {*index.apps.pages.get(uri, ()), *index.by_uri.get(uri, ())}
            if server in index.apps.withheld:
                listing = _with_page(listing, None)
            elif len(owners) > 1:
                listing = _with_page(listing, f"{PAGE_ALIAS}{server}/{uri}")
        if name == tool.link.tool:
            return listing
        return _with_ui(listing, lambda ui: ui | {"visibility": ["app"]}) | {"name": name}

    def addressed(self, request: Request) -> Request:
        """A call under the tool's name on the bus, by which roles and all else go."""
        name = request.given["name"]
        if name not in self._catalog.index.apps.own_names:
            return request
        meant = self._meant_by(name, request.client.who)
        if len(meant) > 1:
            allowed = self._catalog.index.tools_for(request.client.who, with_app_only=True)
            choices = " or ".join(each for each in meant if each in allowed)
            advice = f" Call {choices}." if choices else ""
            raise MCPError(INVALID_PARAMS, f"The apps of several servers have {name}.{advice}")
        if not any(meant):
            return request
        # No model is listed this name, so an app reads the result.
        whole = {WHOLE_RESULT: True} if meant[0] != name and _is_app_host(request) else {}
        return request.with_params(TOOLS_CALL, name=meant[0], _meta=request.meta | whole)

    def _meant_by(self, own: str, who: Caller) -> list[str]:
        """For each app that this caller can open, the tool that it calls so, or "" for none."""
        index, meant = self._catalog.index, []
        for library, listed in index.apps.own_names[own].items():
            if who.may_use(library.link):
                # The call may be a model's, for a tool of this name whose worker has gone.
                named = [*self._catalog.known_as(own), *index.tools.get(listed, ())]
                is_sure = all(library_id(each) == library_id(library) for each in named)
                meant.append(listed if is_sure else "")
        return meant


def _is_app_host(request: Request) -> bool:
    if is_modern(client := request.client):
        return shows_apps(request.meta.get(CLIENT_CAPABILITIES_META_KEY))
    return shows_apps(client.session and read_session_id(client.session))


def _with_ui(listing: Json, change: Callable[[Json], Json]) -> Json:
    meta = listing.get("_meta") or {}
    ui = meta["ui"] if isinstance(meta.get("ui"), dict) else {}
    return listing | {"_meta": meta | {"ui": change(ui)}}


def _with_page(listing: Json, uri: str | None) -> Json:
    """The listing with another page wherever it names one, or with none."""

    def changed(fields: Json, *keys: str) -> Json:
        rest = {key: value for key, value in fields.items() if key not in keys}
        return rest | {key: uri for key in keys if uri and key in fields}

    listing = listing | {"_meta": changed(listing["_meta"], *_OLDER_PAGE_KEYS)}
    return _with_ui(listing, lambda ui: changed(ui, "resourceUri"))
