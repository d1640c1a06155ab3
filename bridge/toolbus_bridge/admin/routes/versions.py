"""`/admin/versions`."""

from collections import defaultdict

from msgspec import UNSET, Struct, UnsetType

from toolbus_bridge.admin.routing import AdminRequest, Route, parameter
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.model import retirement
from toolbus_bridge.model.results import timestamp
from toolbus_bridge.observers.retiring_callers import RetiringCallers

_QUERY = {
    "tool": parameter("Only this tool."),
    "retiring": parameter("Only what is deprecated, sunset or removed.", bool),
}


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


@Route("GET", "/admin/versions", query=_QUERY)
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
