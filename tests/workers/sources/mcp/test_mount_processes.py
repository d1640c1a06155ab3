"""Supervision of mounted servers: hangs, leftover processes, and toolbus in its own file."""

import contextlib
import socket

import psutil
import pytest

from tests.rig import FIXTURES, TOOLBUS, free_port, wait_for


def behind(launcher, entry):
    return entry | {"command": "sh", "args": [*launcher, entry["command"], *entry["args"]]}


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize("end", ["terminate", "kill"])
async def test_no_process_outlives_the_worker(rig, end):
    entry = behind([str(FIXTURES / "servers/stubborn_launcher.sh")], rig.server("raw_server.py"))
    worker = rig.worker(rig.write("mcp.json", {"mcpServers": {"raw": entry}}))
    await rig.bridge().offers("raw_echo")
    family = psutil.Process(worker.pid).children(recursive=True)
    assert "sleep" in [each.name() for each in family]
    getattr(worker.popen, end)()
    try:
        await wait_for(lambda: not any(map(is_alive, family)), 15)
    finally:
        for each in filter(is_alive, family):
            each.kill()


async def test_a_hanging_handshake_is_named_holds_up_nobody_and_may_still_end(rig):
    gate = ["-c", 'until [ -e open ]; do sleep 0.1; done; exec "$@"', "sh"]
    with socket.create_server(("127.0.0.1", port := free_port())):
        servers = {
            "late": behind(gate, rig.server("raw_server.py")),
            "silent": {"url": f"http://127.0.0.1:{port}/mcp"},
            "raw": rig.server("raw_server.py"),
        }
        rig.worker(rig.write("mcp.json", {"mcpServers": servers}))
        bridge = await rig.bridge().offers("raw_echo")
        assert not (await bridge.call("raw_echo")).get("isError")

        async def health_names(*expected):
            problems = str((await bridge.health())["problems"])
            return {name for name in servers if f"'{name}'" in problems} == set(expected)

        await wait_for(lambda: health_names("late", "silent"), 15)
        rig.write("open", "")
        await bridge.offers("late_echo")
        await wait_for(lambda: health_names("silent"))


async def test_toolbus_in_its_own_file_is_skipped_with_a_warning(rig):
    bridge = await rig.bridge().offers()
    servers = {
        "by-command": {
            "command": TOOLBUS[0],
            "args": [*TOOLBUS[1:], "bridge", "--stdio", *rig.options],
        },
        "by-url": {"url": bridge.url},
        "raw": rig.server("raw_server.py"),
    }
    worker = rig.worker(rig.write("mcp.json", {"mcpServers": servers}))
    await bridge.offers("raw_echo")
    for name in ("by-command", "by-url"):
        await worker.logged(f"'{name}'")
        line = next(line for line in worker.log.splitlines() if f"'{name}'" in line)
        assert "WARNING" in line and "toolbus itself" in line
    assert all(name.startswith("raw_") for name in await bridge.tools())
    assert not (await bridge.health())["problems"]
