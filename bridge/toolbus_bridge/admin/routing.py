"""How a route of the admin API is declared, and what its handler is given."""

import math
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import Enum
from functools import cached_property
from typing import Annotated, Any, TypeVar

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request as HttpRequest

from toolbus.config import values
from toolbus.model.call_ids import tail_in
from toolbus.text.keywords import Keywords
from toolbus_bridge.model.action_result import ActionResult
from toolbus_bridge.model.caller import Caller

MAX_BODY = 1024
_MAX_TEXT = 256
_Scalar = str | int | float | bool | None


class Needs(Enum):
    OPERATOR = "an operator's role"
    APPROVER = "a role that may approve calls"
    SCRAPER = "a role that may read metrics"
    CALLER = "only a caller's credentials"


class AdminRequest(HttpRequest):
    """One request to the admin API. Its methods raise HTTPException for what is malformed."""

    @cached_property
    def result(self) -> ActionResult:
        """The handler of an action can add to what the audit log will say of it."""
        return ActionResult()

    @property
    def who(self) -> Caller:
        caller: Caller = self.scope["toolbus.caller"]
        return caller

    def count(self, name: str, default: int, most: int) -> int:
        given = self.query_params.get(name, str(default))
        if not (given.isdecimal() and len(given) < 10 and 0 < int(given) <= most):
            raise HTTPException(400, f"{name} must be a whole number from 1 to {most}.")
        return int(given)

    def flag(self, name: str) -> bool:
        return self.query_params.get(name) == "true"

    def choice(self, name: str, choices: Collection[str]) -> str:
        if (given := self.query_params.get(name, "")) and given not in choices:
            hint = values.nearest(given, choices)
            raise HTTPException(400, f"There is no {name} {given!r}. {hint}")
        return given

    def moment(self, name: str, default: float) -> float:
        """A time or an age, in Unix seconds."""
        if not (given := self.query_params.get(name, "")[:_MAX_TEXT]):
            return default
        try:
            moment = datetime.fromisoformat(given)
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        except ValueError:
            # A bare number could be an age or a Unix time.
            seconds = time.time() - values.seconds(given) if given[-1].isalpha() else math.nan
        if not 0 <= seconds < 1e11:
            examples = 'a time such as "2026-03-01T12:00:00Z", or an age such as "15m"'
            raise HTTPException(400, f"{name} must be {examples}, not {given!r}.")
        return seconds

    @property
    def keywords(self) -> Keywords:
        """Those of the parameter `find`."""
        if len(typed := self.query_params.get("find", "")) > _MAX_TEXT:
            raise HTTPException(400, f"find may have {_MAX_TEXT} characters at most.")
        return Keywords.of(typed)

    def filters(self, known: Collection[str]) -> dict[str, str]:
        """The query, if all of it is known. A misspelt filter would otherwise match everything."""
        for name, value in self.query_params.items():
            if name not in known:
                hint = values.nearest(name[:64], known)
                raise HTTPException(400, f"There is no parameter {name[:64]!r}. {hint}")
            if len(value) > _MAX_TEXT:
                raise HTTPException(400, f"{name} may have {_MAX_TEXT} characters at most.")
        return dict(self.query_params)

    async def call_id(self, candidates: Callable[[str], Awaitable[set[str]]]) -> str:
        """The id in the path. A GET also takes its tail; a change is audited, so it does not."""
        given: str = self.path_params["id"]
        if self.method != "GET" or not (tail := tail_in(given)):
            return given
        found = sorted(each for each in await candidates(tail) if each.endswith(tail))
        if len(found) > 1:
            raise HTTPException(409, f"Several ids end in {tail}: {', '.join(found)}.")
        return found[0] if found else given

    async def flat_json(self, most: int = MAX_BODY) -> Any:
        """The request's body, which has to be small."""
        scope, body = self.scope, b""
        if "toolbus.body" not in scope:
            async for chunk in self.stream():
                if len(body := body + chunk) > most:
                    raise HTTPException(400, f"The body may have {most} bytes at most.")
            try:
                scope["toolbus.body"] = msgspec.json.decode(body, type=dict[str, _Scalar])
            except (ValueError, RecursionError):
                raise HTTPException(400, "The body must be a flat JSON object.") from None
        return scope["toolbus.body"]


Handler = Callable[..., Awaitable[Any]]
"""Takes an AdminRequest, and then whichever parts of the bridge it names by their types."""
H = TypeVar("H", bound=Handler)


def parameter(text: str, kind: Any = str, required: bool = False, **bounds: Any) -> Any:
    """Describes a query parameter. `bounds` are those of msgspec.Meta, such as `le`."""
    extra = {"x-required": True} if required else None
    return Annotated[kind, msgspec.Meta(description=text, extra_json_schema=extra, **bounds)]


LIMIT = parameter("How many at most; 100 by default.", int, ge=1, le=1000)
FIND = parameter("Words that must all be part of a row, in upper or lower case.")
BAD_LIMIT = {400: "The limit is out of range."}
ARGUMENTS_GONE = {410: "The broker no longer has its arguments."}
SHARED_TAIL = {409: "Several ids end in these digits."}


async def _parameters(request: AdminRequest) -> dict[str, object]:
    return {**request.query_params, **request.path_params}


@dataclass
class Route:
    """As a decorator, it adds a handler to the API.

    The handler returns a struct, or a whole Response. Its docstring describes the route.
    """

    method: str
    path: str
    needs: Needs = Needs.OPERATOR
    action: str = ""
    """Its name in the audit log. Every route but a GET has one."""
    about: Handler = _parameters
    """Gives what that record says was acted on, as a dict."""
    answer: Any = None
    """The type of a 200 answer, if it is not what the handler is declared to return."""
    body: Any = None
    """The type of the JSON that it takes."""
    query: Mapping[str, Any] = field(default_factory=dict)
    """Each `parameter`, by name."""
    errors: Mapping[int, str] = field(default_factory=dict)
    """When it answers with each status, beside the 401, 403 and 503 that any route can give."""
    handler: Handler = field(init=False)

    def __call__(self, handler: H) -> H:
        self.handler = handler
        ROUTES.append(self)
        return handler


ROUTES: list[Route] = []
