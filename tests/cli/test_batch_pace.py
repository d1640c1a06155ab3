"""A batch goes as fast as the bus allows, and no call of it fails for having waited."""

import asyncio
import heapq

import pytest

from tests.rig import error_kind, rpc, text, wait_for
from tests.rig.clients import TASKS, bearer
from tests.rig.setups.batches import Batch
from toolbus_cli.batch.window import Window

CONFIG = """
[roles]
agent = { tools = ["*"] }
operator = { tools = ["*"] }
[callers]
root = { tokens = ["root"], roles = ["operator"] }
ada = { tokens = ["ada"], roles = ["agent"] }
paced = { tokens = ["paced"], roles = ["agent"], rate = "2/s" }
[tools]
hurried = { rate = "50/s", deadline = "2s" }
flooded = { rate = "50/s", deadline = "2s" }
rare = { rate = "1/s", max_wait = "100ms" }
single = { concurrency = 1, max_wait = "100ms" }
held = { max_wait = "100ms" }
"""


@pytest.fixture(scope="module")
async def bridge(module_rig):
    module_rig.config(CONFIG)
    tools = "write hurried flooded rare single held"
    module_rig.worker("scripted.py", env={"TOOLS": tools})
    return await module_rig.bridge(token="root").offers(*tools.split())


@pytest.fixture
def batch(module_rig, bridge, request):
    return Batch(module_rig, bridge, request.node.name[5:45], "ada")


async def assert_no_trace(bridge, tool):
    assert (await bridge.get(f"/admin/dead?tool={tool}")).json()["dead_letters"] == []
    assert (await bridge.get(f"/admin/tools/{tool}")).json()["level"] != "error"


async def test_a_backlog_that_outlasts_the_deadline_fails_as_tasks_but_not_as_a_batch(
    batch, bridge
):
    async def as_task(arguments):
        reply = await bridge.call("flooded", arguments, TASKS)
        while "taskId" in reply and "result" not in reply:
            await asyncio.sleep(0.3)
            params = {"taskId": reply["taskId"], "_meta": TASKS}
            reply = (await rpc(bridge.url, "tasks/get", params, bearer("root")))["result"]
        return error_kind(reply.get("result", reply))

    assert any(await asyncio.gather(*(as_task({"tag": f"task {n}"}) for n in range(400))))
    assert (await batch.write(batch.lines("hurried", 400)).run())[0] == 0
    batch.assert_each_ran_once(400)
    await assert_no_trace(bridge, "hurried")


@pytest.mark.parametrize(
    ("tool", "token", "step"),
    [("rare", "ada", "ok"), ("single", "ada", "sleep 1"), ("held", "paced", "ok")],
)
async def test_a_call_that_got_no_turn_is_sent_again(module_rig, bridge, tool, token, step):
    batch = Batch(module_rig, bridge, f"refused-{tool}", token)
    status, said = await batch.write(batch.lines(tool, 4, step)).run("--timeout", 1)
    assert status == 0 and f"Waiting: {tool} " in said
    batch.assert_each_ran_once(4)
    await assert_no_trace(bridge, tool)


async def test_a_paused_tool_is_waited_for_and_holds_up_no_other(batch, bridge):
    operator = ("--url", bridge.url, "--token", "root")
    await batch.rig.run("pause", "held", *operator)
    batch.write([*batch.lines("held", 300), *batch.lines("write", 20, first=300)])
    running = batch.start("--timeout", 1)
    await running.logged("Waiting: held was paused")
    await wait_for(lambda: len(batch.results) == 20)
    await asyncio.sleep(2)  # That is longer than it would keep trying a tool that is away.
    await assert_no_trace(bridge, "held")
    await batch.rig.run("resume", "held", *operator)
    assert await running.ended() == 0
    batch.assert_each_ran_once(320)


async def test_another_caller_is_served_while_a_batch_has_a_backlog(batch, bridge):
    running = batch.write(batch.lines("hurried", 5000)).start()
    await wait_for(lambda: len(batch.results) > 50)
    for n in range(5):
        assert text(await bridge.call("hurried", {"tag": f"mine {n}"})) == f"hurried did mine {n}"
    assert await running.stop() == 3


@pytest.mark.parametrize(
    ("places", "interval", "runs"),
    [(999, 0.01, 0.001), (999, 0.01, 1), (8, 0, 5), (1, 0, 20), (999, 30, 0.1)],
)
def test_the_window_keeps_a_tool_busy_and_its_queue_short(places, interval, runs):
    window, free_at, out, now, turn, waits = Window(), [0.0] * places, [], 0.0, 0.0, []
    while len(waits) < 5000:
        while len(out) < window.size:
            start = max(now, turn, free_at[0])
            heapq.heapreplace(free_at, start + runs)
            heapq.heappush(out, (start + runs, now, len(out) + 1))
            turn = start + interval
            waits.append(start - now)
        now, sent, among = heapq.heappop(out)
        window.note_answer(among, now - sent, runs)
    assert now < 1.2 * 5000 * max(interval, runs / places)
    assert max(waits) <= max(1, 3 * runs, 3 * interval)
