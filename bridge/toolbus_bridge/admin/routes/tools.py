"""List and show tools, their versions and workers, and forget a tool."""

from collections import defaultdict

from msgspec import UNSET, Struct, UnsetType
from starlette.exceptions import HTTPException

from toolbus.config import values
from toolbus_bridge.access.gate import Gate
from toolbus_bridge.admin.routing import AdminRequest, Route, parameter
from toolbus_bridge.catalog.listing import CatalogEntry
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.model import retirement
from toolbus_bridge.model.results import timestamp
from toolbus_bridge.observers.retiring_callers import RetiringCallers
from toolbus_bridge.operations.forget import Forgetter, InUseError
from toolbus_bridge.operations.health.tools import ToolDetail, ToolInspector, ToolList

NO_TOOL = {404: "There is no such tool."}
_IN_USE = {409: "A worker serves it, or calls are queued."}
_VERSIONS_QUERY = {
    "tool": parameter("Only this tool."),
    "retiring": parameter("Only what is deprecated, sunset or removed.", bool),
}


class Forgotten(Struct):
    tool: str
    versions: list[str]
    is_pinned: bool
    """Its pin stays, and holds whatever is registered under this name."""


@Route("GET", "/admin/tools")
async def list_tools(request: AdminRequest, tools: ToolInspector) -> ToolList:
    """List every tool with its health, the cause, and what to do."""
    return await tools.all()


@Route("GET", "/admin/tools/{tool}", errors=NO_TOOL)
async def show_tool(
    request: AdminRequest, tools: ToolInspector, catalog: LocalCatalog, gate: Gate
) -> ToolDetail:
    """Show a tool's health, schemas, versions, policy, queue, breaker and self-test."""
    return await tools.one(versions_of(request, catalog), gate.rules.guards)


async def _about(request: AdminRequest) -> dict[str, object]:
    return {"tool": request.path_params["tool"]}


@Route("DELETE", "/admin/tools/{tool}", action="forget", about=_about, errors=NO_TOOL | _IN_USE)
async def forget(request: AdminRequest, forgetter: Forgetter, catalog: LocalCatalog) -> Forgotten:
    """Forget a tool that has no worker and no queued call.

    Its definitions, queues, controls, breakers, reports and consents go. Its pin stays.
    """
    name = request.path_params["tool"]
    versions = sorted({each.version for each in versions_of(request, catalog)})
    try:
        await forgetter.forget(name)
    except InUseError as error:
        raise HTTPException(409, str(error)) from None
    is_pinned = catalog.pins.get(name) is not None
    return Forgotten(name, list(map(str, versions)), is_pinned)


def versions_of(request: AdminRequest, catalog: LocalCatalog) -> list[CatalogEntry]:
    """Those of the tool that the path names. Raises a 404 if there are none."""
    name = request.path_params["tool"]
    if versions := catalog.known_as(name):
        return versions
    hint = values.suggestion(name[:128], {each.link.tool for each in catalog.known})
    advice = hint or "See which there are: `toolbus tools`."
    raise HTTPException(404, f"There is no such tool. {advice}")


class CallerUse(Struct):
    caller: str
    calls: int
    last: str


class VersionUse(Struct, kw_only=True):
    tool: str
    version: str
    workers: int
    stage: retirement.Stage
    sunset: str | UnsetType = UNSET
    replacement: str | UnsetType = UNSET
    callers: list[CallerUse]


class VersionList(Struct):
    versions: list[VersionUse]


@Route("GET", "/admin/versions", query=_VERSIONS_QUERY)
async def list_versions(
    request: AdminRequest, catalog: LocalCatalog, retiring_callers: RetiringCallers
) -> VersionList:
    """The versions that are listed or being retired, and who still calls the latter."""
    wanted = request.query_params.get("tool")
    callers = defaultdict(list)
    for each in await retiring_callers.all():
        seen = CallerUse(each.caller, each.calls, timestamp(each.last))
        callers[each.tool, each.version].append(seen)
    listed = {tool for versions in catalog.index.tools.values() for tool in versions}
    shown = [
        tool
        for tool in catalog.known
        if wanted in (None, tool.link.tool)
        and (tool.link.policy.is_retiring or (tool in listed and not request.flag("retiring")))
    ]
    versions = [
        VersionUse(
            tool=tool.link.tool,
            version=tool.link.version,
            workers=len(catalog.workers_of(tool)),
            **retirement.facts(tool.link.policy),
            callers=callers[tool.link.tool, tool.link.version],
        )
        for tool in sorted(shown, key=lambda each: (each.link.tool, each.version))
    ]
    return VersionList(versions)
