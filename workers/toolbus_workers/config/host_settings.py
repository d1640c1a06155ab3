"""What a host switches off outside a server's entry: in the rest of its file, or in other files."""

import logging
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import msgspec

from toolbus_workers.config import dialects, documents, tool_rules
from toolbus_workers.config.documents import Document, typed
from toolbus_workers.config.entry import LocalServer, Server, ToolRules
from toolbus_workers.config.hosts import ENABLEMENT, REQUIREMENTS, Place
from toolbus_workers.config.tool_filter import host_spelling, names

log = logging.getLogger(__name__)

_SERVERS_OFF = ("mcp.excluded", "excludeMCPServers", "disabledMcpServers", "disabledMcpjsonServers")
_SERVERS_ON = ("mcp.allowed", "allowMCPServers")
_ALL_OFF = ("admin.mcp.enabled", "chat.mcp.enabled", "chat.mcp.access")
_TOOLS_OFF = ("tools.exclude", "excludeTools", "disabledTools", "amp.tools.disable")


class _Match(msgspec.Struct, rename="camel"):
    server_name: str | None = None
    server_command: list[str] | None = None
    server_url: str | None = None

    def fits(self, name: str, server: Server) -> bool:
        if isinstance(server, LocalServer):
            return self.server_name == name or self.server_command == server.command
        return self.server_name == name or fnmatchcase(server.url, self.server_url or "")


class _AmpMatch(msgspec.Struct):
    matches: dict[str, str]
    action: str

    def fits(self, server: Server) -> bool:
        if isinstance(server, LocalServer):
            program, *args = server.command
            texts = {"command": [program, " ".join(server.command)], "args": [" ".join(args)]}
        else:
            texts = {"url": [server.url]}
        return all(
            any(fnmatchcase(text, glob) for text in texts.get(key, ()))
            for key, glob in self.matches.items()
        )


class _Requirement(msgspec.Struct):
    """An administrator's leave for one of Codex's servers. Only exact texts fit here."""

    identity: dict[str, Any]

    def fits(self, server: Server) -> bool:
        if isinstance(server, LocalServer):
            return self.identity.get("command") == server.command[0]
        return self.identity.get("url") == server.url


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


class _Settings:
    """One document's restrictions. No two hosts use a key in different ways, so all are read."""

    def __init__(self, document: Document) -> None:
        self.path, self.document, read = document.path, document, document.restriction
        self.is_all_off = any(document.find(key) in (False, "none") for key in _ALL_OFF)
        self.is_all_off |= document.find("disable_ai") is True
        self.off = {each for key in _SERVERS_OFF for each in read(key, _servers) or ()}
        self.only = {each for key in _SERVERS_ON for each in read(key, _servers) or ()}
        if self.path.name == ENABLEMENT:
            switches = read("", typed(dict[str, _Switch])) or {}
            self.off |= {name for name, each in switches.items() if not each.enabled}
        self.required: dict[str, _Requirement] | None = None
        if self.path.name == REQUIREMENTS:
            self.required = read("mcp_servers", typed(dict[str, _Requirement]))
        self.denied: list[_Match] = read("deniedMcpServers", typed(list[_Match])) or []
        self.allowed: list[_Match] | None = read("allowedMcpServers", typed(list[_Match]))
        self.judged: list[_AmpMatch] = read("amp.mcpPermissions", typed(list[_AmpMatch])) or []
        self._tools_off = [each for key in _TOOLS_OFF for each in read(key, names) or ()]
        rules = read("permissions.deny", names) or ()
        self._tools_off += [each for each in rules if re.match(r"mcp__|(?i:mcp)\(|\*$", each)]
        for rule in read("rule", typed(list[_Rule])) or ():
            self._tools_off += rule.denies

    def forbids(self, name: str, server: Server | None) -> bool:
        if server is None:
            is_left_out = bool(self.only) and name.lower() not in self.only
            return self.is_all_off or name.lower() in self.off or is_left_out
        if self.required is not None:
            return not (name in self.required and self.required[name].fits(server))
        if next((each.action for each in self.judged if each.fits(server)), "allow") != "allow":
            return True
        is_allowed = self.allowed is None or any(e.fits(name, server) for e in self.allowed)
        return not is_allowed or any(each.fits(name, server) for each in self.denied)

    def tools_off(self, name: str) -> list[str]:
        return [tool for rule in self._tools_off for tool in _tools_named(rule, name)]

    def tools_on(self, name: str) -> list[str] | None:
        """A Kiro agent has only the tools that it lists, as `@server` or `@server/tool`."""
        listed = self.document.find("tools")
        if not (isinstance(listed, list) and all(isinstance(each, str) for each in listed)):
            return None
        parts = (each.removeprefix("@").partition("/") for each in listed if each[:1] in "@*")
        return [tool or "*" for server, _, tool in parts if fnmatchcase(name, server)]


def _tools_named(rule: str, server: str) -> Iterator[str]:
    """The globs that a rule means on this server, however its host joins the two names."""
    spellings = {server, host_spelling(server), host_spelling(server).replace("-", "_")}
    joined = re.fullmatch(r"(?i:mcp)\((.+?)(?::(.*))?\)|mcp__(.+?)(?:__(.*))?", rule)
    if joined and any(fnmatchcase(each, joined[1] or joined[3]) for each in spellings):
        yield joined[2] or joined[4] or "*"
    elif rule == "mcp_*":
        yield "*"
    elif not joined and "(" not in rule:
        yield rule
    for each in sorted(spellings):
        for prefix in (f"mcp__{each}__", f"mcp_{each}_", "mcp_*_", f"{each}__"):
            if rule.startswith(prefix):
                yield rule.removeprefix(prefix)


class HostSettings:
    """All that restricts the servers of one file."""

    def __init__(self, document: Document, place: Place) -> None:
        own = document.path.resolve()
        paths = dict.fromkeys(each for each in place.other_files() if each.resolve() != own)
        others = [documents.load(each, may_be_blank=True) for each in paths]
        self._all = [
            _Settings(part)
            for whole in (document, *others)
            for part in (whole, *dialects.project_parts(whole, place))
        ]
        merged = others if place.host.merges_entries else []
        self._merged = {each.path: dialects.servers_in(each) or {} for each in merged}

    def namesakes(self, name: str) -> dict[Path, object]:
        """The entries in other files that the host merges with this server's."""
        return {path: each[name].table for path, each in self._merged.items() if name in each}

    def allows(self, origin: str, name: str, server: Server | None = None) -> bool:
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

    def tool_rules(self, origin: str, name: str) -> tuple[ToolRules, ...]:
        found = [(e.path, r) for e in self._all for r in tool_rules.for_server(e.document, name)]
        for source, each in found:
            off = ", ".join(glob for glob, is_on in each.rules if not is_on)
            log.info("%s: %s has rules that switch off %s.", origin, source, off)
        return tuple(each for _, each in found)
