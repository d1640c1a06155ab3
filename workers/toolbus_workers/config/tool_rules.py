"""Hosts' rules that switch tools both off and on again, so that their order matters."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from toolbus_workers.config.dialects import has_opencodes_servers
from toolbus_workers.config.documents import Document, typed
from toolbus_workers.config.entry import ToolRules
from toolbus_workers.config.tool_filter import host_spelling, names

_Rules = list[tuple[str, bool]]


class _OpencodeRule(msgspec.Struct):
    action: str
    effect: str
    resource: str = "*"


class _Opencode(msgspec.Struct):
    tools: dict[str, bool] = {}
    permission: str | dict[str, str | dict[str, str]] = {}
    permissions: list[_OpencodeRule] = []

    def rules(self) -> _Rules:
        by_name = {"*": self.permission} if isinstance(self.permission, str) else self.permission
        # A rule for some arguments never matches an MCP tool, whose only resource is "*".
        effects = [(k, v if isinstance(v, str) else v.get("*")) for k, v in by_name.items()]
        effects += [(each.action, each.effect) for each in self.permissions if each.resource == "*"]
        return [*self.tools.items(), *((k, effect != "deny") for k, effect in effects if effect)]


class _ZedPreset(msgspec.Struct):
    tools: dict[str, bool] = {}


class _ZedProfile(msgspec.Struct):
    enable_all_context_servers: bool | None = None
    context_servers: dict[str, _ZedPreset] = {}


class _ZedPermission(msgspec.Struct):
    default: str | None = None
    tools: dict[str, "_ZedPermission"] = {}


class _AmpRule(msgspec.Struct):
    tool: str
    action: str
    matches: dict[str, Any] = {}
    context: str = "thread"


def for_server(document: Document, name: str) -> Iterator[ToolRules]:
    """The lists of rules in a document that switch off any of this server's tools."""
    server = host_spelling(name)
    for prefix, rules in (
        (f"{server}_", _opencode(document, server)),
        ("", _zed_profile(document, name)),
        ("", _zed_permissions(document, name)),
        (f"mcp__{server}__", _amp_allow_list(document)),
        (f"mcp__{server}__", _amp_permissions(document)),
    ):
        # Without the rules for other servers, a change to those leaves this entry equal.
        ours = tuple(rule for rule in rules if _may_match(rule[0], prefix))
        if not all(is_on for _, is_on in ours):
            yield ToolRules(prefix, ours)


def _may_match(pattern: str, prefix: str) -> bool:
    start = re.split(r"[*?\[]", pattern)[0]
    return start.startswith(prefix) or (start != pattern and prefix.startswith(start))


def _opencode(document: Document, server: str) -> _Rules:
    # Other hosts use `tools` and `permissions` in other shapes.
    if not (document.path.stem == "opencode" or has_opencodes_servers(document)):
        return []
    agent = document.find("default_agent") or "build"
    parts = (
        document.restriction(k, typed(_Opencode)) for k in ("", f"agent.{agent}", f"agents.{agent}")
    )
    rules = [rule for part in parts if part for rule in part.rules()]
    return [(f"{server}_*" if pattern == server else pattern, on) for pattern, on in rules]


def _zed_profile(document: Document, name: str) -> _Rules:
    chosen = str(document.find("agent.default_profile") or "write")
    profiles = document.restriction("agent.profiles", typed(dict[str, _ZedProfile])) or {}
    if not (profile := profiles.get(chosen)):
        return []
    has_all = profile.enable_all_context_servers
    tools = profile.context_servers.get(name, _ZedPreset()).tools
    rules = [(host_spelling(tool), is_on) for tool, is_on in tools.items()]
    return [("*", chosen == "write" if has_all is None else has_all), *rules]


def _zed_permissions(document: Document, name: str) -> _Rules:
    if not (permissions := document.restriction("agent.tool_permissions", typed(_ZedPermission))):
        return []
    start = f"mcp:{name}:"
    return [("*", permissions.default != "deny")] + [
        (host_spelling(key.removeprefix(start)), each.default != "deny")
        for key, each in permissions.tools.items()
        if key.startswith(start) and each.default
    ]


def _amp_allow_list(document: Document) -> _Rules:
    allowed = document.restriction("amp.tools.enable", names)
    return [] if allowed is None else [("*", False), *((each, True) for each in allowed)]


def _amp_permissions(document: Document) -> _Rules:
    """For Amp the first match counts. Conditions are left out, so that it denies more here."""
    written = document.restriction("amp.permissions", typed(list[_AmpRule])) or []
    rules = [
        (each, each.action in ("allow", "ask")) for each in written if each.context == "thread"
    ]
    return [(each.tool, is_on) for each, is_on in reversed(rules) if not (is_on and each.matches)]
