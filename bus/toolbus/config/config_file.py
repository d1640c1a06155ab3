"""toolbus.toml. Each process reads only its own sections, so one file can serve them all."""

import math
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from toolbus.config import values
from toolbus.config.policies import RATE_KEYS, Policies, read_layer
from toolbus.config.values import DEFAULT_FILE
from toolbus.model.errors import SetupError
from toolbus.model.names import TOOL_NAME, limit_scope
from toolbus.model.policy import DEFAULTS, FIXED, Layer, Rate
from toolbus.text.json_pointer import objects_in

ANONYMOUS = "anonymous"
SERVERS_FILE = re.compile(r"(?i).*\.(jsonc?|toml|ya?ml)")
"""Matches a target that lists servers, or describes a REST API."""
SECTIONS = (
    *("tools", "limits", "bus", "nats", "encryption", "workers", "builtin"),
    *("bridge", "tls", "jwt", "callers", "roles", "approval", "audit"),
)
_BARE_VARIABLE = re.compile(r"\$[A-Z_][A-Z0-9_]*")


def _keep_listed(value: object) -> Any:
    try:
        return math.inf if value == "unlimited" else values.duration("0s", "365d")(value)
    except ValueError as expected:
        raise ValueError(f'"unlimited" or {expected}') from None


def _trace_url(value: object) -> str:
    if not (isinstance(value, str) and re.fullmatch(r"https?://\S*\{trace_id\}\S*", value)):
        raise ValueError('a URL with {trace_id}, such as "http://jaeger:16686/trace/{trace_id}"')
    return value


def _public_url(value: object) -> str:
    if not (
        isinstance(value, str) and re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w.~/-]*)?", value, re.A)
    ):
        raise ValueError(
            'the address at which browsers reach the bus, such as "https://bus.example"'
        )
    return value.rstrip("/").removesuffix("/mcp")


@dataclass(frozen=True)
class BusSettings:
    """`[bus]`: how the broker stores things."""

    replicas: Annotated[int, values.count(1, 5)] = 1
    max_queued: Annotated[int, values.count(1, 10**8)] = 10_000
    keep_keys: Annotated[float, values.duration("1s", "365d")] = 24 * 3600.0
    keep_dead_letters: Annotated[float, values.duration("1s", "365d")] = 7 * 24 * 3600.0
    registration_rate: Annotated[float, values.interval] = 0.001
    """The seconds from one to the next."""


@dataclass(frozen=True)
class BridgeSettings:
    """`[bridge]`: how a bridge meets its clients."""

    allowed_hosts: Annotated[tuple[str, ...], values.each(values.text)] = ()
    allowed_origins: Annotated[tuple[str, ...], values.each(values.text)] = ()
    keep_listed: Annotated[float, _keep_listed] = 30.0
    task_after: Annotated[float, values.duration("0s", "12h")] = 1.0
    preload: Annotated[bool, values.flag] = False
    search_mode: Annotated[bool, values.flag] = False
    trace_url: Annotated[str, _trace_url] = ""
    public_url: Annotated[str, _public_url] = ""
    hooks: Annotated[tuple[str, ...], values.each(values.text)] = ()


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
            if name == "jwt" and isinstance(section, list):
                raise SetupError(f"{path}: give each issuer a table [jwt.NAME], not [[jwt]].")
            if not isinstance(section, dict):
                raise SetupError(f"{path}: write {name} as a table, with [single brackets].")
        return cls(path, sections)

    def read_again(self) -> "Config":
        """A file that has gone is a mistake, since its restrictions would go with it."""
        if self.sections and not self.path.is_file():
            raise SetupError(f"There is no file {self.path}.")
        return Config.load(self.path) if self.path.is_file() else self

    def bus(self) -> BusSettings:
        return BusSettings(**self.section("bus", values.readers_of(BusSettings)))

    def bridge(self) -> BridgeSettings:
        return BridgeSettings(**self.section("bridge", values.readers_of(BridgeSettings)))

    def policies(self) -> Policies:
        limits = {}
        for name, table, where in self.tables("limits"):
            limit = values.read_table(table, RATE_KEYS, where)
            if not TOOL_NAME.fullmatch(name):
                raise SetupError(f"{where}: name a limit with letters, digits, '_' and '-'.")
            if "rate" not in limit:
                raise SetupError(f'{where}: a limit needs a rate, such as rate = "20/s".')
            limits[name] = Rate(limit_scope(name), limit["rate"], limit.get("burst", 1))
        tools: dict[str, Layer] = {
            name: read_layer(table, where) for name, table, where in self.tables("tools")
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
        inner = objects_in(value) if key in (FIXED, DEFAULTS) else ()
        given = [value, *(each for fields in inner for each in fields.values())]
        if any(_BARE_VARIABLE.fullmatch(text) for each in given for text in values.each(str)(each)):
            raise SetupError(f'{where}: {key} has a variable without braces. Write "${{NAME}}".')
    return values.expand(table, where)
