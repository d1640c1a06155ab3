"""A batch whose bridge, broker, worker, token or keys go away."""

import asyncio

from tests.rig import error_kind, info, text, wait_for
from tests.rig.setups.batches import Batch, line
from toolbus.model.batches import BATCH, FIRST_SENT


async def begin(rig, config="", token=None):
    rig.config(config)
    worker = rig.worker("scripted.py", env={"TOOLS": "write"})
    return Batch(rig, await rig.bridge(token=token).offers("write"), "calls", token), worker


async def test_it_goes_on_through_restarts_of_the_bridge_and_the_broker(lone_rig):
    batch, _ = await begin(lone_rig, 'tools.write.rate = "50/s"')
    running = batch.write(batch.lines("write", 300)).start()
    for process, count in ((batch.bridge, 50), (lone_rig.broker, 150)):
        await wait_for(lambda count=count: len(batch.results) >= count, 60)
        process.kill()
        process.start()
    assert await running.ended(90) == 0, running.log
    batch.assert_each_ran_once(300)


async def test_a_broker_that_comes_back_empty_repeats_no_write(lone_rig):
    batch, _ = await begin(lone_rig)
    held = line("write", "calls held", "until gate")
    running = batch.write([held, *batch.lines("write", 3)]).start()
    await wait_for(lambda: batch.effects)
    # The batch next hears of the bus when its repeat is due, and cannot know what has happened.
    for process in (batch.bridge, lone_rig.broker):
        process.kill()
    await running.logged("Trying again")
    running.freeze()
    lone_rig.write("gate", "")
    lone_rig.broker.wipe()
    for process in (lone_rig.broker, batch.bridge):
        process.start()
    await batch.bridge.offers("write")
    running.thaw()
    assert await running.ended() == 3

    status, said = await batch.run()
    assert (
        status == 2 and "lost its data" in said and "no result in calls.results.jsonl: 1." in said
    )
    assert (await batch.run("--in-doubt", "skip"))[0] == 1
    assert batch.kinds == ["outcome_unknown", None, None, None]
    assert list(batch.effects.values()) == [1] * 4


async def test_it_can_outlast_its_keys_but_does_not_go_on_with_expired_ones(rig):
    config = 'bus.keep_keys = "2s"\ntools.write = { rate = "10/s", deadline = "2s" }'
    batch, _ = await begin(rig, config)
    assert (await batch.write(batch.lines("write", 30)).run())[0] == 0
    terms = (await batch.bridge.get("/own/keys")).json()["terms"]
    await asyncio.sleep(2)
    assert (await batch.write(batch.lines("write", 31)).run())[0] == 0
    batch.assert_each_ran_once(31)

    kept = [
        each
        for each in batch.output.read_text().splitlines(True)
        if not any(each.startswith(f'{{"line":{n},') for n in (3, 7, 8, 9))
    ]
    batch.output.write_text("".join(kept))
    status, said = await batch.run()
    assert status == 2 and "have expired" in said and ": 3, 7-9." in said
    assert batch.effects.total() == 31
    assert (await batch.run("--in-doubt", "send"))[0] == 0
    assert (batch.effects.total(), len(batch.results)) == (35, 31)

    # A key can also expire while its repeat is on the way, so the bridge has the last word.
    key = {"toolbus/idempotency-key": "k", BATCH: True}
    late = await batch.bridge.call("write", {"tag": "late"}, key | {FIRST_SENT: terms})
    assert (error_kind(late), info(late)["error"]["cause"]) == ("outcome_unknown", "key_lost")
    assert not rig.journal(tag="late")
    await batch.bridge.call("write", {"tag": "late"}, key)
    found = await batch.bridge.call("write", {"tag": "late"}, key | {FIRST_SENT: terms})
    assert text(found) == "write did late" and info(found)["repeat"]


async def test_a_tool_without_a_worker_is_left_for_the_next_start(rig):
    batch, worker = await begin(rig, 'tools.write = { rate = "20/s", max_wait = "500ms" }')
    running = batch.write(batch.lines("write", 60)).start("--timeout", 2)
    await wait_for(lambda: batch.results)
    await worker.stop()
    assert await running.ended() == 3 and "Stopped: " in running.log
    assert (await batch.bridge.get("/admin/dead")).json()["dead_letters"] == []
    worker.start()
    await batch.bridge.sees_workers(1)
    await batch.bridge.offers("write")
    assert (await batch.run())[0] == 0
    batch.assert_each_ran_once(60)


async def test_a_revoked_token_or_role_stops_it(rig):
    def config(token, tools):
        caller = f'callers.ada = {{ tokens = ["{token}"], roles = ["agent"] }}'
        return f'tools.write.rate = "20/s"\nroles.agent.tools = ["{tools}"]\n{caller}'

    batch, _ = await begin(rig, config("old", "*"), "old")
    batch.write(batch.lines("write", 200))
    for times, tools, cause in ((1, "*", "--token"), (2, "other", "that your roles allow")):
        before, running = len(batch.results), batch.start()
        await wait_for(lambda before=before: len(batch.results) > before)
        rig.config(config("new", tools))
        await batch.bridge.logged("Reloaded callers", times)
        assert await running.ended() == 3 and cause in running.log
        batch.token = "new"
    assert batch.kinds == [None] * batch.effects.total()
