"""What the bus does around a tool: its limits, timeouts, retries and fallbacks."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec

from toolbus.config import values
from toolbus.model.errors import SetupError
from toolbus.model.examples import read_examples
from toolbus.model.names import TOOL_NAME

Layer = Mapping[str, Any]
"""The settings that one source gives, such as a decorator or one table of toolbus.toml."""

DECORATOR, HINT = "decorator", "hint"
"""The sources of what a tool declares of itself."""

AUDITED, CONFIRMED_ONCE, CONFIRMED, SANDBOXED = 1, 2, 3, 4
"""The risk levels from which each rule applies."""

FINISH, STOP = "finish", "stop"
"""What `on_cancel` can do with an attempt that is running."""
FALLBACK_AFTER = 25.0
"""Two links can hang this long, and a third still answer a client that waits for a minute."""


class Rate(msgspec.Struct, frozen=True):
    scope: str
    """Who shares it: `tool.<name>` or `limit.<name>`."""
    interval: float
    burst: int = 1

    @property
    def schedule(self) -> str:
        """Under which name its turns are booked."""
        return self.scope


class Fallback(msgspec.Struct, frozen=True, omit_defaults=True):
    tool: str
    rename: dict[str, str] = {}


class Policy(msgspec.Struct, frozen=True, omit_defaults=True):
    """One tool version's policy, with times in seconds. Changing a default changes the format."""

    rates: tuple[Rate, ...] = ()
    """A named limit comes before the tool's own rate."""
    concurrency: int | None = None
    idempotent: bool = False
    retry_if_error_matches: tuple[str, ...] = ()
    matched_errors_changed_nothing: bool = False
    fallback: tuple[Fallback, ...] = ()
    max_wait: float = 30.0
    timeout: float = 60.0
    deadline: float = 300.0
    fallback_after: float | None = None
    """The timeout of an idempotent link that has a fallback in the call, with no retry after it."""
    on_cancel: str = ""
    repeat_window: float = 300.0
    retries: int = 3
    backoff: float = 1.0
    max_backoff: float = 30.0
    breaker_failures: int = 5
    breaker_cooldown: float = 30.0
    risk: int = 1
    destructive: bool | None = None
    """Set by bridges for a tool that says it destroys: True, or False if a file gives it a risk."""
    sensitive: tuple[str, ...] = ()
    """Fields whose values are masked, beside those with well-known names."""
    pinned: bool = False
    deprecated: bool = False
    sunset: float | None = None
    """From when it does not run."""
    removed: float | None = None
    """From when it is not listed."""
    replacement: str = ""

    @property
    def is_retiring(self) -> bool:
        return self.deprecated or self.sunset is not None or self.removed is not None

    @property
    def finishes_on_cancel(self) -> bool:
        return self.on_cancel == FINISH if self.on_cancel else not self.idempotent

    def changes_to(self, other: "Policy") -> str:
        pairs = ((key, getattr(self, key), getattr(other, key)) for key in self.__struct_fields__)
        changed = (f"{key}: {_said(old)} -> {_said(new)}" for key, old, new in pairs if old != new)
        return ", ".join(changed)


def _said(value: object) -> str:
    match value:
        case Rate(scope, interval, burst):
            shared = f" ({scope})" if scope.startswith("limit.") else ""
            return values.rate_text(interval) + f" with burst {burst}" * (burst > 1) + shared
        case Fallback(tool, rename):
            return f"{tool} {rename}" if rename else tool
        case tuple():
            return f"[{', '.join(map(_said, value))}]"
    return str(value)


def _pattern(value: object) -> str:
    try:
        return re.compile(values.text(value)).pattern
    except re.error as error:
        raise ValueError(f"a list of regular expressions ({error})") from None


def _tool_name(value: object) -> str:
    if not (isinstance(value, str) and TOOL_NAME.fullmatch(value)):
        raise ValueError("the name of a tool")
    return value


def _on_cancel(value: object) -> str:
    if str(value).lower() not in (FINISH, STOP):
        raise ValueError(f'"{FINISH}" or "{STOP}"')
    return str(value).lower()


def _fallback(value: object) -> Fallback:
    match {"tool": value} if isinstance(value, str) else value:
        case {"tool": str(tool), **rest} if TOOL_NAME.fullmatch(tool):
            if unknown := set(rest) - {"rename"}:
                raise ValueError(f"tables with the keys 'tool' and 'rename' (found {unknown})")
            rename = rest.get("rename", {})
            if isinstance(rename, dict) and all(isinstance(new, str) for new in rename.values()):
                return Fallback(tool, rename)
    raise ValueError('a list of tool names or { tool = "grep", rename = { query = "pattern" } }')


RATE_KEYS: dict[str, values.Reader] = {"rate": values.interval, "burst": values.count(1, 10**6)}
GUARD_KEYS: dict[str, values.Reader] = {
    "risk": values.count(0, SANDBOXED),
    "sensitive": values.each(values.text),
    "pinned": values.flag,
    "deprecated": values.flag,
    "sunset": values.moment,
    "removed": values.moment,
    "replacement": _tool_name,
}
"""What a bridge's own file can tighten."""
KEYS: dict[str, values.Reader] = {
    **RATE_KEYS,
    "limit": values.text,
    "concurrency": values.count(1, 10**6),
    "idempotent": values.flag,
    "retry_if_error_matches": values.each(_pattern),
    "matched_errors_changed_nothing": values.flag,
    "fallback": values.each(_fallback),
    "max_wait": values.duration("0s", "12h"),
    "timeout": values.duration("1ms", "12h"),
    "deadline": values.duration("1ms", "12h"),
    "fallback_after": values.duration("1ms", "12h"),
    "on_cancel": _on_cancel,
    "repeat_window": values.duration("0s", "1h"),
    "retries": values.count(0, 100),
    "backoff": values.duration("0s", "1h"),
    "max_backoff": values.duration("0s", "1h"),
    "breaker_failures": values.count(0, 10**6),
    "breaker_cooldown": values.duration("1ms", "1h"),
    "examples": lambda given: given,  # `read_layer` reads them, since it must not quote them.
    **GUARD_KEYS,
}


def read_layer(
    table: object, where: str, readers: Mapping[str, values.Reader] = KEYS
) -> dict[str, Any]:
    layer = values.read_table(table, readers, where)
    if "examples" in layer:
        layer["examples"] = read_examples(layer["examples"], where)
    if layer.get("timeout", 0) > layer.get("deadline", float("inf")):
        raise SetupError(f"{where}: deadline (the whole call) is below timeout (one attempt).")
    return layer


def merge(layers: Iterable[Layer]) -> dict[str, Any]:
    """Lay stronger settings over weaker ones, keeping the deadline at or above the timeout."""
    merged: dict[str, Any] = {"timeout": Policy().timeout, "deadline": Policy().deadline}
    has_timeout = False
    for layer in layers:
        marked, has_timeout = merged.get("sensitive", ()), has_timeout or "timeout" in layer
        merged |= layer
        if marked:  # Marks add up, so that a glob cannot unmask what a tool has marked.
            merged["sensitive"] = tuple(dict.fromkeys((*marked, *merged["sensitive"])))
        if "deadline" in layer:
            merged["timeout"] = min(merged["timeout"], merged["deadline"])
        merged["deadline"] = max(merged["timeout"], merged["deadline"])
    if merged.get("idempotent") and merged.get("fallback") and not has_timeout:
        merged.setdefault("fallback_after", FALLBACK_AFTER)
    return merged


def find_cycle(start: str, fallbacks: Callable[[str], Iterable[Fallback]]) -> list[str] | None:
    """The path, such as `["a", "b", "a"]`, by which the fallbacks of `start` lead back to it."""
    paths, seen = [[start]], set()
    while paths:
        path = paths.pop()
        for fallback in fallbacks(path[-1]):
            if fallback.tool == start:
                return [*path, start]
            if fallback.tool not in seen:
                seen.add(fallback.tool)
                paths.append([*path, fallback.tool])
    return None
