"""The admin API's OpenAPI 3.1 description, made from its routes."""

import inspect
import re
from collections.abc import Sequence
from typing import Any, get_type_hints

import msgspec

from toolbus import __version__
from toolbus_bridge.admin.routing import Route

_ALWAYS = {
    401: "The credentials are missing or wrong.",
    403: "The caller lacks the role, or the request is from a page of another origin.",
    503: "The broker did not answer, or holds a record that this bridge cannot read.",
}
_ABOUT = (
    "How operators see and steer a toolbus. Every bridge gives the same answers. Times are ISO "
    "8601, and durations are seconds. Later releases may add fields to an answer."
)


class RpcError(msgspec.Struct):
    code: int
    message: str


class Refusal(msgspec.Struct):
    """`error` is a sentence. It is an object if the request did not get as far as its route."""

    error: str | RpcError


def answer_of(route: Route) -> Any:
    """The type of a route's answer. `str` stands for plain text."""
    return route.answer or get_type_hints(route.handler)["return"]


def describe(routes: Sequence[Route]) -> dict[str, Any]:
    types = [Refusal]
    for route in routes:
        types += [answer_of(route), route.body, *route.query.values()]
    found, components = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    schemas = iter(found)
    refusal = next(schemas)
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        answer, body = next(schemas), next(schemas)
        operation = _heading(route)
        operation["parameters"] = [
            *(_in_path(name) for name in re.findall(r"\{(\w+)\}", route.path)),
            *(_in_query(name, next(schemas)) for name in route.query),
        ]
        if route.body:
            operation["requestBody"] = {"required": True, **_content(body)}
        media = "text/plain" if answer_of(route) is str else "application/json"
        operation["responses"] = {"200": {"description": "Success.", **_content(answer, media)}} | {
            str(status): {"description": when, **_content(refusal)}
            for status, when in sorted((_ALWAYS | dict(route.errors)).items())
        }
        paths.setdefault(route.path, {})[route.method.lower()] = operation
    bearer = {"type": "http", "scheme": "bearer", "description": "A caller's token, or a JWT."}
    schemes = {"bearer": bearer, "certificate": {"type": "mutualTLS"}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "toolbus admin API", "version": __version__, "description": _ABOUT},
        "security": [{name: []} for name in schemes],
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": schemes},
    }


def _heading(route: Route) -> dict[str, Any]:
    """The first sentence of the handler's docstring is the summary."""
    text = " ".join((inspect.getdoc(route.handler) or "").split())
    summary, _, more = text.partition(". ")
    rules = f"It needs {route.needs.value}."
    if route.action:
        rules += f" The audit log records it as `{route.action}`."
    words = re.findall(r"[a-z]+", route.path.removeprefix("/admin").replace("{", "by-"))
    return {
        "operationId": "_".join((route.method.lower(), *words)),
        "tags": words[:1],
        "summary": summary.removesuffix("."),
        "description": f"{more} {rules}".strip(),
        "x-needs": route.needs.name.lower(),
    }


def _in_path(name: str) -> dict[str, Any]:
    return {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}


def _in_query(name: str, schema: dict[str, Any]) -> dict[str, Any]:
    schema = dict(schema)
    said = {"description": schema.pop("description"), "required": schema.pop("x-required", False)}
    return {"name": name, "in": "query", **said, "schema": schema}


def _content(schema: dict[str, Any], media: str = "application/json") -> dict[str, Any]:
    return {"content": {media: {"schema": schema}}}
