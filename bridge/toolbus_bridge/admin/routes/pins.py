"""`/admin/pins`."""

import asyncio

from msgspec import Struct
from msgspec.structs import asdict
from starlette.exceptions import HTTPException

from toolbus_bridge.access.gate import Gate
from toolbus_bridge.admin.routing import AdminRequest, Route, parameter
from toolbus_bridge.catalog.listing import CatalogEntry
from toolbus_bridge.catalog.pin_store import Pin
from toolbus_bridge.model.results import timestamp
from toolbus_bridge.operations.diffs import diff
from toolbus_bridge.operations.pins import Pins

_MISSING = {404: "This tool has no pin."}
_BAD_CHECKSUM = {
    400: "The checksum is missing or cut short.",
    409: "No worker offers the tool with this checksum.",
}
_UNSEEN = {409: "A change would be pinned unseen."}


class AcceptedListing(Struct):
    """`by` is null for one that was pinned at first sight."""

    version: str
    checksum: str
    at: str
    by: str | None


class OfferedListing(Struct):
    version: str
    provider: str | None
    checksum: str


class ListingDiff(OfferedListing):
    against: str | None
    diff: list[str]


class PinSummary(Struct):
    tool: str
    accepted: list[AcceptedListing]
    changes: list[OfferedListing]


class PinDetail(Struct):
    tool: str
    accepted: list[AcceptedListing]
    changes: list[ListingDiff]


class PinList(Struct):
    pins: list[PinSummary]


class PinAccepted(Struct):
    tool: str
    accepted: OfferedListing


class PinRemoved(Struct):
    tool: str
    is_pinned_anew: bool


@Route("GET", "/admin/pins")
async def list_pins(request: AdminRequest, pins: Pins) -> PinList:
    """The pinned tools, and the changes that wait to be accepted."""
    summaries = [
        PinSummary(name, _accepted(pin), [_offered(each) for each in pins.changes(name)])
        for name, pin in pins.stored.all()
    ]
    return PinList(summaries)


@Route("GET", "/admin/pins/{tool}", errors=_MISSING)
async def show(request: AdminRequest, pins: Pins) -> PinDetail:
    """One tool's pin, and how each change differs from it."""
    name, pin = _find(request, pins)
    changes = []
    for tool in pins.changes(name):
        old, new = pin.nearest(tool.link.version), _offered(tool)
        # Two long listings can take a while, and calls must go on meanwhile.
        lines = await asyncio.to_thread(diff, old.listing if old else None, tool.definition.listing)
        changes.append(ListingDiff(**asdict(new), against=old.version if old else None, diff=lines))
    return PinDetail(name, _accepted(pin), changes)


@Route(
    "POST",
    "/admin/pins/{tool}/accept",
    action="accept pin",
    query={"checksum": parameter("All 64 digits, of the change that was read.", required=True)},
    errors=_MISSING | _BAD_CHECKSUM,
)
async def accept(request: AdminRequest, pins: Pins) -> PinAccepted:
    """Accept a changed definition, so that it is offered again."""
    name, _ = _find(request, pins)
    checksum, advice = request.query_params.get("checksum"), f"`toolbus pins diff {name}`"
    if not checksum:
        raise HTTPException(400, f"Give the checksum that {advice} shows.")
    if len(checksum) != 64:  # The list of pins shows only the start.
        raise HTTPException(400, f"Give all 64 digits of the checksum that {advice} shows.")
    tool = next((each for each in pins.offered(name) if each.link.checksum == checksum), None)
    if tool is None:
        reason = f"No worker offers {name} with this checksum; it may have changed again."
        raise HTTPException(409, f"{reason} Nothing was accepted. Read it again: {advice}.")
    await pins.accept(tool, request.who.name)
    return PinAccepted(name, _offered(tool))


@Route("DELETE", "/admin/pins/{tool}", action="remove pin", errors=_MISSING | _UNSEEN)
async def remove(request: AdminRequest, pins: Pins, gate: Gate) -> PinRemoved:
    """Remove a tool's pin. One whose settings still say `pinned` is pinned anew."""
    (name, _), guards = _find(request, pins), gate.rules.guards
    is_pinned = any(guards.tightened(each.definition).pinned for each in pins.offered(name))
    if is_pinned and pins.changes(name):
        reason = f"The settings of {name} still say pinned, so its change would be pinned unseen."
        raise HTTPException(409, f"{reason} Accept the change, or take `pinned` out first.")
    await pins.remove(name)
    return PinRemoved(name, is_pinned)


def _find(request: AdminRequest, pins: Pins) -> tuple[str, Pin]:
    name = request.path_params["tool"]
    if pin := pins.stored.get(name):
        return name, pin
    raise HTTPException(404, "This tool has no pin.")


def _offered(tool: CatalogEntry) -> OfferedListing:
    return OfferedListing(tool.link.version, tool.link.provider or None, tool.link.checksum)


def _accepted(pin: Pin) -> list[AcceptedListing]:
    return [
        AcceptedListing(each.version, each.checksum, timestamp(each.at), each.by or None)
        for each in pin.accepted
    ]
