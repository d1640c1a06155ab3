"""Workers share a rate among callers, and hold each to `concurrency_per_caller`."""

import asyncio
import itertools
import time

import pytest

from tests.rig import error_kind, text, wait_for
from tests.rig.clients import bearer

CONFIG = """
[tools."*"]
idempotent = true
[tools."shared_*"]
limit = "shared"
[limits.shared]
rate = "20/s"
[tools."each_*"]
concurrency_per_caller = 2
[tools.each_brief]
max_wait = "3s"
[tools.broken]
fallback = ["each_pair"]
[tools.broken_too]
fallback = ["each_brief"]
[callers]
ann = { tokens = ["ann"] }
bob = { tokens = ["bob"] }
big = { tokens = ["big"], share = 3 }
"""
TOOLS = "each_pair each_brief broken broken_too"


@pytest.fixture(scope="module")
async def bridge(module_rig):
    module_rig.config(CONFIG)
    for own in ("shared_a", "shared_b"):
        module_rig.worker("scripted.py", env={"TOOLS": f"{TOOLS} {own}"})
    return await module_rig.bridge(token="ann").offers("shared_a", "shared_b", *TOOLS.split())


def begin(bridge, caller, tool, tag, count=1, **script):
    arguments = {"tag": tag, "script": {name: [step] for name, step in script.items()}}
    return [bridge.begin(tool, arguments, headers=bearer(caller)) for _ in range(count)]


def tags(rig, *wanted):
    starts = sorted(rig.journal(event="start"), key=lambda each: each["at"])
    return [each["tag"] for each in starts if each["tag"] in wanted]


async def cancel(calls):
    for call in calls:
        call.cancel()
    await asyncio.gather(*calls, return_exceptions=True)


async def test_a_newcomer_passes_a_flood_on_another_tool_and_worker(bridge, module_rig):
    flood = begin(bridge, "ann", "shared_a", "flood", 60)
    await module_rig.noted(10, tag="flood", event="start")
    before = len(tags(module_rig, "flood"))
    assert not error_kind(await begin(bridge, "bob", "shared_b", "newcomer")[0])
    assert tags(module_rig, "flood", "newcomer").index("newcomer") - before < 15
    await cancel(flood)


async def test_callers_get_turns_by_their_shares(bridge, module_rig):
    calls = begin(bridge, "ann", "shared_a", "one", 50) + begin(
        bridge, "big", "shared_b", "three", 50
    )

    def since_both_began():
        order = tags(module_rig, "one", "three")
        return order[max(map(order.index, set(order))) + 5 :] if len(set(order)) == 2 else []

    await wait_for(lambda: len(since_both_began()) >= 40)
    await cancel(calls)
    assert 7 <= since_both_began()[:40].count("one") <= 13


async def test_concurrency_per_caller_holds_for_fallbacks_across_workers(bridge, module_rig):
    script = {"broken": "missing", "each_pair": "until pair"}
    anns = begin(bridge, "ann", "broken", "pair", 8, **script)
    await module_rig.noted(8, tool="broken", tag="pair")
    await module_rig.noted(2, tool="each_pair", tag="pair")
    assert not error_kind(await begin(bridge, "bob", "each_pair", "other")[0])
    module_rig.write("pair", "")
    assert not any(map(error_kind, await asyncio.gather(*anns)))
    events = module_rig.journal(tool="each_pair", tag="pair")
    assert max(itertools.accumulate(1 if e["event"] == "start" else -1 for e in events)) == 2


async def test_a_call_waits_for_its_callers_others_only_until_max_wait(bridge, module_rig):
    running = begin(bridge, "ann", "each_brief", "brief", 2, each_brief="until never")
    await module_rig.noted(2, tag="brief", event="start")
    late = await begin(bridge, "ann", "broken_too", "late", broken_too="missing")[0]
    assert "each_brief runs only 2 of your calls at once" in text(late)
    assert not module_rig.journal(tool="each_brief", tag="late")
    await cancel(running)


async def test_the_count_of_a_living_worker_stays_and_that_of_a_dead_one_lapses(bus):
    ours = bus.running_calls
    theirs = type(ours)(bus.limits, "another")
    assert await theirs.add("tool", "ann", 1, time.time() + 5)
    assert not await ours.add("tool", "ann", 1, time.time() + 6)
    await theirs.close()
    end = await ours.add("tool", "ann", 1, time.time() + 10)
    end()
