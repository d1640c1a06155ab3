"""toolbus.toml. Each process reads only its own sections, so one file can serve them all."""

import json
import math
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from toolbus.config import values
from toolbus.model import policy
from toolbus.model.errors import SetupError
from toolbus.model.examples import Example
from toolbus.model.names import TOOL_NAME, limit_scope, tool_scope
from toolbus.model.policy import Layer, Policy, Rate
from toolbus.model.versions import Version, version_range

ANONYMOUS = "anonymous"
DEFAULT_FILE = Path("toolbus.toml")
SECTIONS = (
    *("tools", "limits", "bus", "nats", "encryption", "workers", "builtin"),
    *("bridge", "tls", "jwt", "callers", "roles", "approval", "audit"),
)
_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")
_BARE_VARIABLE = re.compile(r"\$[A-Z_][A-Z0-9_]*")


@dataclass(frozen=True)
class BusSettings:
    """`[bus]`: how the broker stores things."""

    replicas: int = 1
    max_queued: int = 10_000
    keep_keys: float = 24 * 3600.0
    keep_dead_letters: float = 7 * 24 * 3600.0
    registration_rate: float = 0.001
    """The seconds from one to the next."""


@dataclass(frozen=True)
class BridgeSettings:
    """`[bridge]`: how a bridge meets its clients."""

    allowed_hosts: tuple[str, ...] = ()
    allowed_origins: tuple[str, ...] = ()
    keep_listed: float = 30.0
    task_after: float = 1.0
    preload: bool = False
    search_mode: bool = False
    trace_url: str = ""


def _keep_listed(value: object) -> Any:
    try:
        return math.inf if value == "unlimited" else values.duration("0s", "365d")(value)
    except ValueError as expected:
        raise ValueError(f'"unlimited" or {expected}') from None


def _trace_url(value: object) -> str:
    if not (isinstance(value, str) and re.fullmatch(r"https?://\S*\{trace_id\}\S*", value)):
        raise ValueError('a URL with {trace_id}, such as "http://jaeger:16686/trace/{trace_id}"')
    return value


_BUS_KEYS = {
    "replicas": values.count(1, 5),
    "max_queued": values.count(1, 10**8),
    "keep_keys": values.duration("1s", "365d"),
    "keep_dead_letters": values.duration("1s", "365d"),
    "registration_rate": values.interval,
}
_BRIDGE_KEYS = {
    "allowed_hosts": values.each(values.text),
    "allowed_origins": values.each(values.text),
    "keep_listed": _keep_listed,
    "task_after": values.duration("0s", "12h"),
    "preload": values.flag,
    "search_mode": values.flag,
    "trace_url": _trace_url,
}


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
        return [
            (f"[tools.{name if _BARE_KEY.fullmatch(name) else json.dumps(name)}]", self.tools[name])
            for name in self._matching(tool, version)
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

    def disagreement(self, tool: str, version: str, actual: Policy) -> str:
        """How `actual` differs from what this file says about `tool`, if it does."""
        said = {key for layer in self.layers(tool, version) for key in layer}
        try:
            ours = self.resolve(tool, {"idempotent": actual.idempotent}, version)
        except SetupError:
            return ""  # The file relies on something that the tool's decorator says.
        said -= set(policy.GUARD_KEYS)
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
        settings.pop("examples", None)  # A policy travels with every call.
        where, rates = f"{self.path}, tool {tool!r}", []
        if name := settings.pop("limit", None):
            rates.append(self.limit(name, where))
        if "rate" in settings:
            rates.append(Rate(tool_scope(tool), settings.pop("rate"), settings.pop("burst", 1)))
        if "burst" in settings:
            raise SetupError(f"{where}: burst needs a rate.")
        resolved = Policy(rates=tuple(rates), **settings)
        safe = resolved.idempotent or resolved.matched_errors_changed_nothing
        if resolved.retry_if_error_matches and not safe:
            raise SetupError(
                f"{where}: retry_if_error_matches would repeat a tool that is not idempotent. "
                "Set idempotent = true, or matched_errors_changed_nothing = true."
            )
        return resolved


@dataclass(frozen=True)
class Config:
    path: Path = DEFAULT_FILE
    sections: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path | None) -> "Config":
        """Read `path`, or else ./toolbus.toml if there is one."""
        if path is None and not DEFAULT_FILE.exists():
            return cls()
        path = path or DEFAULT_FILE
        try:
            sections = tomllib.loads(values.read_file(path))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise SetupError(f"{path} is not valid TOML: {error}.") from None
        for name, section in sections.items():
            if name not in SECTIONS:
                hint = values.nearest(name, SECTIONS)
                raise SetupError(f"{path}: unknown section {name!r}. {hint}")
            if not isinstance(section, dict):
                raise SetupError(f"{path}: write {name} as a table, with [single brackets].")
        return cls(path, sections)

    def bus(self) -> BusSettings:
        return BusSettings(**self.section("bus", _BUS_KEYS))

    def bridge(self) -> BridgeSettings:
        return BridgeSettings(**self.section("bridge", _BRIDGE_KEYS))

    def policies(self) -> Policies:
        limits = {}
        for name, table, where in self.tables("limits"):
            limit = values.read_table(table, policy.RATE_KEYS, where)
            if not TOOL_NAME.fullmatch(name):
                raise SetupError(f"{where}: name a limit with letters, digits, '_' and '-'.")
            if "rate" not in limit:
                raise SetupError(f'{where}: a limit needs a rate, such as rate = "20/s".')
            limits[name] = Rate(limit_scope(name), limit["rate"], limit.get("burst", 1))
        tools: dict[str, Layer] = {
            name: policy.read_layer(table, where) for name, table, where in self.tables("tools")
        }
        return Policies(self.path, tools, limits)

    def section(self, section: str, readers: Mapping[str, values.Reader]) -> dict[str, Any]:
        """The settings that `[section]` gives, each read by the reader of its key."""
        where = f"{self.path}, [{section}]"
        table = _expand(self.sections.get(section, {}), where)
        return values.read_table(table, readers, where)

    def tables(self, section: str) -> Iterator[tuple[str, Any, str]]:
        """Each `[section.NAME]`: its name, its settings, and how to name it in a message."""
        for name, table in self.sections.get(section, {}).items():
            where = f"{self.path}, [{section}.{name}]"
            yield name, _expand(table, where), where


def _expand(table: Any, where: str) -> Any:
    """Refuses "$NAME": as a token, that text itself would let in anyone who guessed it."""
    for key, value in table.items() if isinstance(table, dict) else ():
        if any(map(_BARE_VARIABLE.fullmatch, values.each(str)(value))):
            raise SetupError(f'{where}: {key} has a variable without braces. Write "${{NAME}}".')
    return values.expand(table, where)
