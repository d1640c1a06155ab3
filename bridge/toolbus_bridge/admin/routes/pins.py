"""`/admin/pins`."""

import asyncio

from starlette.exceptions import HTTPException

from toolbus_bridge.admin import answers
from toolbus_bridge.admin.routing import AdminRequest, Route, parameter
from toolbus_bridge.catalog.listing import Listed
from toolbus_bridge.catalog.pin_store import Pin
from toolbus_bridge.mcp import results
from toolbus_bridge.operations.diffs import diff


async def list_pins(asked: AdminRequest) -> object:
    """The pinned tools, and the changes that wait to be accepted."""
    board = asked.bridge.directory.pins
    return {
        "pins": [
            _summary(name, pin) | {"changes": list(map(_about, asked.bridge.pins.changes(name)))}
            for name in board.tools
            if (pin := board.get(name))
        ]
    }


async def show(asked: AdminRequest) -> object:
    """One tool's pin, and how each change differs from it."""
    name, pin = _find(asked)
    changes = []
    for tool in asked.bridge.pins.changes(name):
        old = pin.nearest(tool.link.version)
        # Two long listings can take a while, and calls must go on meanwhile.
        lines = await asyncio.to_thread(diff, old.listing if old else None, tool.definition.listing)
        changes.append(_about(tool) | {"against": old and old.version, "diff": lines})
    return _summary(name, pin) | {"changes": changes}


async def accept(asked: AdminRequest) -> object:
    """Accept a changed definition, so that it is offered again."""
    (name, _), pins = _find(asked), asked.bridge.pins
    checksum, advice = asked.http.query_params.get("checksum"), f"`toolbus pins diff {name}`"
    if not checksum:
        raise HTTPException(400, f"Give the checksum that {advice} shows.")
    if len(checksum) != 64:  # `toolbus pins list` shows only the start.
        raise HTTPException(400, f"Give all 64 digits of the checksum that {advice} shows.")
    tool = next((each for each in pins.offered(name) if each.link.checksum == checksum), None)
    if tool is None:
        reason = f"No worker offers {name} with this checksum; it may have changed again."
        raise HTTPException(409, f"{reason} Nothing was accepted. See {advice}.")
    await pins.accept(tool, asked.who.name)
    return {"tool": name, "accepted": _about(tool)}


async def remove(asked: AdminRequest) -> object:
    """Remove a tool's pin. One whose settings still say `pinned` is pinned anew."""
    (name, _), pins, guards = _find(asked), asked.bridge.pins, asked.bridge.rules.guards
    is_pinned = any(guards.tightened(each.definition).pinned for each in pins.offered(name))
    if is_pinned and pins.changes(name):
        reason = f"The settings of {name} still say pinned, so its change would be pinned unseen."
        raise HTTPException(409, f"{reason} Accept the change, or take `pinned` out first.")
    await pins.remove(name)
    return {"tool": name, "is_pinned_anew": is_pinned}


def _find(asked: AdminRequest) -> tuple[str, Pin]:
    name = asked.http.path_params["tool"]
    if pin := asked.bridge.directory.pins.get(name):
        return name, pin
    raise HTTPException(404, "This tool has no pin. See `toolbus pins list`.")


def _about(tool: Listed) -> dict[str, object]:
    link = tool.link
    return {"version": link.version, "provider": link.provider or None, "checksum": link.checksum}


def _summary(name: str, pin: Pin) -> dict[str, object]:
    accepted = [
        {
            "version": each.version,
            "checksum": each.checksum,
            "at": results.timestamp(each.at),
            "by": each.by or None,
        }
        for each in pin.accepted
    ]
    return {"tool": name, "accepted": accepted}


_MISSING = {404: "This tool has no pin."}
ROUTES = [
    Route("GET", "/admin/pins", list_pins, answer=answers.Pins),
    Route("GET", "/admin/pins/{tool}", show, answer=answers.PinWithDiffs, errors=_MISSING),
    Route(
        "POST",
        "/admin/pins/{tool}/accept",
        accept,
        action="accept pin",
        answer=answers.PinAccepted,
        query={"checksum": parameter("All 64 digits, of the change that was read.", required=True)},
        errors=_MISSING
        | {
            400: "The checksum is missing or cut short.",
            409: "No worker offers the tool with this checksum.",
        },
    ),
    Route(
        "DELETE",
        "/admin/pins/{tool}",
        remove,
        action="remove pin",
        answer=answers.PinRemoved,
        errors=_MISSING | {409: "A change would be pinned unseen."},
    ),
]
