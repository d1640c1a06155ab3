"""Callers of a mounted server with state, when workers, instances or the broker are lost."""

import asyncio

import psutil

from tests.rig import as_repeat, error_kind, info, text, wait_for
from tests.rig.clients import TASKS
from tests.rig.setups.affinity import as_, is_told, kill, spread, start


async def test_after_a_kill_every_call_runs_and_only_who_had_state_is_told(rig):
    fleet = await start(rig, 2, "[tools.write]\nconcurrency = 1", bridges=2)
    await fleet.write("a", "mine")
    home = fleet.worker_of(text="mine")
    reading = [asyncio.ensure_future(fleet.read("b", until="go")) for _ in range(4)]
    await rig.noted(4, event="start", until="go")
    assert spread(rig, until="go") == 2
    home.kill()
    rig.write("go", "")

    # No bridge knows yet that the worker is dead.
    results = await asyncio.gather(fleet.write("a", "one"), fleet.write("a", "two"))
    assert sorted(map(is_told, results)) == [False, True]
    assert [(error_kind(each), is_told(each)) for each in await asyncio.gather(*reading)] == [
        (None, False)
    ] * 4
    after = await fleet.read("a")
    assert sorted(text(after).split(",")) == ["one", "two"] and not is_told(after)


async def test_a_drain_and_a_restart_with_no_worker_between(rig):
    fleet = await start(rig, 2)
    await fleet.write("a", "mine")
    home = fleet.worker_of(text="mine")
    running = asyncio.ensure_future(fleet.write("a", "last", until="go"))
    await rig.noted(event="start", text="last")
    home.popen.terminate()
    await fleet.settle(1)
    moved = await fleet.write("a", "moved")
    assert text(moved) == "moved" and is_told(moved)
    rig.write("go", "")
    assert text(await running) == "mine,last" and not is_told(await running)
    assert not is_told(await fleet.read("a"))

    await fleet.worker_of(text="moved").stop()
    await fleet.settle(0)
    queued = asyncio.gather(*(fleet.write(caller, caller) for caller in "abb"))
    await wait_for(lambda: rig.broker.queued(rig.namespace))
    await fleet.add_workers(2)
    assert [is_told(each) for each in await queued] == [True, False, False]
    assert [text(await fleet.read(caller)) for caller in "ab"] == ["a", "b,b"]


async def test_a_caller_stays_with_its_state_when_the_broker_comes_back_empty(lone_rig):
    rig = lone_rig
    fleet = await start(rig, 2)
    await fleet.write("a", "mine")
    rig.broker.kill()
    rig.broker.wipe()
    rig.broker.start()

    async def both_serve():
        await asyncio.gather(*(fleet.read("b", by="b") for _ in range(2)))
        return spread(rig, by="b") == 2

    await wait_for(both_serve)
    reads = [await fleet.read("a") for _ in range(4)]
    assert {(text(each), is_told(each)) for each in reads} == {("mine", False)}


async def test_a_queued_task_runs_though_its_worker_and_its_bridge_are_gone(rig):
    fleet = await start(rig, 1, '[bridge]\ntask_after = "0s"')
    await fleet.write("a", "mine")
    await fleet.workers[0].stop()
    await fleet.bridge.call("write", {"text": "orphan"}, TASKS, as_("a"))
    await wait_for(lambda: rig.broker.queued(rig.namespace))
    fleet.bridge.kill()
    await fleet.add_workers(1)
    await wait_for(lambda: rig.journal(event="end", text="orphan"), 60)


async def test_a_caller_moves_to_the_next_version_of_its_server(rig):
    fleet = await start(rig, 1)
    await fleet.write("a", "mine")
    await fleet.workers[0].stop()
    await fleet.settle(0)
    queued = asyncio.ensure_future(fleet.write("a", "next"))
    await wait_for(lambda: rig.broker.queued(rig.namespace))
    rig.write("notebook.version", "1.1.0")
    await fleet.add_workers(1)
    result = await queued
    assert (text(result), info(result)["version"], is_told(result)) == ("next", "1.1.0", True)


async def test_an_exit_is_told_once_to_its_caller_and_costs_others_nothing(rig):
    fleet = await start(rig, 2, '[bridge]\ntask_after = "0s"')
    await asyncio.gather(*(fleet.read("h", by="h") for _ in range(4)))
    for caller in "ab":
        await fleet.write(caller, caller)
    await kill(fleet.process_of(text="a"))
    for pid in {each["pid"] for each in rig.journal(by="h")}:
        await kill(psutil.Process(pid))

    # A resource has no room for words, so the next tool's result still has them.
    assert info(await fleet.ask("a", "resources/read", uri="notes://all"))["state_lost"]
    keyed = ("read", {}, {"toolbus/idempotency-key": "k"}, as_("a"))
    told = await fleet.bridge.call(*keyed)
    assert text(told) == "" and is_told(told)
    assert await fleet.bridge.call(*keyed) == as_repeat(told)
    assert not is_told(await fleet.write("a", "again"))
    kept = await fleet.read("b")
    assert text(kept) == "b" and not is_told(kept)

    await kill(fleet.process_of(text="again"))
    task = await fleet.bridge.call("write", {"until": "go"}, TASKS, as_("a"))
    rig.write("go", "")

    async def result():
        return (await fleet.ask("a", "tasks/get", taskId=task["taskId"], _meta=TASKS)).get("result")

    assert is_told(await wait_for(result))


async def test_a_replay_runs_in_its_callers_instance_and_leaves_the_news_to_the_caller(rig):
    fleet = await start(rig, 2)
    await fleet.write("a", "mine")
    lost = asyncio.ensure_future(fleet.write("a", "again", until="go"))
    await rig.noted(event="start", text="again")
    await kill(fleet.process_of(text="again"))
    letter = info(await lost)["id"]
    rig.write("go", "")
    options = ("--force", "--url", fleet.bridge.base, "--token", "root")
    assert (await rig.run("dead", "replay", letter, *options))[0] == 0
    told = await fleet.read("a")
    assert text(told) == "again" and is_told(told)
