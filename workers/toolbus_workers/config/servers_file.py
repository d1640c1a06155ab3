"""`mcpServers` files, as Claude Desktop, Claude Code, Cursor, VS Code and others save them."""

import difflib
import io
import itertools
import logging
import os
import re
import shlex
import shutil
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import dotenv
import msgspec

from toolbus.config import values
from toolbus.model.errors import SetupError
from toolbus_workers.config import jsonc, tool_filter
from toolbus_workers.config.entry import BrokenEntry, LocalServer, OAuth, RemoteServer, ServerEntry
from toolbus_workers.config.host_settings import HostSettings
from toolbus_workers.config.jsonc import Object

log = logging.getLogger(__name__)
T = TypeVar("T")
_Scalar = str | int | float | bool
# Gemini CLI fills in `$NAME` anywhere. Elsewhere a `$` may be part of a password, so only a value
# such as `$TOKEN` or `Bearer $TOKEN` is taken for a variable.
_ANYWHERE = re.compile(r"\$\{[^}]*\}|()\$([A-Za-z_]\w*)", re.ASCII)
_AS_A_CREDENTIAL = re.compile(r"\A(\w+ |)\$([A-Z_][A-Z0-9_]+)\Z")


def read_entries(path: Path) -> list[ServerEntry | BrokenEntry]:
    """Each enabled server of the file, and a sentence for each that is withheld."""
    entries: list[ServerEntry | BrokenEntry] = []
    document = jsonc.parse(values.read_file(path), path)
    servers, host = _servers(path, document), HostSettings(path, document)
    for name, table in servers.items():
        origin = f"{path.name}, server {name!r}"
        if name in servers.repeated:
            entries.append(
                BrokenEntry(name, f"{origin} is defined more than once. Only the last one counts.")
            )
        try:
            if host.allows(origin, name) and (
                entry := _entry(name, _Table(table, origin, path), host)
            ):
                entries.append(entry)
        except SetupError as error:
            entries.append(BrokenEntry(name, f"{error} It is withheld."))
    return entries


def _servers(path: Path, document: object) -> Object:
    root = document if isinstance(document, Object) else Object([])
    if twice := root.repeated & {"mcpServers", "servers"}:
        raise SetupError(f'{path} has "{min(twice)}" twice. Put all the servers in one.')
    groups = [root.get("mcpServers"), root.get("servers")]
    if isinstance(root.get("mcp"), dict):  # VS Code's settings.json
        groups.append(root["mcp"].get("servers"))
    if not (objects := [group for group in groups if isinstance(group, Object)]):
        found = ", ".join(map(repr, list(root)[:5])) or "no keys"
        raise SetupError(f'{path} needs an "mcpServers" object, by server name; it has {found}.')
    servers = Object([pair for group in objects for pair in group.items()])
    servers.repeated.update(*(group.repeated for group in objects))
    return servers


class _Table:
    """An entry as the file has it. Keys that nobody asks for are the host's own, and ignored."""

    def __init__(self, table: object, origin: str, path: Path) -> None:
        if not isinstance(table, dict):
            raise SetupError(f"{origin}: expected an object with a command or a url.")
        if isinstance(table.get("transport"), dict):
            table = table | {"transport": None} | table["transport"]
        self.origin = origin
        self.written = {key: value for key, value in table.items() if value is not None}
        folder = path.resolve().parent
        self.workspace = folder.parent if folder.name in (".vscode", ".cursor") else folder
        self._bare_variable = _ANYWHERE if folder.name in (".gemini", ".qwen") else _AS_A_CREDENTIAL
        self._variables = {
            "workspaceFolder": str(self.workspace),
            "workspaceFolderBasename": self.workspace.name,
            "userHome": str(Path.home()),
            **dict.fromkeys(("pathSeparator", "/"), os.sep),
            **os.environ,
        }

    def _expanded(self, key: str) -> Any:
        if asked := re.search(r"\$\{input:[^}]*\}", str(self.written[key])):
            raise SetupError(
                f"{self.origin}: {key} has {asked[0]}, which VS Code fills in by asking you."
                " Write ${NAME} there, and set NAME in the worker's environment."
            )
        return values.expand(self.written[key], self.origin, self._variables)

    def get(self, kind: Any, default: T, *spellings: str) -> T:
        """A value that may be secret, so an error names only its type."""
        for key in spellings:
            if self.written.get(key, "") != "":
                try:
                    found: T = msgspec.convert(self._expanded(key), kind)
                except msgspec.ValidationError as error:
                    raise SetupError(f"{self.origin}, key {key!r}: {error}.") from None
                return found
        return default

    def strings(self, key: str) -> dict[str, str]:
        if isinstance(given := self.written.get(key), dict):
            self.written[key] = {name: self._with_braces(value) for name, value in given.items()}
        pairs: dict[str, _Scalar | None] = self.get(dict[str, _Scalar | None], {}, key)
        return {name: _as_text(value) for name, value in pairs.items() if value is not None}

    def _with_braces(self, value: object) -> object:
        if not isinstance(value, str):
            return value
        return self._bare_variable.sub(lambda m: f"{m[1]}${{{m[2]}}}" if m[2] else m[0], value)

    def settings(self, readers: Mapping[str, values.Reader]) -> dict[str, Any]:
        given = {key: self._expanded(key) for key in readers if key in self.written}
        return values.read_table(given, readers, self.origin)

    def any_spelling(self, keys: Container[str], reader: values.Reader) -> dict[str, Any]:
        return self.settings({k: reader for k in self.written if tool_filter.plain(k) in keys})

    def path(self, key: str) -> Path | None:
        written = self.get(str, "", key)
        return self.workspace / os.path.expanduser(written) if written else None  # noqa: PTH111


def _prefix(value: object) -> str:
    return "" if value == "" else values.text(value)


def _priority(value: object) -> int:
    if not re.fullmatch(r"-?\d{1,9}", str(value)):
        raise ValueError("a whole number")
    return int(str(value))


def _renames(value: object) -> dict[str, str]:
    names = list(value.values()) if isinstance(value, dict) else [None]
    valid = {n for n in names if isinstance(n, str) and re.fullmatch(r"[A-Za-z0-9_-]{1,64}", n)}
    if not isinstance(value, dict) or len(valid) < len(names):
        raise ValueError("an object whose values are distinct names that match [A-Za-z0-9_-]{1,64}")
    return value


_SETTINGS: dict[str, values.Reader] = {
    "prefix": _prefix,
    "rename": _renames,
    "priority": _priority,
    "lazy": values.flag,
    "stateful": values.flag,
    "maxInstances": values.count(1, 10_000),
    "idleTimeout": values.duration("100ms", "30d"),
    "isolate": values.flag,
}
_SPELLINGS = {key.lower(): key for key in _SETTINGS}
_FIELDS = {"maxInstances": "max_instances", "idleTimeout": "idle_timeout"}
_URL_KEYS = ("httpUrl", "url", "serverUrl")
_TRANSPORTS = {
    **dict.fromkeys(("stdio", "local"), "stdio"),
    **dict.fromkeys(("http", "streamablehttp", "httpstream", "streamable"), "http"),
    **dict.fromkeys(("", "remote"), None),
    "sse": "sse",
}


def _entry(name: str, table: _Table, host: HostSettings) -> ServerEntry | None:
    switches = table.any_spelling(tool_filter.SWITCHES, values.flag)
    if any(value != tool_filter.SWITCHES[tool_filter.plain(k)] for k, value in switches.items()):
        return None
    tool_filter.refuse_unknown_restrictions(table.written, table.origin)
    kind = table.get(str, "", "type", "transport", "transportType")
    if (plain := tool_filter.plain(kind)) not in _TRANSPORTS:
        hint = values.nearest(kind, ["stdio", "http", "sse"])
        raise SetupError(f"{table.origin}: unknown type {kind!r}. {hint}")
    transport = _TRANSPORTS[plain]
    has_url = any(table.written.get(key) for key in _URL_KEYS)
    server: LocalServer | RemoteServer
    if transport == "stdio" or (not transport and (table.written.get("command") or not has_url)):
        command = _command(table)
        if _is_toolbus(command):
            log.warning("%s starts toolbus itself, so it is skipped.", table.origin)
            return None
        server = LocalServer(command, _env_file(table) | table.strings("env"), table.path("cwd"))
    else:
        server = _remote(table, transport or ("http" if "httpUrl" in table.written else None))
    if not host.allows(table.origin, name, server):
        return None
    for key in table.written.keys() - _SETTINGS.keys():
        for close in difflib.get_close_matches(key.lower(), _SPELLINGS, 1, 0.85):
            log.warning("%s: %r is ignored. Did you mean %r?", table.origin, key, _SPELLINGS[close])
    settings = {_FIELDS.get(key, key): value for key, value in table.settings(_SETTINGS).items()}
    prefix = settings.pop("prefix", name)
    settings |= _chosen_tools(name, prefix, settings.get("rename", {}), table, host)
    return ServerEntry(name, table.origin, server, prefix, **settings)


def _chosen_tools(
    name: str, prefix: str, renames: dict[str, str], table: _Table, host: HostSettings
) -> dict[str, tuple[str, ...]]:
    allow_lists = table.any_spelling(tool_filter.ALLOW_LISTS, tool_filter.names).values()
    deny_lists = table.any_spelling(tool_filter.DENY_LISTS, tool_filter.names).values()
    denied = [*itertools.chain(*deny_lists), *host.tools_off(table.origin, name)]
    # People also deny a tool by the name under which they see it listed.
    start = f"{prefix.removesuffix('_')}_" if prefix else ""
    aliases = {each: each.removeprefix(start) for each in denied if "*" not in each}
    aliases |= {listed: own for own, listed in renames.items()}
    if not (include := tool_filter.in_all([*allow_lists, *host.allow_lists(name)])):
        log.warning("%s: its allow lists leave no tool, so none is served.", table.origin)
        return {"exclude": ("*",)}
    exclude = (own for each in denied for own in (each, aliases.get(each, each)))
    return {"include": include, "exclude": tuple(dict.fromkeys(exclude))}


def _command(table: _Table) -> list[str]:
    written: str | list[str] = table.get(str | list[str], "", "command")
    args: list[_Scalar] = table.get(list[_Scalar], [], "args")
    words = _words(written.strip(), table) if isinstance(written, str) else written
    if not words:
        keys = ", ".join(table.written) or "none"
        raise SetupError(f"{table.origin}: there is no command. Its keys are: {keys}.")
    return [os.path.expanduser(words[0]), *words[1:], *map(_as_text, args)]  # noqa: PTH111


def _words(command: str, table: _Table) -> list[str]:
    """Cursor takes a whole command line here, but a program's path can have spaces too."""
    program = os.path.expanduser(command)  # noqa: PTH111
    folder = table.path("cwd") or Path()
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


def _remote(table: _Table, transport: str | None) -> RemoteServer:
    url = table.get(str, "", *_URL_KEYS).strip()
    headers = {name.strip(): value.strip() for name, value in table.strings("headers").items()}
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


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
