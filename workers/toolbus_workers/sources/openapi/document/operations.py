"""The operations of a document, each in the terms of OpenAPI 3."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from toolbus.model.errors import SetupError
from toolbus_workers.outbound.service import UnservableError
from toolbus_workers.sources.openapi.document import swagger
from toolbus_workers.sources.openapi.document.document import Document, Json, items, table, text

METHODS = ("GET", "HEAD", "OPTIONS", "QUERY", "PUT", "DELETE", "POST", "PATCH", "TRACE")
_MISSPELT = dict.fromkeys(("params", "parameter"), "parameters")
_MISSPELT |= dict.fromkeys(("body", "requestbody", "request_body"), "requestBody")


@dataclass
class Operation:
    document: Document
    method: str
    path: str
    _path_item: Json
    _written: Json

    @property
    def place(self) -> str:
        return f"{self.document.name}, {self.method} {self.path}"

    @property
    def tags(self) -> list[str]:
        return [text(each) for each in items(self._written.get("tags"))]

    @property
    def id(self) -> str:
        return text(self._written.get("operationId")).strip() or self.route

    @property
    def route(self) -> str:
        """Such as `get_pets_by_id`."""
        path = re.sub(r"\{", "by_", self.path)
        return "_".join((self.method.lower(), *re.findall(r"[^\W_]+", path)))

    @cached_property
    def fields(self) -> Json:
        """With what it inherits from its path and its document. Raises UnservableError."""
        root, own = self.document.root, self._written
        for key in own.keys() & _MISSPELT.keys():
            if _MISSPELT[key] not in own:
                raise UnservableError(f"it has {key!r}, which OpenAPI calls {_MISSPELT[key]!r}")
        inherited = {key: self._path_item.get(key) for key in ("summary", "description")}
        inherited = {} if own.keys() & inherited.keys() else inherited
        servers = own.get("servers") or self._path_item.get("servers") or root.get("servers")
        fields = {"security": root.get("security") or None, **inherited, **own}
        fields |= {"servers": servers, "parameters": list(self._parameters().values())}
        return swagger.in_current_terms(fields, root) if self.document.is_swagger else fields

    def success_responses(self) -> Iterator[Json]:
        """They only inform, so one that cannot be read is passed over."""
        responses = table(self.fields.get("responses"))
        for status in [each for each in responses if each.startswith("2")] or ["default"]:
            try:
                response = self.document.followed(responses.get(status), "a response")
            except UnservableError:
                continue
            if self.document.is_swagger:
                response = swagger.current_response(response, self.fields, self.document.root)
            yield response

    def _parameters(self) -> dict[tuple[str, str], Json]:
        """The operation's own replace those of its path."""
        found = {}
        for holder in (self._path_item, self._written):
            for number, each in enumerate(items(holder.get("parameters"))):
                parameter = self.document.followed(each, f"parameters/{number}")
                name, where = text(parameter.get("name")), text(parameter.get("in")).lower()
                if not (where and (name or where == "body")):
                    raise UnservableError(f'parameters/{number} needs a "name" and an "in"')
                key = where, name.lower() if where == "header" else name
                found[key] = parameter | {"name": name, "in": where}
        return found


def operations_of(document: Document, problems: list[str]) -> list[Operation]:
    """Adds a sentence to `problems` for each part that cannot be read."""
    try:
        paths = document.followed(document.root.get("paths") or {}, "paths")
    except UnservableError as error:
        raise SetupError(f"{document.name}, at #/paths: {error}.") from None
    found = []
    problems += _repeats(paths, f"{document.name}, at #/paths")
    for path, written in paths.items():
        if path.startswith("x-") or written is None:
            continue
        try:
            item = document.followed(written, "a path")
        except UnservableError as error:
            problems.append(f"{document.name}, {path} is withheld: {error}.")
            continue
        problems += _repeats(item, f"{document.name}, {path}")
        for key in (each for each in item if each.upper() in METHODS):
            try:
                fields = document.followed(item[key] or {}, "an operation")
            except UnservableError as error:
                problems.append(f"{document.name}, {key.upper()} {path} is withheld: {error}.")
            else:
                found.append(Operation(document, key.upper(), path, item, fields))
    return found


def _repeats(written: Any, place: str) -> list[str]:
    twice = sorted(getattr(written, "repeated", ()))
    return [f"{place}: {key} is there more than once. Only the last one counts." for key in twice]


def by_name(operations: list[Operation]) -> dict[str, Operation]:
    """Of those that share an id, the later ones have their routes added to it."""
    named: dict[str, Operation] = {}
    ids, uses = {each.id for each in operations}, Counter[str]()
    for each in operations:
        name = wanted = each.id
        if name in named:
            name = wanted = each.id if each.id == each.route else f"{each.id}_{each.route}"
            while name in named or name in ids:
                uses[wanted] += 1
                name = f"{wanted}_{uses[wanted] + 1}"
        named[name] = each
    return named
