"""Limits on a mounted server's instances, and on the calls that are relayed to them."""

import asyncio

import pytest

from tests.rig import error_kind, text, wait_for
from tests.rig.setups.affinity import CALLERS, is_told, start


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
