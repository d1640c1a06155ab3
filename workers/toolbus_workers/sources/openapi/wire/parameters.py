"""An operation's parameters: which of them are arguments, and under which names."""

import re
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, replace

from toolbus_workers.config.remote_entries import HEADER_NAME
from toolbus_workers.outbound.service import UnservableError
from toolbus_workers.sources.openapi.document.document import Json, table
from toolbus_workers.sources.openapi.document.operations import Operation
from toolbus_workers.sources.openapi.schemas.keywords import notes_of
from toolbus_workers.sources.openapi.schemas.shapes import Shapes, Use
from toolbus_workers.sources.openapi.wire.security import Slot, slot
from toolbus_workers.sources.openapi.wire.styles import Style

BODY = "body"
VARIABLE = re.compile(r"\{([^{}]+)\}")
_DEFAULT_STYLES = {"path": "simple", "query": "form", "header": "simple", "cookie": "form"}
_NOT_THE_CALLERS = re.compile(
    # These say who is calling, where a request goes, how it is framed, or what its method is.
    r"(proxy-)?authorization|cookie|host|forwarded|x-forwarded-.*|x-(original|rewrite)-url"
    r"|accept|accept-encoding|content-(type|length)|transfer-encoding|connection|te|trailer"
    r"|upgrade|expect|x-(http-)?method(-override)?|traceparent|tracestate|baggage"
)
_IDEMPOTENCY_KEY = re.compile(r"(?i)(x[-_])?idempotency[-_]?key")


@dataclass(frozen=True)
class Parameter:
    name: str
    where: str
    style: Style
    use: Use
    is_required: bool

    @property
    def is_idempotency_key(self) -> bool:
        return self.where == "header" and bool(_IDEMPOTENCY_KEY.fullmatch(self.name))


def parameters_of(operation: Operation, shapes: Shapes, taken: Container[Slot]) -> list[Parameter]:
    """Without those whose slots are `taken`. Raises UnservableError."""
    variables = VARIABLE.findall(operation.path.partition("#")[0])
    given = {(each["in"], each["name"]): each for each in operation.fields["parameters"]}
    for name in (name for where, name in given if where == "path" and name not in variables):
        if {f":{name}", f"<{name}>"} & set(operation.path.split("/")):
            raise UnservableError(f"its path must have {{{name}}} in braces")
    # Documents forget to declare a path's variables, and to remove those that it has lost.
    in_path = [
        given.get(("path", name), {"name": name, "schema": {"type": ["string", "number"]}})
        | {"in": "path", "required": True}
        for name in dict.fromkeys(variables)
    ]
    found = []
    for each in (*in_path, *(each for each in given.values() if each["in"] != "path")):
        name, where = each["name"], each["in"]
        if where not in _DEFAULT_STYLES:
            raise UnservableError(f"its parameter {name!r} is in {where!r}, which toolbus lacks")
        if where == "header" and not HEADER_NAME.fullmatch(name):
            raise UnservableError(f"its parameter {name!r} cannot be the name of a header")
        is_ours = where == "header" and _NOT_THE_CALLERS.fullmatch(name.lower())
        if not (is_ours or slot(where, name) in taken):
            style = Style.of(each, _DEFAULT_STYLES[where])
            use = _use(each, shapes)
            found.append(Parameter(name, where, style, use, each.get("required") is True))
    return found


def _use(written: Json, shapes: Shapes) -> Use:
    holder = table(next(iter(table(written.get("content")).values()), written))
    use = shapes.use(holder.get("schema"), name=written["name"])
    return replace(use, notes=use.notes | notes_of(written))


def as_arguments(parameters: list[Parameter], has_body: bool) -> dict[str, Parameter]:
    """Where a name is taken already, its place is added to it, as in `id_query`."""
    uses = Counter([BODY] if has_body else [])
    own, arguments = {each.name for each in parameters}, dict[str, Parameter]()
    for each in parameters:
        name = each.name
        if uses[name]:
            name = f"{name}_{each.where}"
            while name in own or uses[name]:
                name += "_"
        uses[name] += 1
        arguments[name] = each
    return arguments
