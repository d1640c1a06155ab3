"""Reads a file of servers, whichever host saved it, into entries."""

import difflib
import io
import itertools
import json
import logging
import os
import re
import shlex
import shutil
from collections.abc import Container, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import dotenv
import msgspec

from toolbus.config import values
from toolbus.model.errors import SetupError
from toolbus.model.policy import Policy
from toolbus_workers.config import dialects, documents, jsonc, tool_filter
from toolbus_workers.config.entry import BrokenEntry, LocalServer, OAuth, RemoteServer, ServerEntry
from toolbus_workers.config.host_settings import HostSettings
from toolbus_workers.config.hosts import Place, place_of
from toolbus_workers.config.variables import Variables

log = logging.getLogger(__name__)
T = TypeVar("T")


def read_entries(path: Path) -> list[ServerEntry | BrokenEntry]:
    """Each enabled server of the file. Raises SetupError if the file as a whole is unusable."""
    entries: list[ServerEntry | BrokenEntry] = []
    document, place = documents.load(path), place_of(path)
    servers, host = dialects.mounted_servers(document, place), HostSettings(document, place)
    for name, written in servers.items():
        origin = f"{path.name}, server {name!r}"
        if written.is_repeated:
            problem = f"{origin} is defined more than once. Only the last one counts."
            entries.append(BrokenEntry(name, problem, is_withheld=False))
        try:
            if host.allows(origin, name) and (
                entry := _entry(name, _Table(written, origin, place), host)
            ):
                entries.append(entry)
        except SetupError as error:
            entries.append(BrokenEntry(name, f"{error} It is withheld."))
    return entries


class _Table:
    """An entry's values, by type. Keys that nobody asks for are the host's own, and ignored."""

    def __init__(self, written: dialects.Written, origin: str, place: Place) -> None:
        self.written = dialects.flattened(written.table, origin)
        self.host_fills_commands = written.host_fills_commands
        self.origin, self.place = origin, place
        self.variables = Variables(place, origin)

    def get(self, kind: Any, default: T, *spellings: str, fills: bool = True) -> T:
        """A value that may be secret, so an error names only its type."""
        for key in spellings:
            if (value := self.written.get(key, "")) != "":
                value = self.variables.fill(value, key) if fills else value
                try:
                    found: T = msgspec.convert(value, kind)
                except msgspec.ValidationError as error:
                    raise SetupError(f"{self.origin}, key {key!r}: {error}.") from None
                return found
        return default

    def strings(self, key: str) -> dict[str, str]:
        pairs: dict[str, object] = self.get(dict[str, Any], {}, key)
        return {k: self.as_text(v, f"{key}.{k}") for k, v in pairs.items() if v is not None}

    def as_text(self, value: object, key: str) -> str:
        """A value for a program or a header, which take only text."""
        match value:
            case str():
                return value
            case int():
                return json.dumps(value)
            case jsonc.Float() if not value.is_integer():
                return value.text
            case jsonc.Float():
                problem = "a number such as 1.0 could mean 1 or a version. Put it in quotes"
            case _:
                problem = "expected text, a number or a flag"
        raise SetupError(f"{self.origin}, key {key!r}: {problem}.")

    def settings(self, readers: Mapping[str, values.Reader]) -> dict[str, Any]:
        given = {k: self.variables.fill(self.written[k], k) for k in readers if k in self.written}
        return values.read_table(given, readers, self.origin)

    def any_spelling(self, keys: Container[str], reader: values.Reader) -> dict[str, Any]:
        return self.settings({k: reader for k in self.written if tool_filter.plain(k) in keys})

    def path(self, key: str) -> Path | None:
        written = self.get(str, "", key)
        return self.place.workspace / os.path.expanduser(written) if written else None  # noqa: PTH111


def _prefix(value: object) -> str:
    return "" if value == "" else values.text(value)


def _priority(value: object) -> int:
    if not (whole := re.fullmatch(r"(-?\d{1,9})(\.0+)?", str(value))):
        raise ValueError("a whole number")
    return int(whole[1])


def _renames(value: object) -> dict[str, str]:
    names = list(value.values()) if isinstance(value, dict) else [None]
    valid = {n for n in names if isinstance(n, str) and re.fullmatch(r"[A-Za-z0-9_-]{1,64}", n)}
    if not isinstance(value, dict) or len(valid) < len(names):
        raise ValueError("an object whose values are distinct names that match [A-Za-z0-9_-]{1,64}")
    return value


def _era(value: object) -> str:
    if value not in ("newer", "older"):
        raise ValueError('"newer" or "older"')
    return str(value)


_SETTINGS: dict[str, values.Reader] = {
    "prefix": _prefix,
    "rename": _renames,
    "priority": _priority,
    "lazy": values.flag,
    "stateful": values.flag,
    "maxInstances": values.count(1, 10_000),
    "idleTimeout": values.duration("100ms", "30d"),
    "isolate": values.flag,
    "era": _era,
}
_SPELLINGS = {key.lower(): key for key in _SETTINGS}
_FIELDS = {"maxInstances": "max_instances", "idleTimeout": "idle_timeout"}
_LONGEST_TIMEOUT = values.seconds("12h")
_SHELL = re.compile(r"(^|[ /])(ba|z|da|k|fi)?sh( -\S+)* -[a-z]*c$")
_URL_KEYS = ("httpUrl", "url", "serverUrl")
_TRANSPORTS = {
    **dict.fromkeys(("stdio", "local"), "stdio"),
    **dict.fromkeys(("http", "streamablehttp", "httpstream", "streamable"), "http"),
    **dict.fromkeys(("", "remote"), None),
    "sse": "sse",
}


def _entry(name: str, table: _Table, host: HostSettings) -> ServerEntry | None:
    tables = [table, *_namesakes(name, table, host)]
    if off := next(filter(_is_off, tables), None):
        if off is not table:
            log.warning("%s is switched off, so it is skipped.", off.origin)
        return None
    for each in tables:
        tool_filter.refuse_unknown_restrictions(each.written, each.origin)
    dialects.refuse_what_needs_the_host(table.written, table.origin)
    passed, headers = dialects.from_environment(table.written, table.origin)
    kind = table.get(str, "", "type", "transport", "transportType")
    if (plain := tool_filter.plain(kind)) not in _TRANSPORTS:
        hint = values.nearest(kind, ["stdio", "http", "sse"])
        raise SetupError(f"{table.origin}: unknown type {kind!r}. {hint}")
    transport = _TRANSPORTS[plain]
    has_url = any(table.written.get(key) for key in _URL_KEYS)
    server: LocalServer | RemoteServer
    if transport == "stdio" or (not transport and (table.written.get("command") or not has_url)):
        server = _local(table, passed)
        if _is_toolbus(server.command):
            log.warning("%s starts toolbus itself, so it is skipped.", table.origin)
            return None
    else:
        is_http = "httpUrl" in table.written
        server = _remote(table, transport or ("http" if is_http else None), headers)
    if not host.allows(table.origin, name, server):
        return None
    for key in table.written.keys() - _SETTINGS.keys():
        for close in difflib.get_close_matches(key.lower(), _SPELLINGS, 1, 0.85):
            log.warning("%s: %r is ignored. Did you mean %r?", table.origin, key, _SPELLINGS[close])
    settings = {_FIELDS.get(key, key): value for key, value in table.settings(_SETTINGS).items()}
    prefix = settings.pop("prefix", name)
    settings |= _chosen_tools(name, prefix, settings.get("rename", {}), tables, host)
    settings |= {"host_rules": host.tool_rules(table.origin, name), "timeout": _timeout(table)}
    return ServerEntry(name, table.origin, server, prefix, **settings)


def _namesakes(name: str, table: _Table, host: HostSettings) -> Iterator[_Table]:
    """Only their restrictions are read. Another file never changes what is run, or where."""
    for path, written in host.namesakes(name).items():
        other = _Table(dialects.Written(written), f"{path}, server {name!r}", table.place)
        # A project's key overrides the user's, but not that of an administrator.
        if table.place.is_in_project and path.is_relative_to(Path.home()):
            overridden = table.written.keys() - {dialects.TOOLS_OFF}
            other.written = {k: v for k, v in other.written.items() if k not in overridden}
        yield other


def _is_off(table: _Table) -> bool:
    switches = table.any_spelling(tool_filter.SWITCHES, values.flag)
    return any(value != tool_filter.SWITCHES[tool_filter.plain(k)] for k, value in switches.items())


def _timeout(table: _Table) -> float | None:
    """A host's short timeout guards a person's patience, so only a long one is taken over."""
    written = table.written.get("tool_timeout_sec", table.written.get("timeout"))
    if isinstance(written, dict):  # opencode 2
        written = written.get("execution")
    seconds = values.seconds(written)
    has_unit = "tool_timeout_sec" in table.written or str(written)[-1:].isalpha()
    if not has_unit and seconds >= table.place.host.milliseconds_from:
        seconds /= 1000
    return min(seconds, _LONGEST_TIMEOUT) if seconds > Policy().timeout else None


def _chosen_tools(
    name: str, prefix: str, renames: dict[str, str], tables: list[_Table], host: HostSettings
) -> dict[str, tuple[str, ...]]:
    def lists(keys: Container[str]) -> list[tuple[str, ...]]:
        return [e for each in tables for e in each.any_spelling(keys, tool_filter.names).values()]

    origin, allow_lists = tables[0].origin, lists(tool_filter.ALLOW_LISTS)
    denied = [*itertools.chain(*lists(tool_filter.DENY_LISTS)), *host.tools_off(origin, name)]
    # People also deny a tool by the name under which they see it listed.
    start = f"{prefix.removesuffix('_')}_" if prefix else ""
    aliases = {each: each.removeprefix(start) for each in denied if "*" not in each}
    aliases |= {listed: own for own, listed in renames.items()}
    if not (include := tool_filter.in_all([*allow_lists, *host.allow_lists(name)])):
        log.warning("%s: its allow lists leave no tool, so none is served.", origin)
        return {"exclude": ("*",)}
    exclude = (own for each in denied for own in (each, aliases.get(each, each)))
    return {"include": include, "exclude": tuple(dict.fromkeys(exclude))}


def _local(table: _Table, passed: dict[str, str]) -> LocalServer:
    env = passed | _env_file(table) | table.strings("env")
    project = table.place.project if table.place.is_in_project else None
    cwd = table.path("cwd") or project
    # A program such as mcp-remote fills in its arguments itself, from the `env` that it is given.
    left = {name for name in env if not (table.host_fills_commands and name in table.variables)}
    written: str | list[str] = table.get(str | list[str], "", "command", fills=False)
    if isinstance(written, str):
        words = _words(table.variables.fill(written, "command").strip(), cwd or Path(), table)
    else:
        words = _arguments([], written, "command", table, left)
    if not words:
        keys = ", ".join(table.written) or "none"
        raise SetupError(f"{table.origin}: there is no command. Its keys are: {keys}.")
    given: list[object] = table.get(list[Any], [], "args", fills=False)
    args = [table.as_text(each, "args") for each in given]
    program, *rest = _arguments(words, args, "args", table, left)
    return LocalServer([os.path.expanduser(program), *rest], env, cwd)  # noqa: PTH111


def _arguments(
    before: list[str], written: Iterable[str], key: str, table: _Table, left: Container[str]
) -> list[str]:
    """A shell's script is left to that shell, unless the host would have filled it in."""
    words = list(before)
    for word in written:
        if not table.host_fills_commands and _SHELL.search(" ".join(words[-4:])):
            words.append(table.variables.fill_script(word, key))
        else:
            words.append(table.variables.fill(word, key, left if words else ()))
    return words


def _words(command: str, folder: Path, table: _Table) -> list[str]:
    """Cursor takes a whole command line here, but a program's path can have spaces too."""
    program = os.path.expanduser(command)  # noqa: PTH111
    if command and (len(command.split()) == 1 or shutil.which(folder / program)):
        return [command]
    try:
        return shlex.split(command)
    except ValueError as error:
        raise SetupError(f"{table.origin}, key 'command': {error}.") from None


def _is_toolbus(command: list[str]) -> bool:
    """Also behind a launcher, as in `uvx toolbus@1.0 bridge` and `python -m toolbus_cli bridge`."""
    line = " ".join([Path(command[0]).name, *command[1:]])
    return bool(re.search(r"^toolbus( |$)|[ /]toolbus(_cli|[@=\[]\S*)? bridge( |$)", line))


def _env_file(table: _Table) -> dict[str, str]:
    if not (path := table.path("envFile")):
        return {}
    try:
        text = values.read_file(path)
    except SetupError as error:
        raise SetupError(f"{table.origin}: {error}") from None
    found = dotenv.dotenv_values(stream=io.StringIO(text), interpolate=False)
    return {name: value for name, value in found.items() if value is not None}


def _remote(table: _Table, transport: str | None, passed: dict[str, str]) -> RemoteServer:
    url = table.get(str, "", *_URL_KEYS).strip()
    replaced = {name.lower() for name in passed}
    written = {k: v for k, v in table.strings("headers").items() if k.lower() not in replaced}
    headers = {name.strip(): value.strip() for name, value in (written | passed).items()}
    for name, value in headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise SetupError(f'{table.origin}: write each header as "Name": "value".')
        if not (value.isascii() and value.isprintable()):
            raise SetupError(f"{table.origin}: header {name!r} must be one line of ASCII.")
    oauth = _oauth(table)
    _check_url(url, "url", table)
    return RemoteServer(url, transport, headers, oauth)


def _oauth(table: _Table) -> OAuth | None:
    written = table.written.get("oauth")
    # Without a secret, it is a host's own setting for a login in the browser.
    if not isinstance(written, dict) or not {"clientSecret", "client_secret"} & set(written):
        return None
    camel = {re.sub(r"_(.)", lambda m: m[1].upper(), key): value for key, value in written.items()}
    table.written["oauth"] = {"scopes": camel.get("scope") or []} | camel
    oauth: OAuth | None = table.get(OAuth, None, "oauth")
    assert oauth
    _check_url(oauth.issuer, "oauth.issuer", table)
    return oauth


def _check_url(url: str, key: str, table: _Table) -> None:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not (is_valid and url.isprintable()):
        raise SetupError(f"{table.origin}: {key} must be a URL such as https://example.com/path.")
