"""What HTTP and stdio share: the parts of the MCP server, and which of them serves each method."""

from collections.abc import Awaitable, Callable, Collection
from typing import Any

from mcp import MCPError
from mcp_types import INVALID_PARAMS, INVALID_REQUEST

from toolbus.bus import Bus
from toolbus.model.envelopes import TOOLS_CALL
from toolbus_bridge.access.approving import Approving
from toolbus_bridge.calls.fitting.reader import Reader
from toolbus_bridge.calls.path import CallPath
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.catalog.own_lists import OwnLists
from toolbus_bridge.catalog.reports import CheckReports
from toolbus_bridge.mcp.apps import Apps
from toolbus_bridge.mcp.cancellations import Cancellations
from toolbus_bridge.mcp.first_lists import FirstLists
from toolbus_bridge.mcp.forwarder import Forwarder
from toolbus_bridge.mcp.libraries import Libraries
from toolbus_bridge.mcp.own_tools import OwnTools
from toolbus_bridge.mcp.result_reader import ResultReader
from toolbus_bridge.mcp.revisions import listing_for
from toolbus_bridge.mcp.search_listings import LISTINGS, SEARCH
from toolbus_bridge.mcp.search_mode import SearchMode
from toolbus_bridge.mcp.sessions import Session, Sessions
from toolbus_bridge.mcp.subscribers import Subscribers
from toolbus_bridge.mcp.tasks import Tasks, without_task_support
from toolbus_bridge.model.caller import ASK_FOR_A_ROLE, Caller
from toolbus_bridge.model.events import Events
from toolbus_bridge.model.request import Request

PAGE_SIZE = 2000


class Front:
    """Builds the parts, so it alone in this folder is given the whole bus."""

    def __init__(
        self,
        bus: Bus,
        path: CallPath,
        catalog: LocalCatalog,
        own_lists: OwnLists,
        reports: CheckReports,
        approving: Approving,
        events: Events,
        search_by_default: bool,
    ) -> None:
        self.events, self.background, self.alarms = events, bus.background, bus.alarms
        self.rooms = path.rooms
        self._path = path
        self._catalog = catalog
        self._reports = reports
        self._apps = Apps(catalog)
        self.sessions = sessions = Sessions(bus.clients, bus.signals)
        self.tasks = Tasks(
            bus.process,
            bus.keys,
            path.followers,
            path.pick_up,
            path.questions,
            path.held,
            events,
            path.sign_in_waits.links,
        )
        self._own_lists = own_lists
        self.forwarder = Forwarder(path, sessions, self.tasks, approving)
        self._first_lists = first_lists = FirstLists(catalog, own_lists, path, bus.background)
        pages = Reader(catalog, bus.kept_results, path.hooks)
        self._reader = reader = ResultReader(catalog, pages, events)
        own_tools = OwnTools(catalog, own_lists, first_lists, self.forwarder, reader)
        self._own_tools = own_tools
        self.libraries = Libraries(catalog, own_lists, self.forwarder, path.links)
        self._search_mode = SearchMode(catalog, first_lists, own_tools, reports, search_by_default)
        self.subscribers = Subscribers(
            bus.signals, bus.asks, bus.background, catalog, self.libraries, sessions
        )
        self.cancellations = Cancellations(
            bus.process, bus.signals, bus.background, path.waiters.take_back
        )

    def end_streams(self) -> None:
        self.subscribers.dismiss()
        self._path.end_waits()

    def serve(self, request: Request) -> Awaitable[dict[str, Any]]:
        """A whole result if it came over the bus, else the fields that are ours to give."""
        who, name = request.client.who, request.given.get("name", "")
        if request.method == TOOLS_CALL and not self._search_mode.serves(who, name):
            return self._own_tools.call(self._apps.addressed(request))
        return self._serve_other(request)

    async def _serve_other(self, request: Request) -> dict[str, Any]:
        client, who = request.client, request.client.who
        match request.method:
            case "tools/list" | "tools/call" if not who.roles:
                # An empty list, or an empty search, would look like a bus without workers.
                raise MCPError(INVALID_REQUEST, f"You {who.no_role}: {ASK_FOR_A_ROLE}.")
            case "tools/call":
                with self.events.listing(request.given["name"] == SEARCH):
                    return await self._search_mode.serve(request)
            case "tools/list" if self._search_mode.shortens(request):
                listings = LISTINGS | self._reader.listings_for(who)
                return _page(request, "tools", listings, listings.__getitem__)
            case "tools/list":
                view = await self._first_lists.view(who)
                tools = self._apps.tools_for(request, view)
                ours = self._reader.listings_for(who)

                def listing(name: str) -> dict[str, Any]:
                    if name in ours:
                        return ours[name]
                    own = without_task_support(self._reports.listing(view.own(tools[name])))
                    own = listing_for(client, tools[name], own)
                    return self._apps.listing(name, tools[name], own)

                return _page(request, "tools", [*tools, *ours], listing)
            case "prompts/list":
                listings = await self.libraries.prompts(who)
                return _page(request, "prompts", listings, listings.__getitem__)
            case "prompts/get":
                return await self.libraries.get_prompt(request)
            case "resources/list":
                return await self.libraries.list_resources(request)
            case "resources/templates/list":
                listings = await self.libraries.templates(who)
                return _page(request, "resourceTemplates", listings, listings.__getitem__)
            case "resources/read":
                return await self.libraries.read(request)
            case "completion/complete":
                return await self.libraries.complete(request) or {}
            case "resources/subscribe":
                await self.libraries.subscribe(request, request.given["uri"])
        await self.sessions.change(client, lambda session: _apply(request, session))
        return {}

    def header_schema(self, who: Caller, name: str) -> dict[str, Any] | None:
        """The schema that a call's `Mcp-Param` headers follow: the one its caller was listed."""
        tool = self._catalog.index.tool(name, who.ranges_for(name))
        if tool and tool.is_personal:
            tool = self._own_lists.as_last_listed(tool, who.name)
        if tool and tool.has_header_arguments and not self._search_mode.serves(who, name):
            return tool.input_schema
        return None


def _apply(request: Request, session: Session) -> None:
    if request.method == "logging/setLevel":
        session.log_level = request.given["level"]
    else:
        uri = request.given["uri"]
        others = [each for each in session.uris if each != uri]
        session.uris = [*others, uri] if request.method == "resources/subscribe" else others


def _page(
    request: Request, key: str, names: Collection[str], listing: Callable[[str], object]
) -> dict[str, Any]:
    """A cursor holds the last name, so it works on any bridge and when the list has changed."""
    cursor = request.given.get("cursor") or "after:"
    if not cursor.startswith("after:"):
        raise MCPError(INVALID_PARAMS, "Invalid cursor")
    rest = sorted(name for name in names if f"after:{name}" > cursor)
    more = {"nextCursor": f"after:{rest[PAGE_SIZE - 1]}"} if len(rest) > PAGE_SIZE else {}
    return {key: [listing(name) for name in rest[:PAGE_SIZE]], **more}
