"""How a route of the admin API is declared: with its rule, and audited if it changes anything."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Annotated, Any

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request as HttpRequest

from toolbus.model.id_tails import tail_in
from toolbus_bridge.app import Bridge
from toolbus_bridge.model.caller import Caller

MAX_BODY = 1024
_Scalar = str | int | float | bool | None


class Needs(Enum):
    OPERATOR = "an operator's role"
    APPROVER = "a role that may approve calls"
    SCRAPER = "a role that may read metrics"
    CALLER = "only a caller's credentials"


@dataclass(frozen=True)
class AdminRequest:
    """One request to the admin API, from a caller that has passed the route's rule."""

    bridge: Bridge
    who: Caller
    http: HttpRequest

    def count(self, name: str, default: int, most: int) -> int:
        given = self.http.query_params.get(name, str(default))
        if not (given.isdecimal() and len(given) < 10 and 0 < int(given) <= most):
            raise HTTPException(400, f"{name} must be a whole number from 1 to {most}.")
        return int(given)

    def flag(self, name: str) -> bool:
        return self.http.query_params.get(name) == "true"

    async def call_id(self, candidates: Callable[[str], Awaitable[set[str]]]) -> str:
        """The id in the path. A GET also takes its tail; a change is audited, so it does not."""
        given: str = self.http.path_params["id"]
        if self.http.method != "GET" or not (tail := tail_in(given)):
            return given
        found = sorted(each for each in await candidates(tail) if each.endswith(tail))
        if len(found) > 1:
            raise HTTPException(409, f"Several ids end in {tail}: {', '.join(found)}.")
        return found[0] if found else given

    async def json(self) -> Any:
        """The request's body, which has to be small."""
        scope, body = self.http.scope, b""
        if "toolbus.body" not in scope:
            async for chunk in self.http.stream():
                if len(body := body + chunk) > MAX_BODY:
                    raise HTTPException(400, f"The body may have {MAX_BODY} bytes at most.")
            try:
                scope["toolbus.body"] = msgspec.json.decode(body, type=dict[str, _Scalar])
            except (ValueError, RecursionError):
                raise HTTPException(400, "The body must be a flat JSON object.") from None
        return scope["toolbus.body"]


Handler = Callable[[AdminRequest], Awaitable[object]]
"""Gives the body as a JSON value, or a whole Response. Its docstring describes the route."""


def parameter(text: str, kind: Any = str, required: bool = False, **bounds: Any) -> Any:
    """Describes a query parameter. `bounds` are those of msgspec.Meta, such as `le`."""
    extra = {"x-required": True} if required else None
    return Annotated[kind, msgspec.Meta(description=text, extra_json_schema=extra, **bounds)]


LIMIT = parameter("How many at most; 100 by default.", int, ge=1, le=1000)
SHARED_TAIL = {409: "Several ids end in these digits."}


async def _parameters(asked: AdminRequest) -> dict[str, object]:
    return {**asked.http.query_params, **asked.http.path_params}


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    handler: Handler
    needs: Needs = Needs.OPERATOR
    action: str = ""
    """Its name in the audit log. Every route but a GET has one."""
    about: Callable[[AdminRequest], Awaitable[dict[str, object]]] = _parameters
    """What that record says was acted on."""
    answer: Any = None
    """The type of a 200 answer, if it is not what the handler is declared to return."""
    body: Any = None
    """The type of the JSON that it takes."""
    query: Mapping[str, Any] = field(default_factory=dict)
    """Each `parameter`, by name."""
    errors: Mapping[int, str] = field(default_factory=dict)
    """When it answers with each status, beside the 401, 403 and 503 that any route can give."""
