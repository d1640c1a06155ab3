"""One call's arguments as an HTTP request, in which each can reach only its own place."""

import hashlib
import re
import uuid
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, quote

import httpx2
import msgspec

from toolbus_workers.model.attempt import RunningAttempt
from toolbus_workers.model.tool import InvalidArgumentsError
from toolbus_workers.sources.openapi.document.document import Json
from toolbus_workers.sources.openapi.document.operations import Operation
from toolbus_workers.sources.openapi.schemas.shapes import Shapes
from toolbus_workers.sources.openapi.wire.bodies import Body
from toolbus_workers.sources.openapi.wire.fields import FieldNames
from toolbus_workers.sources.openapi.wire.parameters import (
    BODY,
    VARIABLE,
    Parameter,
    as_arguments,
    parameters_of,
)
from toolbus_workers.sources.openapi.wire.security import Slot
from toolbus_workers.sources.openapi.wire.styles import Pair, escaped, query_of

_MAX_URL = 60_000
_AS_WRITTEN = "/:@!$&'()*+,;=%?"
# Some servers and proxies decode `%2F` before they resolve the dots.
_CLIMBS = re.compile(r"(?i)(^|%2F|%5C)\.\.($|;|%2F|%5C|%3B)|^\.?$")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


@dataclass
class Request:
    """Without credentials."""

    method: str
    url: httpx2.URL
    headers: dict[str, str] = field(default_factory=dict)
    cookies: list[Pair] = field(default_factory=list)
    content: bytes | None = None


class _UrlPart:
    """A segment of an operation's path, or its query, with the names of the variables in it."""

    def __init__(self, written: str) -> None:
        parts = VARIABLE.split(written)
        self._texts, self.names = [quote(each, _AS_WRITTEN) for each in parts[::2]], parts[1::2]

    def filled(self, variables: dict[str, str]) -> str:
        filled = self._texts[0]
        for name, text in zip(self.names, self._texts[1:], strict=True):
            filled += variables[name] + text
        return filled


class RequestTemplate:
    def __init__(self, operation: Operation, base: httpx2.URL, shapes: Shapes, taken: set[Slot]):
        """`taken` are the places of credentials. Raises UnservableError."""
        self._method, self._base = operation.method, base
        # To tell operations on one path apart, documents add a query or a fragment to it.
        self.path, _, query = operation.path.partition("#")[0].partition("?")
        self._segments = [_UrlPart(each) for each in self.path.removeprefix("/").split("/")]
        self._query = _UrlPart(query)
        base_path, _, self._base_query = base.raw_path.decode().partition("?")
        self._base_path = base_path.rstrip("/")
        fixed = parse_qsl(f"{self._base_query}&{query}", keep_blank_values=True)
        taken = taken | {Slot("query", name) for name, _ in fixed}
        parameters = parameters_of(operation, shapes, taken)
        self._names = {where: _names_in(where, parameters, taken) for where in ("query", "cookie")}
        self._key = next((each for each in parameters if each.is_idempotency_key), None)
        self._body = None
        if (written := operation.fields.get("requestBody")) is not None:
            self._body = Body(operation.document.followed(written, "requestBody"), shapes)
        given = [each for each in parameters if each is not self._key]
        self._arguments = as_arguments(given, self._body is not None)

    @property
    def arguments(self) -> Json:
        """Their schema, with a `Use` for each."""
        every: dict[str, Parameter | Body] = {**self._arguments}
        every |= {BODY: self._body} if self._body else {}
        required = [name for name, each in every.items() if each.is_required]
        schema = {"type": "object", "properties": {name: e.use for name, e in every.items()}}
        return (
            schema | ({"required": required} if required else {}) | {"additionalProperties": False}
        )

    def filled(self, arguments: dict[str, Any]) -> Request:
        """Raises InvalidArgumentsError."""
        if unknown := arguments.keys() - self._arguments.keys() - {BODY if self._body else None}:
            raise InvalidArgumentsError(f"there is no argument {min(unknown):.100}")
        given: dict[str, list[tuple[Parameter, Any]]] = defaultdict(list)
        for name, parameter in self._arguments.items():
            if (value := arguments.get(name)) is not None:
                given[parameter.where].append((parameter, value))
            elif parameter.where == "path":
                raise InvalidArgumentsError(f"{name} is required")
        variables = {
            each.name: each.style.joined(each.name, value) for each, value in given["path"]
        }
        url = self._url(variables, self._pairs("query", given["query"]))
        headers = {each.name.lower(): _header(each, value) for each, value in given["header"]}
        request = Request(self._method, url, headers, self._pairs("cookie", given["cookie"]))
        if self._body and ((body := arguments.get(BODY)) is not None or self._body.is_required):
            headers["content-type"], request.content = self._body.encoded(body)
        return request

    def idempotency_key(self, attempt: RunningAttempt) -> dict[str, str]:
        """The header, if the operation takes one. Callers who choose one key must not meet."""
        if not self._key:
            return {}
        call = attempt.call
        key = attempt.meta.get("toolbus/idempotency-key", call.id)
        # A replay has the id of its first call as its key, and must be known as that call.
        is_an_id, rules = key in (call.id, call.doubted), self._key.use.shape.keywords
        if not (is_an_id and rules.keys().isdisjoint(("format", "pattern", "maxLength"))):
            digest = hashlib.sha256(msgspec.json.encode((call.caller, call.link.tool, key)))
            key = str(uuid.UUID(bytes=digest.digest()[:16], version=4))
        return {self._key.name.lower(): key}

    def _pairs(self, where: str, given: list[tuple[Parameter, Any]]) -> list[Pair]:
        spelled = ((each.name, each.style.pairs(each.name, value)) for each, value in given)
        return [pair for _, pair in self._names[where].checked(spelled)]

    def _url(self, variables: dict[str, str], query: list[Pair]) -> httpx2.URL:
        segments = [self._base_path]
        for each in self._segments:
            segments.append(each.filled(variables))
            names = each.names
            if names and (_CLIMBS.search(segments[-1]) or not all(map(variables.get, names))):
                raise InvalidArgumentsError(f'{names[0]}: it cannot be empty, "." or have ".."')
        parts = (self._base_query, self._query.filled(variables), query_of(query))
        queries = "&".join(filter(None, parts))
        target = "/".join(segments) + (f"?{queries}" if queries else "")
        if len(target) > _MAX_URL:
            raise InvalidArgumentsError(f"they make a URL of over {_MAX_URL:,} characters")
        return self._base.copy_with(raw_path=target.encode(), fragment=None)


def _names_in(where: str, parameters: list[Parameter], taken: set[Slot]) -> FieldNames:
    names = FieldNames(each.name for each in taken if each.where == where)
    for each in (each for each in parameters if each.where == where):
        names.declare(each.name, [each.name, *(each.use.properties if each.style.spreads else ())])
    return names


def _header(parameter: Parameter, value: object) -> str:
    line = parameter.style.joined(name := parameter.name, value, str)
    if _CONTROL.search(line):
        raise InvalidArgumentsError(f"{name}: a header cannot have a line break or control code")
    return line.strip(" \t")


def cookie_header(cookies: list[Pair]) -> str:
    """The values are escaped already."""
    return "; ".join(f"{escaped(name)}={value}" for name, value in cookies)
