"""Each host's own file gives the entries that a plain `mcpServers` file would."""

import json
import sys
from pathlib import Path

import pytest

from tests.rig import free_port, rpc
from tests.rig.rig import Bridge
from toolbus.config import values
from toolbus.model.errors import SetupError
from toolbus_workers.config.entry import LocalServer, RemoteServer
from toolbus_workers.config.servers_file import read_entries

URL = "https://example.com/mcp"
CODEX, CLAUDE = "home/.codex/config.toml", "home/.claude.json"
LOCAL = {"command": "run", "args": ["x"], "env": {"A": "7"}}
REMOTE = {"url": URL, "headers": {"Authorization": "Bearer 7"}}
BOTH = {"db": LOCAL, "web": REMOTE}
OPENCODE = {
    "db": {"type": "local", "command": ["run", "x"], "environment": {"A": "{env:TOKEN}"}},
    "web": {"type": "remote", "oauth": False} | REMOTE,
    "off": {"enabled": False},
}
CODEX_FILE = f"""
model = "any"
[projects."<project>"]
trust_level = "trusted"

[mcp_servers.db]
command = "run"
args = ["x"]
startup_timeout_sec = 20.0
default_tools_approval_mode = "prompt"
[mcp_servers.db.env]
A = "7"
[mcp_servers.db.tools.search]
approval_mode = "approve"

[mcp_servers.web]
url = "{URL}"
bearer_token_env_var = "TOKEN"

[mcp_servers.off]
url = "{URL}"
bearer_token_env_var = "UNSET"
enabled = false
"""


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("TOKEN", "7")


def commands(path):
    return {each.name: each.server.command[0] for each in read_entries(path)}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (CODEX, CODEX_FILE),
        ("copy.TOML", "\ufeff" + CODEX_FILE.replace("\n", "\r\n")),
        ("zed.json", {"theme": "One", "context_servers": BOTH}),
        (
            "older-zed.json",
            {
                "context_servers": {
                    "db": {"command": {"path": "run", "args": ["x"], "env": {"A": "7"}}},
                    "web": REMOTE | {"settings": {}},
                    "off": {"source": "extension", "enabled": False, "settings": {}},
                }
            },
        ),
        ("home/.config/opencode/opencode.jsonc", {"mcp": OPENCODE}),
        ("opencode-2.json", {"mcp": {"timeout": {"startup": 5000}, "servers": OPENCODE}}),
        ("amp.json", {"amp.mcpServers": BOTH}),
        ("plugin.json", BOTH),
        (CLAUDE, {"projects": {"<project>": {"mcpServers": BOTH}}}),
    ],
    ids=lambda value: value if len(value) < 40 and isinstance(value, str) else "",
)
def test_each_hosts_file(write, name, content):
    path = write(name, content)
    assert {each.name: each.server for each in read_entries(path)} == {
        "db": LocalServer(["run", "x"], {"A": "7"}, None),
        "web": RemoteServer(URL, None, {"Authorization": "Bearer 7"}, None),
    }
    assert read_entries(path) == read_entries(path)


def test_codex_names_its_variables(write, monkeypatch):
    monkeypatch.setenv("OTHER", "${TOKEN}")
    text = f"""
    [mcp_servers.db]
    command = "run"
    env_vars = ["TOKEN", "UNSET", {{ name = "OTHER", source = "local" }}]
    env.TOKEN = "own"
    [mcp_servers.web]
    url = "{URL}"
    http_headers = {{ A = "1", b = "replaced", C = "kept" }}
    env_http_headers = {{ B = "TOKEN", C = "UNSET" }}
    """
    db, web = read_entries(write(CODEX, text))
    assert db.server.env == {"TOKEN": "own", "OTHER": "${TOKEN}"}
    assert web.server.headers == {"A": "1", "B": "7", "C": "kept"}


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"url": URL, "bearer_token_env_var": "NOT_GIVEN"}, "NOT_GIVEN is not set"),
        ({"url": URL, "bearer_token_env_var": "ghp_hush"}, "'bearer_token_env_var'"),
        ({"command": "run", "env_vars": {"A": "hush"}}, "env_vars"),
        ({"command": "run", "experimental_environment": "remote"}, "another machine"),
        ({"url": URL, "headersHelper": "echo hush"}, "'headersHelper'"),
        ({"url": URL, "authProviderType": "google_credentials"}, "'authProviderType'"),
        ({"settings": {"token": "hush"}}, "Zed extension"),
    ],
)
def test_what_only_the_host_can_do_withholds_one_server(write, table, words):
    broken, sound = read_entries(write("mcp.json", {"mcp_servers": {"a": table, "db": LOCAL}}))
    assert broken.name == "a" and words in broken.problem and "hush" not in broken.problem
    assert sound.server.command == ["run", "x"]


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("toolbus.toml", "[tools.add]\nretries = 1", "Give it with --config"),
        (CODEX, "[mcp_servers.a]\ncommand = run", "not valid TOML.*line 2"),
        (CODEX, "a = " + "[" * 5000, "not valid TOML"),
    ],
    ids=["settings", "syntax", "depth"],
)
def test_toml_that_has_no_servers_to_give(write, name, text, words):
    with pytest.raises(SetupError, match=words):
        read_entries(write(name, text))


def test_codex_may_lose_its_last_server(write, caplog):
    assert read_entries(write(CODEX, 'model = "any"')) == []
    assert "no [mcp_servers.NAME]" in caplog.text


@pytest.mark.parametrize("start", ["project", "project/deep/down", "worktree"])
def test_claude_codes_project_is_where_the_worker_runs(write, tmp_path, monkeypatch, start):
    write("project/.git/HEAD", "")
    write("project/deep/down/file", "")
    write("worktree/.git", "gitdir: <project>/.git/worktrees/one\n")
    monkeypatch.chdir(tmp_path / start)

    def servers(command, *names):
        return {"mcpServers": {name: {"command": command} for name in names}}

    projects = {
        "<project>": servers("ours", "b", "c", "d") | {"disabledMcpServers": ["d", "e"]},
        str(tmp_path): servers("above", "a", "f") | {"disabledMcpServers": ["c"]},
    }
    path = write(CLAUDE, servers("user", "a", "b", "e") | {"projects": projects})
    assert commands(path) == {"a": "user", "b": "ours", "c": "ours"}


def test_the_projects_that_have_servers_are_named(write):
    projects = {"/srv/shop": {"mcpServers": BOTH}, "/srv/empty": {"mcpServers": {}}}
    with pytest.raises(SetupError, match=r"start the worker in its folder: /srv/shop\.$"):
        read_entries(write(CLAUDE, {"projects": projects}))


@pytest.mark.parametrize(
    ("name", "start", "default"),
    [
        *(
            (f"app/{name}", "app", "app")
            for name in (
                ".gemini/settings.json",
                ".kiro/settings/mcp.json",
                ".roo/mcp.json",
                ".github/mcp.json",
                ".mcp.json",
                "opencode.JSON",
            )
        ),
        ("home/.gemini/settings.json", "project", None),
        ("home/.cursor/mcp.json", "project", None),
        ("home/.config/opencode/opencode.json", "project", None),
        ("app/servers.json", "app", None),
    ],
)
def test_where_paths_start(write, tmp_path, name, start, default):
    servers = {"a": {"command": "${workspaceFolder}/run", "cwd": "."}, "b": {"command": "run"}}
    a, b = (each.server for each in read_entries(write(name, {"mcpServers": servers})))
    assert (a.cwd, a.command) == (tmp_path / start, [str(tmp_path / start / "run")])
    assert b.cwd == (default and tmp_path / default)


def test_a_linked_file_is_still_its_hosts(write, tmp_path):
    real = write("dotfiles/gemini.json", {"mcpServers": {"a": {"command": "x$TOKEN", "cwd": "."}}})
    write("home/.gemini/mcp-server-enablement.json", "")
    (link := tmp_path / "home/.gemini/settings.json").symlink_to(real)
    assert read_entries(link)[0].server == LocalServer(["x7"], {}, Path.cwd())


@pytest.mark.parametrize(
    ("name", "keys", "seconds"),
    [
        ("mcp.json", {"tool_timeout_sec": 1800.0}, 1800),
        ("mcp.json", {"timeout": 600_000}, 600),
        ("mcp.json", {"timeout": {"execution": 90_000}}, 90),
        ("mcp.json", {"timeout": 300}, 300),
        ("mcp.json", {"timeout": "1h"}, 3600),
        ("mcp.json", {"timeout": 10**12}, 12 * 3600),
        ("cline_mcp_settings.json", {"timeout": 3600}, 3600),
        *(("mcp.json", {"timeout": each}, None) for each in (3000, 60, 0, -1, True, "soon")),
    ],
)
def test_a_hosts_longer_timeout_counts(write, name, keys, seconds):
    assert read_entries(write(name, {"mcpServers": {"a": LOCAL | keys}}))[0].timeout == seconds


def test_a_count_may_have_a_decimal_point():
    assert [values.count(1, 9)(each) for each in (2.0, "2.0")] == [2, 2]
    with pytest.raises(ValueError, match="whole number"):
        values.count(1, 9)(2.5)


async def test_dev_serves_codexs_file(rig):
    server = rig.server("raw_server.py")
    text = f"""
    [mcp_servers.raw]
    command = {json.dumps(sys.executable)}
    args = {json.dumps(server["args"])}
    env_vars = ["PASSED"]
    enabled_tools = ["environment", "echo"]
    disabled_tools = ["echo"]
    tool_timeout_sec = 600.0
    [mcp_servers.raw.env]
    """ + "".join(f"{name} = {json.dumps(value)}\n" for name, value in server["env"].items())
    (project := rig.folder / "app").joinpath(".codex").mkdir(parents=True)
    path = rig.write("app/.codex/config.toml", text)
    env = {"PASSED": "pa$$word", "HOME": str(rig.folder)}
    dev = rig.start("dev", path, "--nats-port", free_port(), kind=Bridge, env=env)
    await dev.logged("is ready")
    assert list(await dev.tools()) == ["raw_environment"]
    answer = await rpc(dev.url, "tools/call", {"name": "raw_environment", "arguments": {}})
    seen = json.loads(answer["result"]["content"][0]["text"])
    assert (seen["PASSED"], seen["cwd"]) == ("pa$$word", str(project.resolve()))
    policy = (await dev.get("/admin/tools/raw_environment")).json()["policy"]
    [timeout] = (each for each in policy if each["key"] == "timeout")
    assert (timeout["value"], timeout["origin"]) == (600, "its server's entry")
