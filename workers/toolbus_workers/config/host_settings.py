"""What a host switches off outside a server's entry: in the rest of its file, or in other files."""

import logging
import os
import re
import tomllib
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from toolbus.config import values
from toolbus.model.errors import SetupError
from toolbus_workers.config import jsonc
from toolbus_workers.config.entry import LocalServer, RemoteServer
from toolbus_workers.config.tool_filter import names

log = logging.getLogger(__name__)
T = TypeVar("T")

_ENABLEMENT = "mcp-server-enablement.json"
_CLAUDE_CODE = (
    ".claude/settings.json",
    ".claude/settings.local.json",
    "~/.claude/settings.json",
    "~/.claude.json",
    "/etc/claude-code/managed-settings.json",
    "/Library/Application Support/ClaudeCode/managed-settings.json",
)
_COPILOT = (".github/copilot/settings*.json", "~/.copilot/settings.json")
_OTHER_FILES = {
    ".mcp.json": (*_CLAUDE_CODE, *_COPILOT),
    ".claude.json": _CLAUDE_CODE,
    ".copilot": _COPILOT,
    ".cursor": (".cursor/cli.json", "~/.cursor/cli-config.json"),
    ".gemini": (
        ".gemini/settings.json",
        ".gemini/policies/*.toml",
        "~/.gemini/settings.json",
        "~/.gemini/policies/*.toml",
        f"~/.gemini/{_ENABLEMENT}",
        "/etc/gemini-cli/settings.json",
        "/Library/Application Support/GeminiCli/settings.json",
    ),
}
"""By the name of a servers file or of its folder. Relative paths start in the project."""
_SERVERS_OFF = ("mcp.excluded", "excludeMCPServers", "disabledMcpServers", "disabledMcpjsonServers")
_SERVERS_ON = ("mcp.allowed", "allowMCPServers")
_ALL_OFF = ("admin.mcp.enabled", "chat.mcp.enabled", "chat.mcp.access")
_TOOLS_OFF = ("tools.exclude", "excludeTools", "disabledTools")


class _Match(msgspec.Struct, rename="camel"):
    server_name: str | None = None
    server_command: list[str] | None = None
    server_url: str | None = None

    def fits(self, name: str, server: LocalServer | RemoteServer) -> bool:
        if isinstance(server, LocalServer):
            return self.server_name == name or self.server_command == server.command
        return self.server_name == name or fnmatchcase(server.url, self.server_url or "")


class _Rule(msgspec.Struct, rename="camel"):
    """One of Gemini CLI's policy rules. Its conditions are left out, so it denies more here."""

    decision: str = ""
    mcp_name: str = ""
    tool_name: str | list[str] = ""

    @property
    def denies(self) -> list[str]:
        if self.decision != "deny":
            return []
        tools = list(names(self.tool_name))
        return [f"Mcp({self.mcp_name}:{e})" for e in tools or ["*"]] if self.mcp_name else tools


class _Switch(msgspec.Struct):
    enabled: bool = True


def _servers(value: object) -> list[str]:
    """Some people move a whole entry into the list."""
    return [each.lower() for each in (value if isinstance(value, dict) else names(value))]


def _typed(kind: Any) -> Callable[[object], Any]:
    return lambda value: msgspec.convert(value, kind)


class _Settings:
    """One document's restrictions. No two hosts use a key in different ways, so all are read."""

    def __init__(self, path: Path, document: object) -> None:
        self.path, self._document = path, document
        self.is_all_off = any(self._find(key) in (False, "none") for key in _ALL_OFF)
        self.off = {each for key in _SERVERS_OFF for each in self._read(key, _servers) or ()}
        self.only = {each for key in _SERVERS_ON for each in self._read(key, _servers) or ()}
        if path.name == _ENABLEMENT:
            switches = self._read("", _typed(dict[str, _Switch])) or {}
            self.off |= {name for name, each in switches.items() if not each.enabled}
        self.denied: list[_Match] = self._read("deniedMcpServers", _typed(list[_Match])) or []
        self.allowed: list[_Match] | None = self._read("allowedMcpServers", _typed(list[_Match]))
        self._tools_off = [each for key in _TOOLS_OFF for each in self._read(key, names) or ()]
        rules = self._read("permissions.deny", names) or ()
        self._tools_off += [each for each in rules if re.match(r"mcp__|(?i:mcp)\(", each)]
        for rule in self._read("rule", _typed(list[_Rule])) or ():
            self._tools_off += rule.denies

    def _find(self, key: str) -> object:
        found = self._document
        if isinstance(found, dict) and key in found:  # VS Code writes the dots.
            return found[key]
        for part in key.split(".") if key else ():
            found = found.get(part) if isinstance(found, dict) else None
        return found

    def _read(self, key: str, reader: Callable[[object], T]) -> T | None:
        try:
            return None if (found := self._find(key)) is None else reader(found)
        except ValueError as error:
            raise SetupError(f"{self.path}: cannot read the restriction {key} ({error}).") from None

    def forbids(self, name: str, server: LocalServer | RemoteServer | None) -> bool:
        if server is None:
            is_left_out = bool(self.only) and name.lower() not in self.only
            return self.is_all_off or name.lower() in self.off or is_left_out
        is_allowed = self.allowed is None or any(e.fits(name, server) for e in self.allowed)
        return not is_allowed or any(each.fits(name, server) for each in self.denied)

    def tools_off(self, name: str) -> list[str]:
        return [tool for rule in self._tools_off for tool in _tools_named(rule, name)]

    def tools_on(self, name: str) -> list[str] | None:
        """A Kiro agent has only the tools that it lists, as `@server` or `@server/tool`."""
        listed = self._find("tools")
        if not (isinstance(listed, list) and all(isinstance(each, str) for each in listed)):
            return None
        parts = (each.removeprefix("@").partition("/") for each in listed if each[:1] in "@*")
        return [tool or "*" for server, _, tool in parts if fnmatchcase(name, server)]


def _tools_named(rule: str, server: str) -> Iterator[str]:
    """The globs that a rule means on this server, however its host joins the two names."""
    # Hosts replace in a server's name what a model's API would refuse.
    spellings = {server, re.sub(r"[^\w-]", "_", server)}
    joined = re.fullmatch(r"(?i:mcp)\((.+?)(?::(.*))?\)|mcp__(.+?)(?:__(.*))?", rule)
    if joined and any(fnmatchcase(each, joined[1] or joined[3]) for each in spellings):
        yield joined[2] or joined[4] or "*"
    elif rule == "mcp_*":
        yield "*"
    elif not joined and "(" not in rule:
        yield rule
    for each in spellings:
        for prefix in (f"mcp__{each}__", f"mcp_{each}_", "mcp_*_", f"{each}__"):
            if rule.startswith(prefix):
                yield rule.removeprefix(prefix)


class HostSettings:
    """All that restricts the servers of one file."""

    def __init__(self, path: Path, document: object) -> None:
        path = path.absolute()
        holder = path.parent if path.name == ".mcp.json" else path.parent.parent
        # A user's own servers are in every project, and the worker's is its working folder.
        is_in_project = path.name == ".mcp.json" or path.parent.name in _OTHER_FILES
        project = holder if is_in_project and holder != Path.home() else Path.cwd()
        others = _OTHER_FILES.get(path.name) or _OTHER_FILES.get(path.parent.name, ())
        documents = {path: document}
        for each in others:
            place = project / os.path.expanduser(each)  # noqa: PTH111
            for found in sorted(place.parent.glob(place.name)):
                documents.setdefault(found, _load(found))
        self._all = [
            _Settings(source, part)
            for source, whole in documents.items()
            for part in (whole, *_of_project(whole, project))
        ]

    def allows(
        self, origin: str, name: str, server: LocalServer | RemoteServer | None = None
    ) -> bool:
        """Ask by name first, since an entry that is off need not be sound. Then with `server`."""
        if against := next((each for each in self._all if each.forbids(name, server)), None):
            log.warning("%s is switched off in %s, so it is skipped.", origin, against.path)
        return not against

    def tools_off(self, origin: str, name: str) -> list[str]:
        found = [(each.path, tools) for each in self._all if (tools := each.tools_off(name))]
        for source, tools in found:
            log.info("%s: %s switches off %s.", origin, source, ", ".join(dict.fromkeys(tools)))
        # In a tool's name too, `_` may stand for a character that the host has replaced.
        return [tool.replace("_", "[!A-Za-z0-9-]") for _, tools in found for tool in tools]

    def allow_lists(self, name: str) -> list[list[str]]:
        return [tools for each in self._all if (tools := each.tools_on(name)) is not None]


def _of_project(document: object, project: Path) -> list[object]:
    """Claude Code keeps what is switched off in each project in the user's file."""
    projects = document.get("projects") if isinstance(document, dict) else None
    folders = {str(project), str(project.resolve())}
    return [projects.get(each) for each in folders] if isinstance(projects, dict) else []


def _load(path: Path) -> object:
    text = values.read_file(path)
    if path.suffix != ".toml":
        return jsonc.parse(text, path) if text.strip() else {}
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"{path}: not valid TOML. {error}.") from None
