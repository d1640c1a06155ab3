"""List and show tools and workers, and forget a tool."""

import msgspec
from starlette.exceptions import HTTPException

from toolbus.text import values
from toolbus_bridge.admin.routing import AdminRequest, Route
from toolbus_bridge.catalog.listing import Listed
from toolbus_bridge.operations.diagnosis.views import ToolDetail, ToolList, WorkerList
from toolbus_bridge.operations.forget import InUseError


class Forgotten(msgspec.Struct):
    tool: str
    versions: list[str]
    is_pinned: bool
    """Its pin stays, and holds whatever is registered under this name."""


async def list_tools(asked: AdminRequest) -> ToolList:
    """List every tool with its health, the cause, and what to do."""
    return await asked.bridge.tools.all()


async def show_tool(asked: AdminRequest) -> ToolDetail:
    """Show a tool's health, schemas, versions, policy, queue, breaker and self-test."""
    return await asked.bridge.tools.one(versions_of(asked), asked.bridge.rules.guards)


async def forget(asked: AdminRequest) -> Forgotten:
    """Forget a tool that has no worker and no queued call.

    Its definitions, queues, controls, breakers, reports and consents go. Its pin stays.
    """
    name, bridge = asked.http.path_params["tool"], asked.bridge
    versions = sorted({each.version for each in versions_of(asked)})
    try:
        await bridge.forgetting.forget(name)
    except InUseError as error:
        raise HTTPException(409, str(error)) from None
    is_pinned = bridge.directory.pins.get(name) is not None
    return Forgotten(name, list(map(str, versions)), is_pinned)


async def list_workers(asked: AdminRequest) -> WorkerList:
    """List the workers, with their tools and problems."""
    return asked.bridge.tools.workers()


def versions_of(asked: AdminRequest) -> list[Listed]:
    """Those of the tool that the path names. Raises a 404 if there are none."""
    name, directory = asked.http.path_params["tool"], asked.bridge.directory
    if versions := directory.known_as(name):
        return versions
    hint = values.suggestion(name[:128], {each.link.tool for each in directory.known})
    advice = hint or "See `toolbus tools`."
    raise HTTPException(404, f"There is no such tool. {advice}")


async def _about(asked: AdminRequest) -> dict[str, object]:
    return {"tool": asked.http.path_params["tool"]}


NO_TOOL = {404: "There is no such tool."}
ROUTES = [
    Route("GET", "/admin/tools", list_tools),
    Route("GET", "/admin/tools/{tool}", show_tool, errors=NO_TOOL),
    Route(
        "DELETE",
        "/admin/tools/{tool}",
        forget,
        action="forget",
        about=_about,
        errors=NO_TOOL | {409: "A worker serves it, or calls are queued."},
    ),
    Route("GET", "/admin/workers", list_workers),
]
