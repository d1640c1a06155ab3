"""Where each host keeps its servers, and how its entries become plain `mcpServers` entries."""

import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from toolbus.model.errors import SetupError
from toolbus_workers.config import jsonc
from toolbus_workers.config.documents import Document, is_toml
from toolbus_workers.config.hosts import Place

log = logging.getLogger(__name__)

_GROUPS = {
    "mcpServers": True,
    "servers": True,  # VS Code
    "mcp.servers": True,  # VS Code's settings.json, and opencode 2
    "amp.mcpServers": True,
    "mcp_servers": False,  # Codex
    "context_servers": False,  # Zed
    "mcp": False,  # opencode
}
"""The keys that hold servers, and whether their host fills in `${NAME}` in a command."""
_SPELLINGS = {"environment": "env", "http_headers": "headers"}
TOOLS_OFF = "denied tools"
"""The deny list for what Codex switches off tool by tool. It leaves the entry's own lists alone."""
_ELSEWHERE = ("experimental_environment", "environment_id")
_SIGN_INS = ("headersHelper", "http_headers_helper", "authProviderType")


@dataclass(frozen=True)
class Written:
    """One server as a file has it."""

    table: object
    host_fills_commands: bool = True
    is_repeated: bool = False


def servers_in(document: Document) -> dict[str, Written] | None:
    """None if the document has no place for servers."""
    groups = {key: group for key in _GROUPS if (group := _group(document, key)) is not None}
    # Claude Desktop shares its key with hosts that do fill in commands.
    is_desktop = document.path.name == "claude_desktop_config.json"
    servers: dict[str, Written] = {}
    for key, group in groups.items():
        for name, table in group.items():
            is_repeated = name in servers or name in _repeated(group)
            servers[name] = Written(table, _GROUPS[key] and not is_desktop, is_repeated)
    return servers if groups else None


def has_opencodes_servers(document: Document) -> bool:
    groups = (_group(document, key) or {} for key in ("mcp", "mcp.servers"))
    entries = (each for group in groups for each in group.values() if isinstance(each, dict))
    return any(each.get("type") in ("local", "remote") for each in entries)


def _group(document: Document, key: str) -> dict[str, Any] | None:
    if not isinstance(group := document.find(key), dict):
        return None
    # Under "mcp", other hosts have settings, which are not shaped like servers.
    if key == "mcp" and not all(map(_is_entry, group.values())):
        return {name: each for name, each in group.items() if _is_entry(each)} or None
    return group


def _is_entry(value: object) -> bool:
    keys = ("command", "url", "type", "enabled", "openapi", "grpc")
    return isinstance(value, dict) and any(not isinstance(value.get(k, {}), dict) for k in keys)


def _repeated(table: object) -> set[str]:
    return table.repeated if isinstance(table, jsonc.Object) else set()


def project_parts(document: Document, place: Place) -> Iterator[Document]:
    """Claude Code keeps each project's servers, and what is off there, in the user's file."""
    if isinstance(projects := document.find("projects"), dict):
        for folder in map(str, place.project_folders()):
            if folder in projects:
                yield Document(document.path, projects[folder])


def mounted_servers(document: Document, place: Place) -> dict[str, Written]:
    """The servers of the file that a worker was given. A project's replace the user's."""
    path, root = document.path, document.content if isinstance(document.content, dict) else {}
    if twice := _repeated(root) & set(_GROUPS):
        raise SetupError(f'{path} has "{min(twice)}" twice. Put all the servers in one.')
    parts = [servers_in(each) for each in (document, *project_parts(document, place))]
    servers = {name: each for part in parts for name, each in (part or {}).items()}
    hint = _other_projects(document, place)
    if any(part is not None for part in parts):
        if hint:
            log.log(logging.INFO if servers else logging.WARNING, "%s: %s", path, hint)
        return servers
    if hint:
        raise SetupError(f"{path}: {hint}")
    if root and all(map(_is_entry, root.values())) and not is_toml(path):  # A plugin's .mcp.json.
        return {name: Written(root[name], True, name in _repeated(root)) for name in root}
    if not is_toml(path):
        found = ", ".join(map(repr, list(root)[:5])) or "no keys"
        raise SetupError(f'{path} needs an "mcpServers" object, by server name; it has {found}.')
    if path.absolute().parent.name != ".codex":
        raise SetupError(
            f"{path} holds settings, not tools. Give it with --config."
            " A TOML file of servers has [mcp_servers.NAME] tables."
        )
    # Codex removes the table with its last server, which must then stop here too.
    log.warning("%s has no [mcp_servers.NAME] table, so it gives no tools.", path)
    return {}


def _other_projects(document: Document, place: Place) -> str:
    projects, ours = document.find("projects"), set(map(str, place.project_folders()))
    others = [
        folder
        for folder, part in (projects.items() if isinstance(projects, dict) else ())
        if folder not in ours and isinstance(part, dict) and part.get("mcpServers")
    ]
    if not others:
        return ""
    return (
        f"the project is {place.project}. To serve the servers of another, start the worker in"
        f" its folder: {', '.join(others[:5])}{', ...' * (len(others) > 5)}."
    )


def flattened(table: object, origin: str) -> dict[str, Any]:
    """The entry with our keys for what hosts nest or spell in their own ways."""
    if not isinstance(table, dict):
        raise SetupError(f"{origin}: expected an object with a command or a url.")
    entry = {key: value for key, value in table.items() if value is not None}
    if isinstance(entry.get("transport"), dict):  # Cline
        entry |= entry.pop("transport")
    if isinstance(command := entry.get("command"), dict):  # Older Zed
        entry |= command | {"command": command.get("path")}
    for theirs, ours in _SPELLINGS.items():
        if isinstance(entry.get(theirs), dict) and isinstance(own := entry.get(ours, {}), dict):
            entry[ours] = entry.pop(theirs) | own
    # For Codex, `tools` is no allow list, but has a table of settings for each tool.
    tools = entry.get("tools")
    if isinstance(tools, dict) and all(isinstance(each, dict) for each in tools.values()):
        del entry["tools"]
        if off := [name for name, each in tools.items() if each.get("enabled", True) is not True]:
            entry[TOOLS_OFF] = off
    return {key: value for key, value in entry.items() if value is not None}


class _Passed(msgspec.Struct):
    name: str


class _Codex(msgspec.Struct):
    """Codex has no variables in its values. These keys name them."""

    env_vars: list[str | _Passed] = []
    env_http_headers: dict[str, str] = {}
    bearer_token_env_var: str = ""
    bearer_token: str = ""


def from_environment(entry: dict[str, Any], origin: str) -> tuple[dict[str, str], dict[str, str]]:
    """The variables and the headers that an entry asks for by name. Unset ones are left out."""
    try:
        codex = msgspec.convert(entry, _Codex)
    except msgspec.ValidationError as error:
        raise SetupError(f"{origin}: {error}.") from None
    names = (each if isinstance(each, str) else each.name for each in codex.env_vars)
    env = {name: os.environ[name] for name in names if name in os.environ}
    headers = {key: os.environ.get(name, "") for key, name in codex.env_http_headers.items()}
    token = codex.bearer_token
    if (name := codex.bearer_token_env_var) and not (token := os.environ.get(name, "")):
        # People put the token itself here.
        shown = name if name.isupper() and "_" in name else "the variable that it names"
        raise SetupError(f"{origin}, key 'bearer_token_env_var': {shown} is not set.")
    if token:
        headers["Authorization"] = f"Bearer {token}"
    return env, {key: value for key, value in headers.items() if value.strip()}


def refuse_what_needs_the_host(entry: dict[str, Any], origin: str) -> None:
    if "settings" in entry and not {"command", "url"} & set(entry):
        raise SetupError(f'{origin}: only its Zed extension can start it. Give it a "command".')
    for key in _ELSEWHERE:
        if entry.get(key, "local") != "local":
            raise SetupError(f"{origin}: {key!r} runs it on another machine, which toolbus cannot.")
    for key in _SIGN_INS:
        signs_in = entry.get(key, "") not in ("", "dynamic_discovery")
        if signs_in and not {"headers", "oauth"} & set(entry):
            raise SetupError(
                f'{origin}: toolbus cannot sign in with {key!r}. Give it "headers" or "oauth".'
            )
