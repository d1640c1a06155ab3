"""`/admin/versions`."""

from collections import defaultdict

from toolbus_bridge.admin import answers
from toolbus_bridge.admin.routing import AdminRequest, Route, parameter
from toolbus_bridge.mcp import results
from toolbus_bridge.model import retirement


async def list_versions(asked: AdminRequest) -> object:
    """The versions that are listed or being retired, and who still calls the latter."""
    directory, wanted = asked.bridge.directory, asked.http.query_params.get("tool")
    callers = defaultdict(list)
    for each in await asked.bridge.dispatcher.retiring_callers.all():
        seen = {"caller": each.caller, "calls": each.calls, "last": results.timestamp(each.last)}
        callers[each.tool, each.version].append(seen)
    listed = {tool for versions in directory.index.tools.values() for tool in versions}
    shown = [
        tool
        for tool in directory.known
        if wanted in (None, tool.link.tool)
        and (tool.link.policy.is_retiring or (tool in listed and not asked.flag("retiring")))
    ]
    versions = [
        {
            "tool": tool.link.tool,
            "version": tool.link.version,
            "workers": len(directory.workers_of(tool)),
            **retirement.facts(tool.link.policy),
            "callers": callers[tool.link.tool, tool.link.version],
        }
        for tool in sorted(shown, key=lambda each: (each.link.tool, each.version))
    ]
    return {"versions": versions}


_QUERY = {
    "tool": parameter("Only this tool."),
    "retiring": parameter("Only what is deprecated, sunset or removed.", bool),
}
ROUTES = [Route("GET", "/admin/versions", list_versions, answer=answers.Versions, query=_QUERY)]
