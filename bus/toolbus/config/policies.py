"""Reading the settings of tools and limits, and making each tool's policy of them."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from toolbus.config import values
from toolbus.config.adaptations import ADAPTING_KEYS, Rule, read_values, rules_in
from toolbus.config.examples import read_examples
from toolbus.config.values import DEFAULT_FILE
from toolbus.model import policy
from toolbus.model.errors import SetupError
from toolbus.model.examples import Example
from toolbus.model.names import TOOL_NAME, tool_scope
from toolbus.model.policy import FINISH, SANDBOXED, STOP, Fallback, Layer, Policy, Rate
from toolbus.model.versions import Version, version_range

_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")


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
RESULT_SIZE = values.size("2KB", "32MB")
GUARD_KEYS: dict[str, values.Reader] = {
    "risk": values.count(0, SANDBOXED),
    "sensitive": values.each(values.text),
    "pinned": values.flag,
    "deprecated": values.flag,
    "sunset": values.moment,
    "removed": values.moment,
    "replacement": _tool_name,
    "max_result": RESULT_SIZE,
}
"""What a bridge's own file can tighten."""
POLICY_KEYS: dict[str, values.Reader] = {
    **RATE_KEYS,
    "limit": values.text,
    "concurrency": values.count(1, 10**6),
    "concurrency_per_caller": values.count(1, 1000),
    "idempotent": values.flag,
    "resumable": values.flag,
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
    "cache": values.duration("0s", "12h"),
    "cache_shared": values.flag,
    "examples": lambda given: given,  # `read_layer` reads them, since it must not quote them.
    **GUARD_KEYS,
}
TOOL_KEYS = POLICY_KEYS | ADAPTING_KEYS
"""All that a file can say of a tool. A decorator has the function itself to adapt."""


def read_layer(
    table: object, where: str, readers: Mapping[str, values.Reader] = TOOL_KEYS
) -> dict[str, Any]:
    layer = values.read_table(table, readers, where)
    layer |= read_values(layer, where)
    if "examples" in layer:
        layer["examples"] = read_examples(layer["examples"], where)
    if layer.get("timeout", 0) > layer.get("deadline", float("inf")):
        raise SetupError(f"{where}: deadline (the whole call) is below timeout (one attempt).")
    return layer


def _header(table: str) -> str:
    return f"[tools.{table if _BARE_KEY.fullmatch(table) else json.dumps(table)}]"


@dataclass(frozen=True)
class Policies:
    """`[tools.*]` and `[limits.*]`."""

    path: Path = DEFAULT_FILE
    tools: dict[str, Layer] = field(default_factory=dict)
    limits: dict[str, Rate] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for table in self.tools:
            try:
                if "@" in table:
                    version_range(table.partition("@")[2])
            except ValueError as expected:
                where = f'{self.path}, [tools."{table}"]'
                raise SetupError(f"{where}: what follows @ must be {expected}.") from None

    def layers(self, tool: str, version: str | None = None) -> list[Layer]:
        """What the file says of `tool`, weakest first: globs, its name, then `name@range`."""
        return [self.tools[name] for name in self._matching(tool, version)]

    def headed_layers(self, tool: str, version: str) -> list[tuple[str, Layer]]:
        """The same, each with its table's header."""
        return [(_header(name), self.tools[name]) for name in self._matching(tool, version)]

    def rules(self, tool: str, version: str) -> list[Rule]:
        """What the file says of the arguments of `tool`, weakest first."""
        return [
            rule
            for name in self._matching(tool, version)
            for rule in rules_in(self.tools[name], _header(name), name.partition("@")[0] != tool)
        ]

    def sources(self, tool: str, version: str, declared: Layer, by: str) -> dict[str, str]:
        """Who has the last word on each setting. `by` names the source of `declared`."""
        sources: dict[str, str] = {}
        merged = policy.merge([])
        for source, layer in [(by, declared), *self.headed_layers(tool, version)]:
            before, merged = merged, policy.merge([merged, layer])
            # A timeout can move the deadline, and a deadline the timeout.
            moved = (key for key in before if before[key] != merged[key])
            sources |= dict.fromkeys((*layer, *moved), source)
        sources.pop("examples", None)
        return sources

    def comes_from_glob(self, tool: str, version: str, key: str) -> bool:
        """Whether the last word on a setting is that of a table which does not name the tool."""
        tables = [name for name in self._matching(tool, version) if key in self.tools[name]]
        return bool(tables) and tables[-1].partition("@")[0] != tool

    def _matching(self, tool: str, version: str | None) -> list[str]:
        names = [each for each in self._globs if fnmatchcase(tool, each)] + [tool]
        for table in self._ranged if version else ():
            name, _, versions = table.partition("@")
            if fnmatchcase(tool, name) and Version(version) in version_range(versions):
                names.append(table)
        return [name for name in names if name in self.tools]

    @cached_property
    def _globs(self) -> list[str]:
        return [each for each in self.tools if "@" not in each and not TOOL_NAME.fullmatch(each)]

    @cached_property
    def _ranged(self) -> list[str]:
        return [each for each in self.tools if "@" in each]

    def without_globs(self) -> "Policies":
        named = {name: layer for name, layer in self.tools.items() if TOOL_NAME.fullmatch(name)}
        return Policies(self.path, named, self.limits)

    def check(self, declared: Mapping[str, Layer]) -> None:
        """Refuse an unknown limit or a cycle of fallbacks, whoever serves the tools."""

        def fallbacks(tool: str) -> Any:
            return policy.merge([declared.get(tool, {}), *self.layers(tool)]).get("fallback", ())

        for name, layer in self.tools.items():
            if "limit" in layer:
                self.limit(layer["limit"], f"{self.path}, [tools.{name}]")
        layers = [*declared.values(), *self.tools.values()]
        for tool in sorted({each.tool for layer in layers for each in layer.get("fallback", ())}):
            if cycle := policy.find_cycle(tool, fallbacks):
                where = f"{self.path}: " if any(map(self.layers, cycle)) else ""
                path = " -> ".join(cycle)
                raise SetupError(f"{where}The fallbacks form a cycle: {path}. Remove one link.")

    def disagreement(
        self, tool: str, version: str, actual: Policy, ignored: Iterable[str] = ()
    ) -> str:
        """How `actual` differs from what this file says about `tool`, if it does."""
        said = {key for layer in self.layers(tool, version) for key in layer}
        try:
            ours = self.resolve(tool, {"idempotent": actual.idempotent}, version)
        except SetupError:
            return ""  # The file relies on something that the tool's decorator says.
        said -= {*GUARD_KEYS, *ignored}
        fields = {key: getattr(ours, key) for key in said.intersection(ours.__struct_fields__)}
        paces = {(rate.scope, rate.interval) for rate in actual.rates}
        if any((rate.scope, rate.interval) not in paces for rate in ours.rates):
            fields["rates"] = ours.rates
        return actual.changes_to(replace(actual, **fields))

    def limit(self, name: str, where: str) -> Rate:
        """Raises SetupError for a limit that the file does not define."""
        if name not in self.limits:
            hint = values.nearest(name, self.limits)
            raise SetupError(f"{where}: there is no [limits.{name}]. {hint}")
        return self.limits[name]

    def examples(self, tool: str, declared: Layer, version: str) -> tuple[Example, ...]:
        """Those of the strongest source that has any."""
        return tuple(policy.merge([declared, *self.layers(tool, version)]).get("examples", ()))

    def resolve(self, tool: str, declared: Layer, version: str | None = None) -> Policy:
        """The policy of `tool`, given what its decorator or its MCP hints declare."""
        settings = policy.merge([declared, *self.layers(tool, version)])
        for key in ("examples", *ADAPTING_KEYS):
            settings.pop(key, None)  # A policy travels with every call.
        where, rates = f"{self.path}, tool {tool!r}", []
        if name := settings.pop("limit", None):
            rates.append(self.limit(name, where))
        if "rate" in settings:
            rates.append(Rate(tool_scope(tool), settings.pop("rate"), settings.pop("burst", 1)))
        if "burst" in settings:
            raise SetupError(f"{where}: burst needs a rate.")
        resolved = Policy(rates=tuple(rates), **settings)
        if resolved.resumable and resolved.idempotent:
            raise SetupError(
                f"{where}: a resumable tool is a write, which idempotent and read_only deny. "
                "Keep resumable if it calls a tool that is not idempotent, and otherwise drop it."
            )
        safe = resolved.idempotent or resolved.matched_errors_changed_nothing
        if resolved.retry_if_error_matches and not safe:
            raise SetupError(
                f"{where}: retry_if_error_matches would repeat a tool that is not idempotent. "
                "Set idempotent = true, or matched_errors_changed_nothing = true."
            )
        return resolved
