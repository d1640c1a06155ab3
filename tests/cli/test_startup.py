"""Commands, and the mistakes that stop start-up with one sentence."""

import json
import socket

import psutil
import pytest
from click.testing import CliRunner
from mcp import Client

from tests.rig import FIXTURES, Broker, free_port, wait_for
from toolbus.config.config_file import Config
from toolbus.model.errors import SetupError
from toolbus.model.policy import Policy, Rate
from toolbus_cli import main

TOOL = "from toolbus_workers import Toolset\ntools = Toolset()\n@tools.tool({})\ndef f({}): ..."


def policies(tmp_path, toml):
    (file := tmp_path / "toolbus.toml").write_bytes(
        toml if isinstance(toml, bytes) else toml.encode()
    )
    return Config.load(file).policies()


def test_stronger_settings_win(tmp_path, monkeypatch):
    monkeypatch.setenv("RETRIES", "7")
    toml = """\ufeff
        [tools.search]\r
        retries = "${RETRIES}"
        [tools."s*"]
        retries = 1
        rate = "600 / min"
        timeout = "10m"
        [tools."*"]
        rate = "${RATE:-20/s}"
        max_wait = "1m30s"
    """
    resolved = policies(tmp_path, toml).resolve("search", {"idempotent": True, "retries": 2})
    expected = {"timeout": 600, "deadline": 600, "max_wait": 90, "retries": 7}
    assert resolved == Policy((Rate("tool.search", 0.05),), idempotent=True, **expected)


@pytest.mark.parametrize(
    ("toml", "words"),
    [
        ("[tools.f]\nretrys = 1", ["[tools.f]", "'retrys'", "Did you mean 'retries'"]),
        ("[tool.f]\nretries = 1", ["'tool'", "Did you mean 'tools'"]),
        ('[tools.f]\nrate = "fast"', ["rate", '"20/s"', "'fast'"]),
        ("[tools.f]\nrate = 20", ["rate", '"20/s"']),
        ('[tools.f]\ntimeout = "5 parsecs"', ["timeout", "duration"]),
        ("[tools.f]\nretries = true", ["retries", "whole number"]),
        ('[tools.f]\ntimeout = "2m"\ndeadline = "1m"', ["deadline", "below timeout"]),
        ('[tools.g]\nlimit = "githb"\n[limits.github]\nrate = "1/s"', ["Did you mean 'github'"]),
        ('[tools.f]\nretry_if_error_matches = ["("]', ["regular expressions"]),
        ('[tools.f]\nretry_if_error_matches = ["busy"]', ["not idempotent"]),
        ('[tools.f]\nfallback = ["g"]\n[tools.g]\nfallback = ["f"]', ["f -> g -> f"]),
        ('[tools.f]\nfallback = [{ tol = "g" }]', ["fallback", "tool ="]),
        ('[tools.f]\nrate = "${NO_SUCH_RATE}"', ["NO_SUCH_RATE", "not set"]),
        ("[tools.f]\nburst = 3", ["burst needs a rate"]),
        ("[tools.f\n", ["not valid TOML", "line 1"]),
        ("[tools.f]".encode("utf-16"), ["UTF-8"]),
    ],
)
def test_a_bad_config_names_the_file_and_the_key(tmp_path, toml, words):
    with pytest.raises(SetupError) as raised:
        read = policies(tmp_path, toml)
        read.resolve("f", {})
        read.check({})
    assert all(word in str(raised.value) for word in ["toolbus.toml", *words]), raised.value


@pytest.mark.parametrize(
    ("target", "source", "words"),
    [
        ("mine.py", TOOL.format("readonly=True", ""), ["mine.py:3", "Did you mean 'read_only'"]),
        ("mine.py", TOOL.format("version='1.0'", ""), ["mine.py:3", "SemVer"]),
        ("mine.py", TOOL.format("fallback=['f']", ""), ["f -> f"]),
        ("mine.py", TOOL.format("", "*args"), ["mine.py:3", "args"]),
        ("mine.py", TOOL.format("", "lock: Toolset"), ["mine.py:3", "Toolset has no JSON form"]),
        ("mine.py", "import no_such_package", ["no_such_package", "mine.py:1"]),
        ("mine.py", "def (", ["mine.py:1"]),
        ("mine.py", "", ["no Toolset"]),
        ("mine.py", TOOL.partition("@")[0], ["no tools"]),
        ("mine.py", "from toolbus import Toolset", ["toolbus_workers"]),
        ("mien.py", "", ["Did you mean 'mine.py'"]),
        ("mine:tool", TOOL.format("", ""), ["Did you mean 'tools'"]),
    ],
)
async def test_a_bad_target_stops_the_worker(rig, target, source, words):
    rig.write("mine.py", source)
    status, _, said = await rig.run("worker", target, *rig.options)
    assert status == 1 and len(said.splitlines()) == 1 and all(w in said for w in words), said


async def test_a_busy_port_or_a_wrong_broker_gets_one_sentence(rig):
    locked = rig.adopt(Broker(rig.folder / "locked", config="authorization { token: right }"))
    wrong_token = locked.url.replace("//", "//wrong@")
    rig.write("cluster.toml", "[bus]\nreplicas = 3")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        for command, words in [
            (["bridge", "--port", port], "already in use"),
            (["dev", "--nats-port", port], "--nats-port"),
            (["bridge", "--port", free_port(), "--nats", wrong_token], "credentials"),
            (["worker", FIXTURES / "shapes.py", "--nats", "http://127.0.0.1:1"], "Cannot use NATS"),
            (
                ["worker", FIXTURES / "shapes.py", *rig.options, "--config", "cluster.toml"],
                "cluster",
            ),
            (["tools", "--url", f"127.0.0.1:{free_port()}"], "Cannot reach a bridge"),
        ]:
            status, _, said = await rig.run(*command)
            assert status == 1 and words in said and "wrong@" not in said, said
            assert said.splitlines()[-1].startswith("Error: ") and "Traceback" not in said


def test_dev_says_how_to_get_a_broker(monkeypatch):
    from toolbus_cli import broker

    monkeypatch.setattr(broker.shutil, "which", lambda *_, **__: None)
    with pytest.raises(SetupError, match="apt-get install nats-server"):
        broker.find_nats_server()


def test_dev_avoids_a_taken_default_port(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    ports = []
    monkeypatch.setattr("toolbus_cli.dev.run_dev", lambda *given: ports.append(given[3]))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        defaults = {"dev": {"nats_port": port}}
        moved = CliRunner().invoke(main, ["dev"], default_map=defaults)
        CliRunner().invoke(main, ["dev", "--nats-port", port])
    assert ports[0] != port == ports[1]
    assert f"--nats nats://127.0.0.1:{ports[0]}" in moved.output


@pytest.mark.parametrize("command", list(main.commands))
def test_every_command_has_help(command):
    result = CliRunner().invoke(main, [command, "--help"])
    assert result.exit_code == 0 and main.commands[command].help.split()[0] in result.output


@pytest.mark.parametrize("group", [[], ["calls"], ["pins"]])
def test_a_list_of_commands_cuts_no_summary(group):
    assert "..." not in CliRunner().invoke(main, [*group, "--help"]).output.split("Commands:")[1]


@pytest.mark.parametrize("how", ["terminate", "kill"])
async def test_dev_serves_its_targets_and_leaves_no_process(rig, how):
    port, servers = free_port(), {"mcpServers": {"raw": rig.server("raw_server.py")}}
    targets = [FIXTURES / "shapes.py", rig.write("mcp.json", servers)]
    options = ["--port", port, "--nats-port", free_port(), "--data", rig.folder / "data"]
    dev = rig.start("dev", *targets, *options)
    await dev.logged("is ready")
    url = ["--url", f"http://127.0.0.1:{port}/mcp"]
    if how == "terminate":
        listed = (await rig.run("tools", *url))[1]
        assert "search(query, limit?, order?, since?)" in listed and "raw_echo" in listed
        assert await rig.run("call", "echo", '{"text": "hi"}', *url) == (0, "hi\n", "")
        status, printed, _ = await rig.run("call", "echo", "--json", *url)
        assert status == 1 and json.loads(printed)["isError"]
    family = psutil.Process(dev.pid).children(recursive=True)
    getattr(dev.popen, how)()
    assert await dev.ended() == {"terminate": 0, "kill": -9}[how] and len(family) >= 3
    await wait_for(lambda: not any(map(is_alive, family)))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_bridge_over_stdio(rig, mode):
    await rig.worker("shapes.py").logged("Serving")
    reports = []

    async def on_progress(progress, *_):
        reports.append(progress)

    server = rig.stdio("bridge", "--stdio", *rig.options)
    async with Client(server, mode=mode) as client:
        assert "echo" in [tool.name for tool in (await client.list_tools()).tools]
        assert not (await client.call_tool("about", progress_callback=on_progress)).is_error
        found = await client.call_tool("search", {"query": "q", "limit": 1})
        wrong = await client.call_tool("search", {"query": 1})
    hits = [{"title": "q 1", "score": 1}]
    assert found.structured_content == (hits if mode == "auto" else {"result": hits})
    assert reports == [1, 2, 3] and wrong.is_error
