"""What the bus does around a tool: its limits, timeouts, retries and fallbacks."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec

Layer = Mapping[str, Any]
"""The settings that one source gives, such as a decorator or one table of toolbus.toml."""

DECORATOR, HINT = "decorator", "hint"
"""The sources of what a tool declares of itself."""

AUDITED, CONFIRMED_ONCE, CONFIRMED, SANDBOXED = 1, 2, 3, 4
"""The risk levels from which each rule applies."""

FINISH, STOP = "finish", "stop"
"""What `on_cancel` can do with an attempt that is running."""
HIDE, FIXED, DEFAULTS = "hide", "fixed", "defaults"
"""The ways to adapt an argument, as the keys of `[tools.*]` name them."""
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


class Adapted(msgspec.Struct, frozen=True, omit_defaults=True):
    """An argument that a worker hides, or has a value for. The value never leaves the worker."""

    how: str
    path: tuple[str, ...]
    aliases: tuple[str, ...] = ()
    """Other names that the tool is known to take for those in the path."""

    def __str__(self) -> str:
        return f"{self.how} {'.'.join(self.path)}"


class Policy(msgspec.Struct, frozen=True, omit_defaults=True):
    """One tool version's policy, with times in seconds. Changing a default changes the format."""

    rates: tuple[Rate, ...] = ()
    """A named limit comes before the tool's own rate."""
    concurrency: int | None = None
    concurrency_per_caller: int | None = None
    idempotent: bool = False
    resumable: bool = False
    """All its effects are inner calls, so it may be run again, though it is a write."""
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
    max_result: int | None = None
    """In bytes."""
    cache: float = 0.0
    cache_shared: bool = False
    risk: int = 1
    destructive: bool | None = None
    """Set by bridges for a tool that says it destroys: True, or False if a file gives it a risk."""
    sensitive: tuple[str, ...] = ()
    """Fields whose values are masked, beside those with well-known names."""
    adapted: tuple[Adapted, ...] = ()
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
    def may_run_again(self) -> bool:
        """Whether one call may have a further attempt, after one that may have taken effect."""
        return self.idempotent or self.resumable

    @property
    def finishes_on_cancel(self) -> bool:
        return self.on_cancel == FINISH if self.on_cancel else not self.idempotent

    def lacks(self, adapted: Iterable[Adapted]) -> list[Adapted]:
        """Those of `adapted` that it does not keep. A fixed argument is hidden and has a value."""
        own = {(each.how, each.path) for each in self.adapted}
        return [e for e in adapted if own.isdisjoint({(e.how, e.path), (FIXED, e.path)})]

    def changes_to(self, other: "Policy") -> str:
        pairs = ((key, getattr(self, key), getattr(other, key)) for key in self.__struct_fields__)
        changed = (f"{key}: {_said(old)} -> {_said(new)}" for key, old, new in pairs if old != new)
        return ", ".join(changed)


def rate_text(interval: float) -> str:
    """A rate as one writes it, in the shortest unit that gives a whole number."""
    for unit, period in (("s", 1), ("min", 60), ("h", 3600), ("d", 86400)):
        if (count := round(period / interval, 6)).is_integer() and count:
            return f"{count:.0f}/{unit}"
    return f"1/{interval:g}s"


def _said(value: object) -> str:
    match value:
        case Rate(scope, interval, burst):
            shared = f" ({scope})" if scope.startswith("limit.") else ""
            return rate_text(interval) + f" with burst {burst}" * (burst > 1) + shared
        case Fallback(tool, rename):
            return f"{tool} {rename}" if rename else tool
        case tuple():
            return f"[{', '.join(map(_said, value))}]"
    return str(value)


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
