"""The broker restarts, comes back empty, or has no room."""

import asyncio

import pytest
import uvloop

from tests.rig import error_kind, info, text, wait_for
from toolbus.bus import Bus
from toolbus.config.config_file import Config

CONFIG = """
[tools."*"]
fallback = ["spare"]
[tools.spare]
fallback = []
[tools.read]
idempotent = true
"""


def held(tool, tag):
    return tool, {"tag": tag, "script": {tool: ["until go"]}}


async def queued(rig):
    return sum((await rig.broker.queued(rig.namespace)).values())


async def holds(rig, count):
    async def has_them():
        return await queued(rig) == count

    await wait_for(has_them)


@pytest.mark.parametrize("finish_while_away", [False, True])
async def test_calls_finish_on_their_own_tool_after_a_restart(lone_rig, finish_while_away):
    rig = lone_rig
    rig.config(CONFIG)
    for _ in range(2):
        rig.worker("scripted.py", "--slots-per-tool", 2, env={"TOOLS": "read write spare"})
    bridge = rig.bridge()
    await bridge.sees_workers(2)
    wanted = [(tool, f"{tool} {n}") for tool in ("read", "write") for n in range(6)]
    calls = [bridge.begin(*held(tool, tag)) for tool, tag in wanted]
    await rig.noted(8, event="start")
    await holds(rig, 12)

    rig.broker.kill()
    if finish_while_away:
        rig.write("go", "")
        await asyncio.sleep(8)  # Longer than a worker may be silent.
    late = bridge.begin("write", {"tag": "sent while away"})
    rig.broker.start()
    await bridge.logged("Reconnected")
    await asyncio.sleep(0 if finish_while_away else 4)  # Longer than the ack wait.
    rig.write("go", "")

    assert [text(await call) for call in calls] == [f"{tool} did {tag}" for tool, tag in wanted]
    assert info(await late)["served_by"] == "write"
    assert len(rig.journal(tool="write", event="start")) == 7 and not rig.journal(tool="spare")


async def test_a_broker_that_comes_back_empty(lone_rig):
    rig = lone_rig
    rig.config("[tools.read]\nidempotent = true")
    rig.worker("scripted.py", "--slots-per-tool", 1, env={"TOOLS": "read write"})
    doomed = rig.worker("scripted.py", env={"TOOLS": "orphan"})
    bridge = await rig.bridge().offers("write", "orphan")
    calls = {tool: bridge.begin(*held(tool, tool)) for tool in ("read", "write", "orphan")}
    await rig.noted(3)
    waiting = bridge.begin("read", {"tag": "queued"})
    await holds(rig, 4)

    rig.broker.kill(), doomed.kill()
    rig.broker.wipe()
    rig.broker.start(), doomed.start()
    await bridge.logged("Reconnected")
    assert error_kind(await calls["orphan"]) == "outcome_unknown"
    rig.write("go", "")

    assert text(await calls["write"]) == "write did write"
    assert (text(await calls["read"]), text(await waiting)) == ("read did read", "read did queued")
    assert len(rig.journal(tag="write", event="start")) == len(rig.journal(tag="orphan")) == 1
    assert not (await bridge.call("orphan", {"tag": "new"}))["isError"]


def test_a_pull_can_be_withdrawn_just_as_the_socket_closes(rig):
    async def withdraw():
        bus = Bus(rig.nats, rig.namespace, Config(), "worker")
        connection = bus.connection
        await connection.open(None)
        await connection.subscribe(inbox := connection.new_inbox(), asyncio.Queue().put_nowait)
        connection.client._transport._io_writer.transport.abort()
        await asyncio.sleep(0)  # The socket is closed, and nats-py has yet to notice.
        await connection.unsubscribe(inbox)
        await wait_for(lambda: connection.epoch and connection.is_up)
        await bus.close()

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.run(withdraw())
