"""The admin API, through which operators' commands reach the bus."""

from functools import cache, partial
from typing import Any
from urllib.parse import urlsplit

import msgspec
from mcp import MCPError
from starlette import routing
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from toolbus.model.codec import FormatError
from toolbus.model.errors import BrokerError
from toolbus.stores.payloads import PayloadGoneError
from toolbus_bridge.admin.openapi import describe
from toolbus_bridge.admin.routes import (
    approvals,
    audit,
    calls,
    checks,
    controls,
    dead_letters,
    own_calls,
    pins,
    stats,
    tools,
    versions,
)
from toolbus_bridge.admin.routing import AdminRequest, Needs, Route
from toolbus_bridge.app import Bridge
from toolbus_bridge.model.caller import Caller

# Answers hold arguments, and those for approvers hold them unmasked.
_NO_STORE = {"cache-control": "no-store"}
ROUTES = [
    route
    for part in (
        *(dead_letters, approvals, audit, pins, versions, checks),
        *(calls, own_calls, tools, stats, controls),
    )
    for route in part.ROUTES
]


async def _openapi(_: AdminRequest) -> dict[str, Any]:
    """This description of the admin API."""
    return _description()


@cache
def _description() -> dict[str, Any]:
    return describe(ROUTES)


ROUTES.append(Route("GET", "/admin/openapi.json", _openapi))


def admin_app(bridge: Bridge) -> Starlette:
    """An app for requests whose scope holds their Caller, as "toolbus.caller"."""
    routes = [
        routing.Route(each.path, partial(_serve, bridge, each), methods=[each.method])
        for each in ROUTES
    ]
    expected = (HTTPException, MCPError, BrokerError, FormatError, PayloadGoneError)
    return Starlette(routes=routes, exception_handlers=dict.fromkeys(expected, _refusal))


async def _serve(bridge: Bridge, route: Route, http: HttpRequest) -> Response:
    who: Caller = http.scope["toolbus.caller"]
    if reason := _forbidden(bridge, route, who, http):
        bridge.auditor.turn_away(who.name, f"{route.method} {route.path}", reason)
        raise HTTPException(403, reason)
    asked = AdminRequest(bridge, who, http)
    body = await (route.handler(asked) if route.method == "GET" else _act(route, asked))
    if isinstance(body, Response):
        body.headers.update(_NO_STORE)
        return body
    return _json(body)


async def _act(route: Route, asked: AdminRequest) -> object:
    """Nothing changes before it is on record, so a refusal takes a second record."""
    auditor, about = asked.bridge.auditor, await route.about(asked)
    await auditor.act(asked.who.name, route.action, about)
    try:
        return await route.handler(asked)
    except HTTPException as refusal:
        what = " ".join(map(str, (route.action, *asked.http.path_params.values())))
        auditor.turn_away(asked.who.name, what, refusal.detail)
        raise


def _forbidden(bridge: Bridge, route: Route, who: Caller, http: HttpRequest) -> str | None:
    origin = http.headers.get("origin")
    if origin is not None and urlsplit(origin).netloc != http.headers.get("host"):
        return "A page from another origin may not use the admin API."
    if route.needs is Needs.CALLER or (route.needs is Needs.SCRAPER and who.may_scrape):
        return None
    is_approver = route.needs is Needs.APPROVER and bridge.rules.is_approver(who)
    return None if who.is_operator or is_approver else f"This needs {route.needs.value}."


def _json(body: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(body), status, _NO_STORE, "application/json")


def _refusal(_: HttpRequest, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _json({"error": error.detail}, error.status_code)
    if isinstance(error, MCPError):
        return _json({"error": error.error.message}, 409)
    if isinstance(error, PayloadGoneError):
        return _json({"error": "The broker no longer has this call's arguments."}, 410)
    if isinstance(error, FormatError):
        return _json({"error": f"This bridge cannot read the record: {error}."}, 503)
    return _json({"error": f"The broker did not answer ({error})."}, 503)
