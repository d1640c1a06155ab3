"""The calls of a check: a tool's examples, and the probes that are made from one of them."""

from dataclasses import dataclass
from typing import Any

from toolbus.model.examples import Example
from toolbus.telemetry.masking import masked
from toolbus_bridge.catalog.listing import CatalogEntry

AT_ONCE = 8
LONG = 100_000
SPECIAL = "'a' \"b\" <c> &amp; {d} %s 100% \\ \t\r\n é ß 中文 עברית e\u0301 \u200b 🙂"
"""What breaks careless quoting or encoding. It holds no command, path or wildcard."""
_MAX_FIELDS = 10


@dataclass(frozen=True)
class Case:
    name: str
    arguments: dict[str, Any]
    expected: Example | None = None
    """None for made-up arguments, which the tool may refuse but must not break on."""
    times: int = 1
    """How many such calls to make at once."""


def examples(tool: CatalogEntry) -> list[Case]:
    numbered = enumerate(tool.definition.examples, 1)
    return [Case(f"example {n}", each.arguments, each) for n, each in numbered]


def probes(tool: CatalogEntry, base: Example) -> list[Case]:
    """Variations of an example that passes, one field at a time."""
    cases = []
    for name in _text_fields(tool, base)[:_MAX_FIELDS]:
        field = _properties(tool).get(name)
        most = field.get("maxLength", LONG) if isinstance(field, dict) else LONG
        texts = {"long text": "long text " * (LONG // 10), "special characters": SPECIAL}
        for label, text in texts.items():
            arguments = base.arguments | {name: text[: int(most)]}
            # What the schema forbids would never reach the tool.
            if not tool.arguments.problems(arguments):
                cases.append(Case(f"{label} in {name}", arguments))
    return [*cases, Case(f"{AT_ONCE} calls at once", base.arguments, base, AT_ONCE)]


def _properties(tool: CatalogEntry) -> dict[str, Any]:
    return dict(tool.input_schema.get("properties", {}))


def _text_fields(tool: CatalogEntry, base: Example) -> list[str]:
    """Sensitive ones are left alone, since wrong credentials can lock an account."""
    given = [name for name, value in base.arguments.items() if isinstance(value, str)]
    declared = [name for name, field in _properties(tool).items() if _takes_text(field)]
    shown = masked(dict.fromkeys([*given, *declared], ""), tool.link.policy.sensitive)
    return [name for name, value in shown.items() if not value]


def _takes_text(field: object) -> bool:
    if not isinstance(field, dict):
        return False
    return "string" in field.get("type", ()) or any(map(_takes_text, field.get("anyOf", ())))
