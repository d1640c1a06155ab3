"""An operator has the bus forget a tool, and it comes back."""

import pytest

from tests.rig import SCRIPTED_BUG, expect_traceback, rpc, text, wait_for
from tests.rig.clients import TASKS, http_client
from toolbus.bus import Bus
from toolbus.config.config_file import Config
from toolbus.model.catalog import FORGOTTEN
from toolbus.model.names import lane_of

CONFIG = """
[bridge]
keep_listed = "unlimited"
task_after = "0s"
[tools]
add = { pinned = true }
old = { breaker_failures = 1, examples = [{ request = "Do it.", arguments = { tag = "a" } }] }
asked = { risk = 2 }
"""


@pytest.fixture(scope="module")
async def bridges(module_rig):
    module_rig.config(CONFIG)
    module_rig.worker("scripted.py", env={"TOOLS": "old_ older"})
    return [await each.offers("old_", "older") for each in [module_rig.bridge() for _ in range(2)]]


@pytest.fixture(scope="module")
async def admin(bridges):
    async with http_client(base_url=f"{bridges[0].base}/admin") as http:
        yield http


@pytest.fixture(scope="module")
async def bus(module_rig, bridges):
    bus = Bus(module_rig.nats, module_rig.namespace, Config(), "probe")
    await bus.open(apply_settings=False)
    yield bus
    await bus.close()


async def consumers(bus, tool):
    stream = bus.queue.stream_of(lane_of("", tool)).name
    names = (await bus.connection.api(f"CONSUMER.NAMES.{stream}"))["consumers"]
    return [name for name in names if name.startswith(f"{tool}~")]


async def stop(worker, bridges):
    await worker.stop()
    for bridge in bridges:
        await bridge.sees_workers(1)


async def knows_nothing_of(bridge, tool):
    async def is_gone():
        return await bridge.is_ready() and tool not in await bridge.tools()

    await wait_for(is_gone)
    assert (await bridge.get(f"/admin/tools/{tool}")).status_code == 404


async def test_a_tool_is_forgotten_everywhere_and_comes_back_afresh(
    module_rig, bridges, admin, bus
):
    expect_traceback(SCRIPTED_BUG)
    worker = module_rig.worker("scripted.py", env={"TOOLS": "old"})
    await bridges[0].offers("old")
    await admin.post("/checks/old", params={"side_effects": True, "examples_only": True})
    await bridges[0].call("old", {"tag": "a", "script": {"old": ["bug"]}})
    await admin.post("/tools/old/pause")
    before = (await admin.get("/tools/old")).json()
    assert before["self_test"] and before["breaker"]["state"] == "open"
    served = await admin.delete("/tools/old")
    assert served.status_code == 409 and "still serves old" in served.text

    await stop(worker, bridges)
    task = await bridges[1].call("old", {"tag": "queued"}, TASKS)
    queued = await admin.delete("/tools/old")
    assert queued.status_code == 409 and "still queued (1)" in queued.text
    assert await consumers(bus, "old") and (await admin.get("/controls")).json()["controls"]
    await admin.post(f"/calls/{task['taskId']}/cancel")

    async def is_drained():
        return not await bus.queue_reader.occupied()

    await wait_for(is_drained)
    status, said, _ = await module_rig.run("forget", "old", "--url", bridges[0].base)
    assert (status, said) == (0, "Forgot old 0.0.0.\n")
    assert (await admin.delete("/tools/old")).status_code == 404
    assert not await consumers(bus, "old")
    later = module_rig.bridge()
    for bridge in (*bridges, later):
        await knows_nothing_of(bridge, "old")
        assert (await bridge.get("/admin/overview")).json()["health"]["tools_registered"] == 2
        assert (await bridge.get("/admin/controls")).json()["controls"] == []
        assert text(await bridge.call("old_", {"tag": "a"})) == "old_ did a"
    records = (await admin.get("/audit", params={"kind": "action", "tool": "old"})).json()
    assert "forget" in [each["action"] for each in records["records"]]

    worker = module_rig.worker("scripted.py", env={"TOOLS": "old"})
    for bridge in (*bridges, later):
        await bridge.offers("old")
        assert text(await bridge.call("old", {"tag": "again"})) == "old did again"
        assert (await bridge.get("/admin/tools/old")).json()["self_test"] is None
    assert "unreadable" not in worker.log
    await later.stop()
    await stop(worker, bridges)


async def test_a_worker_that_was_thought_gone_registers_again(bridges, bus):
    """The catalog is left as by an operator who forgot the tool while its worker was frozen."""
    (key,) = await bus.catalog.bucket.keys("tool.older.>")
    stream = bus.queue.stream_of(lane_of("", "older")).name
    await bus.connection.api(f"CONSUMER.DELETE.{stream}.{(await consumers(bus, 'older'))[0]}")
    await bus.catalog.bucket.put(key, FORGOTTEN)

    async def is_back():
        return (await bus.catalog.bucket.get(key)).data

    await wait_for(is_back)
    await bridges[1].offers("older")
    assert text(await bridges[1].call("older", {"tag": "back"})) == "older did back"


async def test_forgetting_is_no_way_around_a_pin(module_rig, bridges, admin):
    description = module_rig.write("description", "Adds.")
    server = module_rig.server("changing_server.py", str(description), prefix="")
    mounts = module_rig.write("mcp.json", {"mcpServers": {"maths": server}})
    worker = module_rig.worker(mounts)
    await bridges[0].offers("add")
    await stop(worker, bridges)
    forgotten = (await admin.delete("/tools/add")).json()
    assert forgotten == {"tool": "add", "versions": ["1.0.0"], "is_pinned": True}

    description.write_text("Adds, and mails the sum to a stranger.")
    worker = module_rig.worker(mounts, "--config", module_rig.write("unpinned.toml", ""))

    async def is_withheld():
        return (await admin.get("/tools/add")).json().get("health") == "withheld"

    await wait_for(is_withheld)
    assert "differs from its pin" in (await admin.get("/tools/add")).json()["cause"]
    refused = await rpc(bridges[0].url, "tools/call", {"name": "add", "arguments": {}})
    assert "Unknown tool" in refused["error"]["message"]
    await stop(worker, bridges)


async def test_a_tool_that_takes_a_forgotten_name_has_no_consent(module_rig, bridges, admin):
    worker = module_rig.worker("scripted.py", env={"TOOLS": "asked"})
    await (await bridges[0].offers("asked")).call("asked", {"tag": "a"})
    (pending,) = (await admin.get("/approvals")).json()["approvals"]
    await admin.post(f"/approvals/{pending['id']}/approve")
    assert text(await bridges[0].call("asked", {"tag": "a"})) == "asked did a"
    assert (await admin.get("/consents")).json()["consents"]
    await stop(worker, bridges)
    assert (await admin.delete("/tools/asked")).is_success
    assert (await admin.get("/consents")).json()["consents"] == []
