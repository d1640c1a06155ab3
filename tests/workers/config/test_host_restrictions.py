"""What a host has switched off is off on the bus too, or else its server is withheld."""

import pytest

from tests.rig import free_port, rpc
from tests.rig.rig import Bridge
from toolbus.model.errors import SetupError
from toolbus_workers.config import tool_filter
from toolbus_workers.config.hosts import Place
from toolbus_workers.config.servers_file import read_entries

TOOLS = ("read", "read_all", "drop")
ALL, SAFE = {*TOOLS}, {"read", "read_all"}
SERVERS = {"db": {"command": "db", "args": ["-v"]}, "web": {"url": "https://example.com/mcp"}}
GEMINI = "project/.gemini/settings.json"
CLAUDE = "project/.mcp.json"
ALLOW, REJECT = "allow", "reject"


def amp(action, tool="", **matches):
    return {"action": action, "tool": tool, "matches": matches}


def served(path):
    return {each.name: {*tool_filter.chosen(each, TOOLS)} for each in read_entries(path)}


@pytest.mark.parametrize(
    ("keys", "left"),
    [
        ({"disabledTools": ["drop"], "alwaysAllow": ["drop"], "autoApprove": []}, SAFE),
        ({"excludeTools": ["drop"], "includeTools": ["drop", "read(path)"]}, {"read"}),
        ({"disabled_tools": ["drop"], "enabled_tools": ["read", "drop"]}, {"read"}),
        ({"disabledTools": ["*"]}, set()),
        ({"disabledTools": []}, ALL),
        ({"disabledTools": "drop, read"}, {"read_all"}),
        ({"blockedTools": ["db_drop"]}, SAFE),
        ({"exclude": ["db_drop"], "excludeTools": ["read"]}, {"read_all"}),
        ({"exclude": ["erase"], "rename": {"drop": "erase"}}, SAFE),
        ({"tools": ["*"]}, ALL),
        ({"tools": "read,read_all"}, SAFE),
        ({"tools": []}, set()),
        ({"tools": {"read": {"approval_mode": "approve"}, "drop": {"enabled": False}}}, SAFE),
        ({"includeTools": []}, set()),
        ({"include": []}, set()),
        ({"include": ["read*"], "allowedTools": ["read_all", "drop"]}, {"read_all"}),
        ({"include": ["drop"], "includeTools": ["read"]}, set()),
    ],
)
def test_the_lists_of_an_entry(write, keys, left):
    assert served(write("mcp.json", {"mcpServers": {"db": SERVERS["db"] | keys}})) == {"db": left}


@pytest.mark.parametrize(
    "keys",
    [
        {"excludes": ["drop"]},
        {"disabeld": True},
        {"disabeldTools": ["drop"]},
        {"toolFilter": {"rejected": ["drop"]}},
        {"denyList": ["drop"]},
        {"tools": {"drop": False}},
        {"disabledTools": [{"name": "drop"}]},
        {"disabledTools": True},
        {"sandboxEnabled": True},
    ],
)
def test_a_restriction_that_cannot_be_kept_withholds_its_server(write, keys):
    path = write("mcp.json", {"servers": SERVERS | {"db": SERVERS["db"] | keys}})
    broken, web = read_entries(path)
    assert min(keys) in broken.problem and "withheld" in broken.problem and web.name == "web"


@pytest.mark.parametrize(
    ("settings", "left"),
    [
        ({"mcp": {"excluded": ["DB"]}}, None),
        ({"mcp": {"allowed": ["web"]}}, None),
        ({"mcp": {"allowed": []}}, ALL),
        ({"excludeMCPServers": ["db"]}, None),
        ({"allowMCPServers": ["web"]}, None),
        ({"disabledMcpServers": ["db"]}, None),
        ({"deniedMcpServers": [{"serverName": "db"}]}, None),
        ({"deniedMcpServers": [{"serverCommand": ["db", "-v"]}]}, None),
        ({"deniedMcpServers": [{"serverCommand": ["db"]}]}, ALL),
        ({"allowedMcpServers": [{"serverUrl": "https://example.com/*"}]}, None),
        ({"tools": {"exclude": ["db__drop", "run_shell_command(rm)"]}}, SAFE),
        ({"excludeTools": ["mcp_db_drop"]}, SAFE),
        ({"permissions": {"deny": ["mcp__db__drop", "read", "Bash(rm *)"]}}, SAFE),
        ({"permissions": {"deny": ["mcp__db__read*"]}}, {"drop"}),
        ({"permissions": {"deny": ["mcp__db"]}}, set()),
        ({"permissions": {"deny": ["Mcp(db:drop)"], "allow": ["Mcp(db:read)"]}}, SAFE),
        ({"tools": {"db": False, "sandbox": "docker"}}, ALL),
        ({"amp.tools.disable": ["mcp__db__drop", "builtin:read"]}, SAFE),
        ({"amp.tools.enable": ["Bash", "mcp__web__*", "mcp__db__read*"]}, SAFE),
        ({"amp.mcpPermissions": [amp(ALLOW, args="-v"), amp(REJECT, command="*")]}, ALL),
        ({"amp.mcpPermissions": [amp(ALLOW, args="-q"), amp(REJECT, command="*")]}, None),
        ({"amp.permissions": [amp(ALLOW, "*__read*"), amp(REJECT, "mcp__db__*")]}, SAFE),
        ({"amp.permissions": [amp(ALLOW, "*", id="1"), amp(REJECT, "*db__drop", id="*")]}, SAFE),
        ({"tools": ["fs_read", "@web", "@db/read"]}, {"read"}),
        ({"tools": ["*"]}, ALL),
        ({"projects": {"<project>": {"disabledMcpServers": ["db"]}}}, None),
        ({"projects": {"/elsewhere": {"disabledMcpServers": ["db"]}}}, ALL),
    ],
)
def test_the_lists_of_a_file(write, settings, left):
    found = served(write("mcp.json", {"mcpServers": SERVERS} | settings))
    assert (found.get("db"), found["web"]) == (left, ALL)


@pytest.mark.parametrize(
    "settings",
    [
        {"chat.mcp.access": "none"},
        {"admin": {"mcp": {"enabled": False}}},
        {"allowedMcpServers": []},
        {"disable_ai": True},
    ],
)
def test_a_switch_for_all_servers(write, settings):
    assert served(write("settings.json", {"servers": SERVERS} | settings)) == {}


OPENCODE = {"mcp": {"my.db": {"type": "local", "command": ["db"]}}}


@pytest.mark.parametrize(
    ("settings", "left"),
    [
        ({"tools": {"read": False, "write": False, "other_*": False}}, ALL),
        ({"tools": {"my_db": False}}, set()),
        ({"tools": {"my*": False, "my_db_read*": True}}, SAFE),
        ({"tools": {"my_db_read*": True, "my*": False}}, set()),
        ({"tools": {"*_drop": False}}, SAFE),
        ({"permission": "deny"}, set()),
        ({"permission": {"*": "deny", "bash": {"rm *": "deny"}, "my_db_read": "ask"}}, {"read"}),
        ({"permission": {"my_db_drop": {"*": "deny"}}}, SAFE),
        ({"permissions": [{"action": "my_db_drop", "resource": "*", "effect": "deny"}]}, SAFE),
        ({"tools": {"my*": False}, "agent": {"other": {"tools": {"my*": True}}}}, set()),
        ({"tools": {"my*": False}, "agent": {"build": {"tools": {"*_read": True}}}}, {"read"}),
        ({"default_agent": "a", "agent": {"a": {"permission": {"*_drop": "deny"}}}}, SAFE),
    ],
)
def test_the_last_of_opencodes_rules_counts(write, settings, left):
    assert served(write("copy.json", OPENCODE | settings)) == {"my.db": left}


def test_a_rule_for_something_else_leaves_an_entry_equal(write):
    def read(**rules):
        return read_entries(write("opencode.json", OPENCODE | {"permission": rules}))

    assert read(my_db_drop="deny") == read(my_db_drop="deny", bash="deny") != read()


def zed(name, tools, **profile):
    return {"profiles": {name: {"context_servers": {"db": {"tools": tools}}} | profile}}


@pytest.mark.parametrize(
    ("agent", "left"),
    [
        (zed("write", {"drop": False}), SAFE),
        (zed("write", {"read": True}, enable_all_context_servers=False), {"read"}),
        (zed("mine", {"drop": False}), ALL),
        (zed("mine", {"read": True}) | {"default_profile": "mine"}, {"read"}),
        ({"tool_permissions": {"tools": {"mcp:db:drop": {"default": "deny"}}}}, SAFE),
        ({"tool_permissions": {"tools": {"mcp:web:drop": {"default": "deny"}}}}, ALL),
        (
            {"tool_permissions": {"default": "deny", "tools": {"mcp:db:read": {"default": ALLOW}}}},
            {"read"},
        ),
    ],
)
def test_zeds_profile_and_permissions(write, agent, left):
    write("home/.config/zed/settings.json", {"agent": agent})
    path = write("project/.zed/settings.json", {"context_servers": {"db": SERVERS["db"]}})
    assert served(path) == {"db": left}


DB = "[mcp_servers.db]\n"


@pytest.mark.parametrize(
    ("mounted", "own", "other", "left"),
    [
        ("home", "", "enabled = false", None),
        ("home", "enabled = true", "enabled = false", None),
        ("home", "", 'disabled_tools = ["drop"]', SAFE),
        ("home", 'disabled_tools = ["drop"]', "disabled_tools = []", SAFE),
        ("project", "", 'enabled_tools = ["read"]', {"read"}),
        ("project", "tools.read.enabled = false", "tools.drop.enabled = false", {"read_all"}),
        ("project", "enabled = true", "enabled = false", ALL),
    ],
)
def test_codex_merges_the_users_entry_with_the_projects(write, mounted, own, other, left):
    for folder in ("home", "project"):
        write(f"{folder}/.codex/config.toml", f'{DB}command = "other"\n{other}')
    path = write(f"{mounted}/.codex/config.toml", f'{DB}command = "db"\n{own}')
    assert served(path).get("db") == left
    assert all(each.server.command == ["db"] for each in read_entries(path))


def test_codex_runs_only_what_an_administrator_has_listed(write, monkeypatch):
    listed = '[mcp_servers]\na.identity.command = "db"\nb.identity.command = "other"'
    requirements = write("etc/requirements.toml", listed)
    monkeypatch.setattr(Place, "other_files", lambda _: [requirements])
    servers = "[mcp_servers]\n" + "\n".join(f'{name}.command = "db"' for name in "abc")
    assert served(write("home/.codex/config.toml", servers)) == {"a": ALL}


DENY = '[[rule]]\ndecision = "deny"\n'
REJECTED = {"disabledMcpjsonServers": ["db"]}


@pytest.mark.parametrize(
    ("name", "other", "settings", "left"),
    [
        (CLAUDE, "project/.claude/settings.local.json", REJECTED, None),
        (CLAUDE, "home/.claude.json", {"projects": {"<project>": REJECTED}}, None),
        (CLAUDE, "home/.claude/settings.json", {"permissions": {"deny": ["mcp__db__drop"]}}, SAFE),
        (CLAUDE, "project/.github/copilot/settings.json", {"disabledMcpServers": ["db"]}, None),
        ("project/.qwen/settings.json", "home/.qwen/settings.json", {"mcp.excluded": "db"}, None),
        (
            "home/.config/opencode/opencode.json",
            "project/opencode.jsonc",
            {"mcp": {"db": {"enabled": False}}},
            None,
        ),
        (
            "project/opencode.json",
            "home/.config/opencode/opencode.json",
            {"tools": {"db_drop": False}},
            SAFE,
        ),
        (GEMINI, "home/.gemini/mcp-server-enablement.json", {"db": {"enabled": False}}, None),
        (GEMINI, "home/.gemini/settings.json", {"mcp": {"excluded": ["db"]}}, None),
        (GEMINI, "home/.gemini/policies/a.toml", f'{DENY}mcpName = "db"\n{DENY}', set()),
        (GEMINI, "project/.gemini/policies/a.toml", DENY + 'toolName = ["mcp_db_drop"]', SAFE),
        (
            "project/.cursor/mcp.json",
            "home/.cursor/cli-config.json",
            {"permissions": {"deny": ["Mcp(db:drop)"]}},
            SAFE,
        ),
    ],
)
def test_the_lists_in_a_hosts_other_files(write, caplog, name, other, settings, left):
    caplog.set_level("INFO")
    source = write(other, settings)
    found = served(write(name, {"mcpServers": SERVERS}))
    assert (found.get("db"), found["web"]) == (left, ALL) and str(source) in caplog.text
    assert served(write("project/mcp.json", {"mcpServers": SERVERS})) == {"db": ALL, "web": ALL}


@pytest.mark.parametrize("text", ['{"permissions": ', '{"disabledMcpjsonServers": 1}'])
def test_settings_that_cannot_be_read_stop_the_worker(write, text):
    write("project/.claude/settings.json", text)
    with pytest.raises(SetupError, match=r"settings\.json"):
        read_entries(write(CLAUDE, {"mcpServers": SERVERS}))


async def test_a_tool_that_is_switched_off_is_neither_listed_nor_run(rig):
    servers = {
        "roo": rig.server("raw_server.py", disabledTools=["sized"]),
        "gemini": rig.server(
            "raw_server.py", includeTools=["echo", "sized"], excludeTools=["sized"]
        ),
        "glob": rig.server("raw_server.py", include=["echo", "sized"], exclude=["glob_si*", "g*"]),
        "all": rig.server("raw_server.py", disabledTools=["all_*"]),
        "none": rig.server("raw_server.py", tools=[]),
        "empty": rig.server("raw_server.py", include=[]),
        "odd": rig.server("raw_server.py", "odd-names", include=["get*"]),
        "off": rig.server("raw_server.py"),
    }
    settings = {"mcp": {"excluded": ["off"]}, "permissions": {"deny": ["mcp__odd__get_page"]}}
    rig.write("mcp.json", {"mcpServers": servers} | settings)
    dev = rig.start("dev", "mcp.json", "--nats-port", free_port(), kind=Bridge)
    await dev.logged("is ready")
    tools = await dev.tools()
    assert [name for name in tools if not name.startswith("roo")] == ["gemini_echo", "glob_echo"]
    call = {"name": "roo_sized", "arguments": {"size": 1}}
    assert "roo_sized" not in tools and "error" in await rpc(dev.url, "tools/call", call)
    assert not rig.journal(event="start")
