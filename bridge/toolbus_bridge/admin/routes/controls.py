"""Pause and resume a tool, change a limit live, reset a breaker, drain a worker."""

import time
from collections.abc import Callable
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace
from starlette.exceptions import HTTPException

from toolbus.model import policy
from toolbus.model.errors import SetupError
from toolbus.model.subjects import TOOL_NAME, limit_scope, tool_scope
from toolbus.stores.controls import NO_CONTROL, Control, Order
from toolbus.text import values
from toolbus_bridge.admin.routes.tools import NO_TOOL, versions_of
from toolbus_bridge.admin.routing import AdminRequest, Route, parameter
from toolbus_bridge.mcp.results import timestamp
from toolbus_bridge.operations.provenance import limit_name, ordered_value

_LIMITS = ("rate", "burst", "concurrency")
_MAX_REASON = 200
_SLOWEST = 30 * 24 * 3600.0
_Count = Annotated[int, msgspec.Meta(ge=1, le=10**6)]


class NewPace(msgspec.Struct, forbid_unknown_fields=True):
    """At least one key. One that is left out stays as it is."""

    rate: Annotated[str, msgspec.Meta(examples=["20/s", "600/min"])] | msgspec.UnsetType = (
        msgspec.UNSET
    )
    burst: _Count | msgspec.UnsetType = msgspec.UNSET


class NewLimits(NewPace):
    """At least one key. One that is left out stays as it is."""

    concurrency: _Count | msgspec.UnsetType = msgspec.UNSET


class Pause(msgspec.Struct):
    by: str
    at: str
    reason: str


class LiveLimit(msgspec.Struct):
    value: str | int
    by: str
    at: str


class InForce(msgspec.Struct):
    """What operators have ordered for a tool, or else for a named limit."""

    tool: str | None
    limit: str | None
    paused: Pause | None
    limits: dict[str, LiveLimit]
    unconfirmed: list[str]
    """Workers that have not yet said that they obey it. Bridges keep telling them."""


class AllInForce(msgspec.Struct):
    controls: list[InForce]


class BreakerReset(msgspec.Struct):
    tool: str
    was_open: bool


class Draining(msgspec.Struct):
    worker: str
    confirmed: bool
    """If not, the worker may be frozen or cut off. Ask again while it is listed."""


async def list_controls(asked: AdminRequest) -> AllInForce:
    """The pauses and live limits that are in force."""
    behind = asked.bridge.controlling.unconfirmed()
    scopes = sorted(asked.bridge.bus.controls.active)
    return AllInForce([_shown(asked, each, sorted(behind.get(each, ()))) for each in scopes])


async def pause(asked: AdminRequest) -> InForce:
    """Pause every version of a tool.

    Attempts that run finish. Calls stay queued up to `max_wait`, or go to a fallback.
    """
    scope, reason = _tool_scope(asked), asked.http.query_params.get("reason", "")
    if len(reason) > _MAX_REASON:
        raise HTTPException(400, f"reason may have {_MAX_REASON} characters at most.")
    order = Order(asked.who.name, time.time(), text=reason)
    return await _change(
        asked, scope, lambda was: was if was.pause and not reason else replace(was, pause=order)
    )


async def resume(asked: AdminRequest) -> InForce:
    """End the pause of a tool."""
    return await _change(asked, _tool_scope(asked), lambda was: replace(was, pause=None))


async def set_limits(asked: AdminRequest) -> InForce:
    """Change the rate, burst or concurrency of every version of a tool, until it is taken back."""
    scope, orders = _tool_scope(asked), await _orders(asked, NewLimits)
    versions = asked.bridge.directory.known_as(asked.http.path_params["tool"])
    has_rate = any(rate.scope == scope for t in versions for rate in t.link.policy.rates)

    def change(was: Control) -> Control:
        control = replace(was, **orders)
        if "burst" in orders and not (control.rate or has_rate):
            raise HTTPException(400, "burst needs a rate, and this tool has none of its own.")
        return control

    return await _change(asked, scope, change)


async def restore_limits(asked: AdminRequest) -> InForce:
    """Take back the changes to a tool's limits."""
    return await _change(asked, _tool_scope(asked), _without_limits)


async def set_quota(asked: AdminRequest) -> InForce:
    """Change the rate or burst of a named limit, until it is taken back."""
    scope, orders = _limit_scope(asked), await _orders(asked, NewPace)
    return await _change(asked, scope, lambda was: replace(was, **orders))


async def restore_quota(asked: AdminRequest) -> InForce:
    """Take back the changes to a named limit."""
    return await _change(asked, _limit_scope(asked), _without_limits)


async def reset_breaker(asked: AdminRequest) -> BreakerReset:
    """Close the breakers of a tool, and forget the failures that they have counted."""
    _tool_scope(asked)
    name = asked.http.path_params["tool"]
    return BreakerReset(name, await asked.bridge.bus.breakers.reset(name))


async def drain(asked: AdminRequest) -> Draining:
    """Have a worker take no new calls, finish those in hand, and exit with status 0."""
    named = asked.http.path_params["id"]
    for worker in asked.bridge.directory.workers:
        if worker.process == named:
            return Draining(named, await asked.bridge.controlling.drain(worker))
    raise HTTPException(404, "No such worker is running. See `toolbus status --all`.")


def _tool_scope(asked: AdminRequest) -> str:
    """A tool that has no worker now can be paused too, ahead of its return."""
    name = asked.http.path_params["tool"]
    if not (TOOL_NAME.fullmatch(name) and asked.bridge.bus.controls.of(name).is_active):
        versions_of(asked)
    return tool_scope(name)


def _limit_scope(asked: AdminRequest) -> str:
    name, bridge = asked.http.path_params["name"], asked.bridge
    used = (rate.scope for tool in bridge.directory.known for rate in tool.link.policy.rates)
    scopes = {*used, *bridge.bus.controls.active}
    names = {limit_name(each) for each in scopes if each.startswith("limit.")}
    if name not in names:
        raise HTTPException(404, f"No tool has this limit. {values.nearest(name[:128], names)}")
    return limit_scope(name)


def _rate(value: object) -> float:
    interval = values.interval(value)
    if not (1e-6 <= interval <= _SLOWEST and len(str(value)) <= 32):
        raise ValueError('from "1/30d" to "1000000/s"')
    return interval


async def _orders(asked: AdminRequest, body: type[NewPace]) -> dict[str, Any]:
    """Read as toolbus.toml is, and with the same messages."""
    readers = {key: policy.KEYS[key] for key in body.__struct_fields__} | {"rate": _rate}
    given = await asked.json()
    try:
        read = values.read_table(given, readers, "The body")
    except SetupError as error:
        raise HTTPException(400, str(error).removeprefix("The body: ")) from None
    if not read:
        raise HTTPException(400, f"Give at least one of: {', '.join(readers)}.")
    return {
        key: Order(asked.who.name, time.time(), value, given[key] if key == "rate" else "")
        for key, value in read.items()
    }


def _without_limits(control: Control) -> Control:
    return replace(control, **dict.fromkeys(_LIMITS))


async def _change(asked: AdminRequest, scope: str, change: Callable[[Control], Control]) -> InForce:
    return _shown(asked, scope, await asked.bridge.controlling.change(scope, change))


def _shown(asked: AdminRequest, scope: str, unconfirmed: list[str]) -> InForce:
    control = asked.bridge.bus.controls.active.get(scope, NO_CONTROL)
    kind, _, path = scope.partition(".")
    name, order = path.replace(".", "").removesuffix("/").replace("=", "."), control.pause
    limits = {
        key: LiveLimit(ordered_value(each), each.by, timestamp(each.at))
        for key in _LIMITS
        if (each := getattr(control, key))
    }
    paused = Pause(order.by, timestamp(order.at), order.text) if order else None
    tool, limit = (name, None) if kind == "tool" else (None, name)
    return InForce(tool, limit, paused, limits, unconfirmed)


async def _about(asked: AdminRequest) -> dict[str, object]:
    http = asked.http
    kind = http.url.path.split("/")[2].removesuffix("s")
    about: dict[str, object] = {kind: next(iter(http.path_params.values()))}
    if reason := http.query_params.get("reason"):
        about["reason"] = reason
    return about | ({"limits": await asked.json()} if http.method == "PUT" else {})


_TOOL, _LIMIT = "/admin/tools/{tool}", "/admin/limits/{name}"
_NO_LIMIT = {404: "No tool has this limit."}
_BAD_BODY = {400: "The body has an unknown key, a bad value, or no key at all."}
_REASON = parameter("Why, for other operators. Callers never see it.", max_length=_MAX_REASON)


def _action(method: str, path: str, handler: Any, action: str, **more: Any) -> Route:
    return Route(method, path, handler, action=action, about=_about, **more)


ROUTES = [
    Route("GET", "/admin/controls", list_controls),
    _action(
        *("POST", f"{_TOOL}/pause", pause, "pause"),
        query={"reason": _REASON},
        errors={400: "The reason is too long."} | NO_TOOL,
    ),
    _action("POST", f"{_TOOL}/resume", resume, "resume", errors=NO_TOOL),
    _action(
        *("PUT", f"{_TOOL}/limits", set_limits, "set limits"),
        body=NewLimits,
        errors=_BAD_BODY | NO_TOOL,
    ),
    _action("DELETE", f"{_TOOL}/limits", restore_limits, "restore limits", errors=NO_TOOL),
    _action("PUT", _LIMIT, set_quota, "set limits", body=NewPace, errors=_BAD_BODY | _NO_LIMIT),
    _action("DELETE", _LIMIT, restore_quota, "restore limits", errors=_NO_LIMIT),
    _action("POST", f"{_TOOL}/reset-breaker", reset_breaker, "reset breaker", errors=NO_TOOL),
    _action(
        *("POST", "/admin/workers/{id}/drain", drain, "drain"),
        errors={404: "No such worker is running."},
    ),
]
