"""What a host has switched off is off on the bus too, or else its server is withheld."""

import json
from fnmatch import fnmatchcase

import pytest

from tests.rig import free_port, rpc
from tests.rig.rig import Bridge
from toolbus.model.errors import SetupError
from toolbus_workers.config.servers_file import read_entries

TOOLS = ("read", "read_all", "drop")
ALL, SAFE = {*TOOLS}, {"read", "read_all"}
SERVERS = {"db": {"command": "db", "args": ["-v"]}, "web": {"url": "https://example.com/mcp"}}
GEMINI = "project/.gemini/settings.json"
CLAUDE = "project/.mcp.json"


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")

    def write(name, content):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else json.dumps(content)
        path.write_text(text.replace("<project>", str(tmp_path / "project")))
        return path

    return write


def served(path):
    def passes(tool, entry):
        is_included = any(fnmatchcase(tool, each) for each in entry.include)
        return is_included and not any(fnmatchcase(tool, each) for each in entry.exclude)

    return {e.name: {tool for tool in TOOLS if passes(tool, e)} for e in read_entries(path)}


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
    problem, web = read_entries(path)
    assert min(keys) in problem and "withheld" in problem and web.name == "web"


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
    ],
)
def test_a_switch_for_all_servers(write, settings):
    assert served(write("settings.json", {"servers": SERVERS} | settings)) == {}


DENY = '[[rule]]\ndecision = "deny"\n'
REJECTED = {"disabledMcpjsonServers": ["db"]}


@pytest.mark.parametrize(
    ("name", "other", "settings", "left"),
    [
        (CLAUDE, "project/.claude/settings.local.json", REJECTED, None),
        (CLAUDE, "home/.claude.json", {"projects": {"<project>": REJECTED}}, None),
        (CLAUDE, "home/.claude/settings.json", {"permissions": {"deny": ["mcp__db__drop"]}}, SAFE),
        (CLAUDE, "project/.github/copilot/settings.json", {"disabledMcpServers": ["db"]}, None),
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


def test_a_variable_without_braces_is_not_sent_as_it_is(write, monkeypatch):
    monkeypatch.setenv("TOKEN", "7")
    env = {"A": "$TOKEN", "B": "x:$TOKEN@y", "C": "$ecret", "D": "${UNSET:-$TOKEN}"}
    servers = {
        "db": SERVERS["db"] | {"env": env},
        "web": SERVERS["web"] | {"headers": {"Authorization": "Bearer $TOKEN"}},
        "other": SERVERS["web"] | {"headers": {"Authorization": "Bearer $UNSET"}},
    }
    db, web, problem = read_entries(write("mcp.json", {"mcpServers": servers}))
    assert db.server.env == env | {"A": "7", "D": "$TOKEN"}
    assert web.server.headers == {"Authorization": "Bearer 7"} and "UNSET is not set" in problem
    del env["C"]
    db, *_ = read_entries(write(GEMINI, {"mcpServers": servers}))
    assert db.server.env == {"A": "7", "B": "x:7@y", "D": "$TOKEN"}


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
