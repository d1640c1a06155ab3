"""What a model is told about an operation, and what its method says is safe."""

from typing import Any

from toolbus.model.policy import FINISH, Layer
from toolbus_workers.sources.openapi.document.document import Json, table, text
from toolbus_workers.sources.openapi.document.operations import Operation
from toolbus_workers.sources.openapi.schemas.keywords import shortened
from toolbus_workers.sources.openapi.schemas.shapes import Shapes

_READS = ("GET", "HEAD", "OPTIONS", "QUERY")
_IDEMPOTENT_WRITES = ("PUT", "DELETE")
_MAX_DESCRIPTION, _MAX_TITLE, _MAX_FIELDS = 3000, 200, 400


def policy_of(method: str) -> Layer:
    if method in _READS:
        return {"idempotent": True}
    # A POST finishes too if an operator makes it idempotent, for its Idempotency-Key.
    return {"on_cancel": FINISH} | ({"idempotent": True} if method in _IDEMPOTENT_WRITES else {})


def listing_of(operation: Operation, name: str, schema: Json, shapes: Shapes) -> Json:
    """It has no `outputSchema`. Services often answer other than their documents say, and a client
    would refuse such an answer after the operation has run.
    """
    method, fields = operation.method, operation.fields
    summary, said = (text(fields.get(key)).strip() for key in ("summary", "description"))
    paragraphs = (
        "Deprecated." if fields.get("deprecated") is True else "",
        "" if said.startswith(summary.rstrip(".")) else summary,
        shortened(said, _MAX_DESCRIPTION),
        f"{method} {operation.path.partition('#')[0]}{_answer_of(operation, shapes)}",
    )
    hints: dict[str, Any] = {"readOnlyHint": method in _READS}
    hints |= {"idempotentHint": method in (*_READS, *_IDEMPOTENT_WRITES)}
    hints |= {"destructiveHint": True} if method == "DELETE" else {}
    title = {"title": summary} if 0 < len(summary) <= _MAX_TITLE else {}
    description = "\n\n".join(filter(None, paragraphs))
    return {
        "name": name,
        **title,
        "description": description,
        "inputSchema": schema,
        "annotations": hints,
    }


def _answer_of(operation: Operation, shapes: Shapes) -> str:
    """The fields of a successful answer, by which a model can choose between tools."""
    for response in operation.success_responses():
        for media in table(response.get("content")).values():
            shape = shapes.use(table(media).get("schema")).shape
            member = shape.keywords.get("items")
            fields = (member.shape if member else shape).every_property
            if names := [name for name, each in fields.items() if "writeOnly" not in each.notes]:
                what = "a list of objects with" if member else "an object with"
                return f" gives {what} {shortened(', '.join(names), _MAX_FIELDS)}"
    return ""
