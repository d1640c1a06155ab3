"""What the console shows of a call's id is enough for every command that takes one."""

import pytest
from msgspec.structs import replace

from tests.rig import SCRIPTED_BUG, expect_traceback, info
from tests.rig.clients import TASKS
from toolbus.bus import Bus
from toolbus.config.config_file import Config

CONFIG = """
[bridge]
task_after = "0s"
[tools]
read = { idempotent = true }
quiet = { idempotent = true, risk = 0 }
risky = { risk = 3 }
"""


@pytest.fixture(scope="module")
async def bridge(module_rig):
    module_rig.config(CONFIG)
    module_rig.worker("scripted.py", env={"TOOLS": "read quiet risky"})
    return await module_rig.bridge().offers("read", "quiet", "risky")


@pytest.fixture
def run(bridge, module_rig):
    async def run(*words):
        return "".join((await module_rig.run(*words, "--url", bridge.base))[1:])

    return run


async def id_of(bridge, tool, step):
    return info(await bridge.call(tool, {"tag": step, "script": {tool: [step]}}))["id"]


async def test_a_finished_call(bridge, run):
    recorded, remembered = await id_of(bridge, "read", "ok"), await id_of(bridge, "quiet", "no")
    assert recorded in await run("calls", f"…{recorded[-8:]}")
    assert remembered in await run("calls", remembered[-8:])
    (record,) = (await run("audit", "--json", "--call-id", f"…{recorded[-8:]}")).splitlines()
    assert recorded in record
    assert "no such call" in await run("calls", "00000000")


async def test_a_call_under_way(bridge, run):
    task = await bridge.call("read", {"tag": "t", "script": {"read": ["sleep 60"]}}, TASKS)
    assert "was cancelled" in await run("calls", "cancel", f"…{task['taskId'][-8:]}")


async def test_a_call_that_waits_for_approval(bridge, run):
    await id_of(bridge, "risky", "ok")
    (waiting,) = (await bridge.get("/admin/calls?tool=risky")).json()["live"]
    assert f"approve {waiting['id']}" in await run("calls", waiting["id"][-8:])


async def test_a_dead_letter(bridge, run):
    expect_traceback(SCRIPTED_BUG)
    replayed, dropped = [await id_of(bridge, "quiet", "bug") for _ in range(2)]
    assert replayed in await run("dead", "show", f"…{replayed[-8:]}")
    assert "KeyError" in await run("dead", "replay", replayed[-8:])
    assert await run("dead", "drop", f"...{dropped[-8:]}") == "Dropped 1.\n"
    assert "no such dead letter" in await run("dead", "show", dropped[-8:])
    actions = await run("audit", "--json", "--kind", "action")
    assert replayed in actions and dropped in actions


async def test_a_tail_that_two_ids_share_is_refused_with_both(bridge, run, module_rig):
    expect_traceback(SCRIPTED_BUG)
    first = await id_of(bridge, "quiet", "bug")
    second = f"{first[:12]}{'0' * 24}{first[-8:]}"
    bus = Bus(module_rig.nats, module_rig.namespace, Config(), "worker")
    await bus.open(apply_settings=False)
    try:
        letter = await bus.dead_letters.get(first)
        await bus.dead_letters.consider(replace(letter.call, id=second), letter.outcome, 5)
    finally:
        await bus.close()
    for command in (["calls"], ["dead", "drop"]):
        said = await run(*command, first[-8:])
        assert "Several ids" in said and first in said and second in said
