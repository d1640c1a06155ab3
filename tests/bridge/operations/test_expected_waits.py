"""The turn that a call is promised is held against the start that its tool notes."""

import asyncio
import time
from datetime import datetime

import pytest

from tests.rig import wait_for
from tests.rig.clients import TASKS, bearer

CONFIG = """
[bridge]
task_after = "0s"
[roles.agent]
tools = ["*"]
[callers]
root = { tokens = ["root"], roles = ["operator"] }
light = { tokens = ["light"], roles = ["agent"] }
heavy = { tokens = ["heavy"], roles = ["agent"], share = 3 }
hasty = { tokens = ["hasty"], roles = ["agent"], rate = "3/s" }
[limits.quota]
rate = "3/s"
[tools]
held = { rate = "3/s" }
queued = { rate = "3/s" }
weighed = { rate = "3/s" }
left = { limit = "quota" }
right = { limit = "quota" }
scarce = { rate = "1/min", max_wait = "150s", deadline = "10m" }
"""
TOOLS = "held queued weighed left right free scarce"
SLOTS = 6


@pytest.fixture(scope="module")
async def bridges(module_rig):
    module_rig.config(CONFIG)
    for _ in range(2):
        module_rig.worker("scripted.py", "--slots-per-tool", SLOTS, env={"TOOLS": TOOLS})
    both = [module_rig.bridge(token="root") for _ in range(2)]
    for each in both:
        await each.sees_workers(2)
    return [await each.offers(*TOOLS.split()) for each in both]


async def promises(bridge, tool, at_least):
    """By id, when each call that waits is to start, once all of them have an estimate."""

    async def all_promised():
        live = (await bridge.get(f"/admin/calls?state=waiting&tool={tool}")).json()["live"]
        waits = [each for each in live if each["why"] in ("turn", "caller_rate") and each["until"]]
        # One may be having its turn.
        return len(waits) >= max(at_least, len(live) - 1) and waits

    waits = await wait_for(all_promised)
    return {each["id"]: datetime.fromisoformat(each["until"]).timestamp() for each in waits}


@pytest.mark.parametrize(
    ("calls", "watched"),
    [
        pytest.param([("held", "light")] * 2 * SLOTS, "held", id="two workers"),
        pytest.param([("queued", "light")] * 3 * SLOTS, "queued", id="queued behind"),
        pytest.param([("left", "light"), ("right", "light")] * 8, "left", id="named limit"),
        pytest.param([("weighed", "light"), ("weighed", "heavy")] * 9, "weighed", id="weights"),
        pytest.param([("free", "hasty")] * 14, "free", id="caller's rate on two bridges"),
    ],
)
async def test_the_expected_wait_is_about_the_real_one(bridges, module_rig, calls, watched):
    requests = [
        bridges[number % 2].begin(tool, {"tag": f"{watched} {number}"}, TASKS, bearer(caller))
        for number, (tool, caller) in enumerate(calls)
    ]
    if watched != "free":  # A call becomes a task only after its caller's own turn.
        await asyncio.gather(*requests)
    promised, asked = await promises(bridges[0], watched, at_least=4), time.time()
    ids = [each["taskId"] for each in await asyncio.gather(*requests)]
    started = {}
    for number, call_id in enumerate(ids):
        (noted,) = await module_rig.noted(tag=f"{watched} {number}", event="start")
        started[call_id] = noted["at"]
    for caller in {caller for _, caller in calls}:
        own = [key for key, call in zip(ids, calls, strict=True) if call[1] == caller]
        expected = sum(promised[key] - asked for key in own if key in promised)
        real = sum(started[key] - asked for key in own if key in promised)
        # A process that counted only its own calls would expect half.
        assert 0.65 < expected / real < 1.5, (caller, expected, real)


async def test_a_turn_that_comes_too_late_is_not_promised(bridges):
    bridge, light = bridges[0], bearer("light")
    await bridge.call("scarce", {"tag": "first"}, headers=light)
    requests = [bridge.begin("scarce", {"tag": str(n)}, headers=light) for n in range(4)]

    async def waits():
        live = (await bridge.get("/admin/calls?tool=scarce")).json()["live"]
        is_settled = len(live) == sum(not each.done() for each in requests)
        return is_settled and all(each["why"] == "turn" for each in live) and live

    live = await wait_for(waits)
    promised = sorted((each["until"], each["id"]) for each in live if each["until"])
    assert len(promised) == 2
    assert all("too late" in each["cause"] for each in live if not each["until"])
    assert "for about 2 min more" in (await bridge.get(f"/admin/calls/{promised[1][1]}")).text
    for each in requests:
        each.cancel()
