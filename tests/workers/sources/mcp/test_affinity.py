"""Callers of a mounted server whose entry says nothing about state."""

import asyncio
import os
import signal

import psutil
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.rig import as_repeat, error_kind, info, text, wait_for
from tests.rig.clients import TASKS, http_client
from tests.rig.setups.affinity import CALLERS, CONFIG, as_, is_told, kill, spread, start

CONFIG += '[callers.root]\ntokens = ["root"]\nroles = ["operator"]\n'


@pytest.mark.parametrize("entry", [{}, {"lazy": True}])
async def test_a_note_shows_in_all_of_its_callers_reads_and_in_no_others(rig, entry):
    fleet = await start(rig, 2, bridges=2, **entry)
    for caller in "acd":
        # Each bridge has just seen that this caller has no state.
        await asyncio.gather(fleet.read(caller), fleet.read(caller))
        await fleet.write(caller, f"of-{caller}")
        reads = await asyncio.gather(*(fleet.read(caller) for _ in range(10)))
        assert {text(each) for each in reads} == {f"of-{caller}"}
        assert not any(map(is_told, reads))
    assert {text(await fleet.read("b", by="b")) for _ in range(10)} == {""}
    assert spread(rig, by="b") == 2

    await fleet.add_workers(1)
    await fleet.settle(3)
    assert [text(await fleet.read(each)) for each in "acd" * 2] == ["of-a", "of-c", "of-d"] * 2


async def test_resources_and_prompts_come_from_the_callers_own_instance(rig):
    fleet = await start(rig, 2)
    await fleet.write("a", "secret")
    for caller, notes in [("a", "secret"), ("b", "")] * 4:
        read = await fleet.ask(caller, "resources/read", uri="notes://all")
        prompt = await fleet.ask(caller, "prompts/get", name="recite")
        assert read["contents"][0]["text"] == prompt["messages"][0]["content"]["text"] == notes
        listed = await fleet.ask(caller, "resources/list")
        assert ("note://secret" in str(listed)) == bool(notes) and "notes://all" in str(listed)


@pytest.mark.parametrize("entry", [{}, {"lazy": True}])
async def test_lists_do_not_show_what_the_first_caller_put_into_the_first_instance(rig, entry):
    fleet = await start(rig, 1, **entry)
    await fleet.write("a", "secret")
    await fleet.bridge.call("grow", headers=as_("a"))
    await fleet.bridge.offers("grown")
    for method in ("prompts/list", "resources/list"):
        listed = str(await fleet.ask("b", method))
        assert "secret" not in listed and ("recite" in listed or "notes://all" in listed)

    # The common instance that this starts has no such tool.
    assert text(await fleet.read("b")) == ""
    assert text(await fleet.bridge.call("grown", headers=as_("a"))) == "secret"


async def test_a_tool_that_a_later_instance_adds_can_be_called(rig):
    fleet = await start(rig, 1)
    await fleet.read("b")
    await fleet.write("a", "mine")
    await fleet.bridge.call("grow", headers=as_("a"))
    await fleet.bridge.offers("grown")
    assert text(await fleet.bridge.call("grown", headers=as_("a"))) == "mine"
    assert text(await fleet.read("b")) == ""


async def test_a_tool_that_the_first_caller_hides_stays_for_the_others(rig):
    """As a server does with `login`, once it has been called."""
    fleet = await start(rig, 1)
    await fleet.write("a", "mine", hide="write")
    await fleet.bridge.call("grow", headers=as_("a"))
    await fleet.bridge.offers("grown")
    assert text(await fleet.write("b", "b")) == "b"


@pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")
async def test_a_subscription_follows_its_caller_and_hears_of_nobody_else(rig):
    fleet, heard = await start(rig, 1), []

    def client(caller):
        async def on_message(message):
            if message.method == "notifications/resources/updated":
                heard.append(caller)

        http = http_client(headers=as_(caller))
        transport = streamable_http_client(fleet.bridge.url, http_client=http)
        return Client(transport, mode="legacy", message_handler=on_message)

    async with client("a") as first, client("b") as second:
        for each in (first, second):
            await each.session.subscribe_resource("notes://all")
        for count, caller in enumerate("ab", 1):
            await fleet.write(caller, "new")
            await wait_for(lambda: len(heard) >= count)  # noqa: B023
    assert heard == ["a", "b"]


async def test_stateful_false_shares_on_purpose(rig):
    fleet = await start(rig, 1, stateful=False)
    await fleet.write("a", "ours")
    assert text(await fleet.write("b", "too")) == "ours,too" and fleet.launches == 1


async def test_one_caller_on_one_worker_runs_the_server_once(rig):
    examples = "[tools.read]\nexamples = [{ request = 'Read.', arguments = { by = 'test' } }]"
    fleet = await start(rig, 1, examples, idleTimeout="100ms")
    await rig.noted(event="end", by="test")
    await fleet.ask("b", "resources/list")
    await fleet.read("a")
    await fleet.write("a", "mine")
    await asyncio.sleep(0.5)
    await fleet.ask("a", "resources/list")
    assert text(await fleet.read("a")) == "mine" and fleet.launches == 1

    # Once another instance gives the lists, the idle one is stopped like any other.
    process = fleet.process_of(text="mine")
    assert text(await fleet.read("b")) == "" and fleet.launches == 2
    await wait_for(lambda: not process.is_running())
    assert is_told(await fleet.read("a"))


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


async def test_the_longest_idle_instance_makes_room_and_a_busy_one_does_not(rig):
    fleet = await start(rig, 1, maxInstances=2)
    for caller in "ab":
        await fleet.write(caller, caller)
    await fleet.read("a")
    assert text(await fleet.write("c", "c")) == "c"
    assert text(await fleet.read("a")) == "a"
    told = await fleet.read("b")
    assert text(told) == "" and is_told(told)

    busy = asyncio.gather(*(fleet.write(caller, until="go") for caller in "ac"))
    await rig.noted(2, event="start", until="go")
    assert "as many callers as it may" in text(await fleet.write("d", "d"))
    assert text(await fleet.read("d")) == ""
    rig.write("go", "")
    assert [text(each) for each in await busy] == ["a", "c"]


async def test_the_first_instance_makes_room_too(rig):
    fleet = await start(rig, 1, maxInstances=1)
    for caller, was_replaced in (("a", False), ("b", False), ("a", True)):
        result = await fleet.write(caller, caller)
        assert (text(result), is_told(result)) == (caller, was_replaced)
    assert not (await fleet.bridge.health())["problems"]


def most_at_once(rig, **match):
    running = most = 0
    for entry in rig.journal(**match):
        running += 1 if entry["event"] == "start" else -1
        most = max(most, running)
    return most


@pytest.mark.parametrize("entry", [{}, {"stateful": True}])
async def test_concurrency_and_breakers_count_for_the_whole_fleet(rig, entry):
    config = "[tools.write]\nconcurrency = 1\nbreaker_failures = 2"
    fleet, homes = await start(rig, 3, config, **entry), {}
    for caller in CALLERS:
        await fleet.write(caller, caller)
        homes[fleet.worker_of(text=caller)] = caller
        if len(homes) == 2:
            break
    first, second = homes.values()

    calls = asyncio.gather(*(fleet.write(caller, until="go") for caller in (first, second)))
    await rig.noted(event="start", until="go")
    await asyncio.sleep(1)
    rig.write("go", "")
    assert [text(each) for each in await calls] == [first, second]
    assert most_at_once(rig, until="go") == 1

    for caller in (first, second):
        assert error_kind(await fleet.write(caller, exit=True)) == "outcome_unknown"
    assert "circuit breaker is open" in text(await fleet.write(second))


async def test_relayed_calls_keep_to_their_workers_slots_and_to_max_wait(rig):
    config = '[tools.write]\nmax_wait = "2s"'
    fleet = await start(rig, 2, config, options=("--slots-per-tool", "2"))
    await fleet.write("a", "mine")
    calls = [asyncio.ensure_future(fleet.write("a", until="go")) for _ in range(6)]
    await wait_for(lambda: sum(each.done() for each in calls) == 4)
    calls += [asyncio.ensure_future(fleet.write("a", until="go")) for _ in range(2)]
    await asyncio.sleep(0.2)
    rig.write("go", "")
    kinds = [error_kind(each) for each in await asyncio.gather(*calls)]
    assert (kinds.count(None), kinds.count("unavailable")) == (4, 4)
    assert most_at_once(rig, until="go") == 2 and len(rig.journal(event="end", until="go")) == 4

    async def is_empty():
        return not await rig.broker.queued(rig.namespace)

    await wait_for(is_empty)


async def test_a_fallback_reaches_its_callers_instance(rig):
    config = '[tools.other_read]\nfallback = ["read"]\nretries = 0'
    fleet = await start(rig, 2, config)
    other = rig.server("notebook_server.py", stateful=False, cwd=str(rig.folder / "other"))
    (rig.folder / "other").mkdir()
    rig.worker(rig.write("other.json", {"mcpServers": {"other": other}}))
    await fleet.bridge.offers("other_read")
    await fleet.write("a", "mine")
    rig.write("here", "")
    calls = [fleet.bridge.begin("other_read", {"until": "here"}, None, as_(c)) for c in "aaab"]
    (held, *_) = await rig.noted(4, event="start", until="here")
    os.kill(held["pid"], signal.SIGKILL)
    assert [text(each) for each in await asyncio.gather(*calls)] == ["mine"] * 3 + [""]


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


async def test_a_pin_holds_for_an_instance_that_starts_later(rig):
    fleet = await start(rig, 1, "[tools.write]\npinned = true")
    await fleet.write("a", "mine")
    assert text(await fleet.write("b", "b")) == "b"
    rig.write("notebook.description", "Does something else.")
    assert error_kind(await fleet.write("c", "c")) == "unavailable"
    assert not rig.journal(text="c")


async def test_a_server_that_cannot_run_twice_keeps_serving_its_first_caller(rig):
    fleet = await start(rig, 1, args=["alone"])
    await fleet.write("a", "mine")
    for result in (await fleet.write("b", "b"), await fleet.read("b")):
        assert error_kind(result) == "unavailable" and "could not start its server" in text(result)

    async def is_explained():
        return '"stateful": false' in " ".join((await fleet.bridge.health())["problems"])

    await wait_for(is_explained)
    assert text(await fleet.read("a")) == "mine"


async def test_workers_need_no_consumers_of_their_own(rig, bus):
    await start(rig, 3, stateful=True)
    streams = [await bus.queue.stream_of(lane).info() for lane in await bus.queue.lanes()]
    assert sum(each["state"]["consumer_count"] for each in streams) == 4
