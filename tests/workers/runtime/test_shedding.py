"""No attempt starts that is unlikely to finish in its time. benchmarks/overload.py has figures."""

import asyncio
import contextlib

import pytest

from tests.rig import error_kind, info, text, wait_for

CONFIG = """
[tools]
write = { concurrency = 1 }
paced = { rate = "1/10s" }
read = { concurrency = 2, idempotent = true }
unknown = { concurrency = 2 }
flooded = { concurrency = 1, risk = 0 }
"""
TOOLS = "write paced read unknown flooded"


@pytest.fixture(scope="module")
async def bridge(module_rig):
    module_rig.config(CONFIG)
    module_rig.worker("scripted.py", env={"TOOLS": TOOLS})
    return await module_rig.bridge().offers(*TOOLS.split())


def begin(bridge, tool, tag, step="ok", allowed=None):
    meta = {"toolbus/deadline-seconds": allowed} if allowed else {}
    return bridge.begin(tool, {"tag": tag, "script": {tool: [step]}}, meta)


async def occupy(rig, bridge, tool, gate):
    """Takes a place until the file `gate` is there. It fails, so it shows no run time."""
    call = begin(bridge, tool, gate, f"gone {gate} missing")
    await rig.noted(tag=gate, event="start")
    return call


async def assert_was_shed(rig, bridge, tool, result):
    assert "it did not run" in text(result)
    assert not rig.journal(tool=tool, tag="late")
    letters = (await bridge.get("/admin/dead")).json()["dead_letters"]
    assert info(result)["id"] not in str(letters)


async def test_a_write_that_has_waited_too_long_is_not_started(bridge, module_rig):
    await begin(bridge, "write", "usual", "sleep 3")
    ahead = await occupy(module_rig, bridge, "write", "gate")
    late = begin(bridge, "write", "late", allowed=8)
    patient = begin(bridge, "write", "patient", allowed=60)

    async def both_wait():
        return (await bridge.get("/admin/tools/write")).json()["queued"] == 2

    await wait_for(both_wait)
    await asyncio.sleep(1.5)
    module_rig.write("gate", "")
    _, refused, served = await asyncio.gather(ahead, late, patient)
    assert (error_kind(refused), error_kind(served)) == ("unavailable", None)
    assert "write is overloaded" in text(refused)
    assert info(refused)["error"]["retry_after"] >= 1.5
    await assert_was_shed(module_rig, bridge, "write", refused)
    # With less time than the tool has ever taken, a call is still tried.
    assert not error_kind(await begin(bridge, "write", "hopeful", allowed=3))


async def test_no_turn_is_booked_that_would_come_too_late_to_finish(bridge, module_rig):
    await begin(bridge, "paced", "usual", "sleep 3")
    # The next turn is 7 s away: within its time, but too late for a run of 3 s.
    refused = await begin(bridge, "paced", "late", allowed=10)
    assert error_kind(refused) == "rate_limit"
    assert 0 < info(refused)["error"]["retry_after"] <= 7
    await assert_was_shed(module_rig, bridge, "paced", refused)


async def test_a_tool_that_has_never_answered_risks_one_late_write_at_a_time(bridge, module_rig):
    ahead = [await occupy(module_rig, bridge, "unknown", gate) for gate in ("first", "second")]
    late = begin(bridge, "unknown", "late", allowed=10)

    async def it_waits():
        return (await bridge.get("/admin/tools/unknown")).json()["queued"]

    await wait_for(it_waits)
    await asyncio.sleep(5)
    module_rig.write("first", "")
    refused = await late
    module_rig.write("second", "")
    await asyncio.gather(*ahead)
    assert "unknown is overloaded" in text(refused)
    await assert_was_shed(module_rig, bridge, "unknown", refused)


async def test_status_counts_the_refusals_after_a_flood_is_over(bridge, module_rig):
    for _ in range(3):
        await begin(bridge, "flooded", "usual", "sleep 0.5")
    calls = [begin(bridge, "flooded", f"flood {n}", "sleep 0.5", allowed=3) for n in range(30)]
    refused = [error_kind(each) for each in await asyncio.gather(*calls)].count("unavailable")
    assert refused > 20

    async def has_counted():
        cause = (await bridge.get("/admin/tools/flooded")).json()["cause"]
        return cause.startswith(f"Overload made it refuse {refused} calls in the last ")

    await wait_for(has_counted)
    status, out, _ = await module_rig.run("status", "flooded", "--url", bridge.base)
    assert status == 3 and "busy" in out and "Add workers, raise `concurrency`" in out


async def test_callers_who_only_time_out_are_served_or_refused_in_time(bridge):
    results = []

    async def ask():
        with contextlib.suppress(TimeoutError):
            results.append(await asyncio.wait_for(begin(bridge, "read", "agent", "sleep 1"), 4))

    def served_since_a_refusal():
        kinds = [error_kind(each) for each in results]
        return kinds[kinds.index("unavailable") :].count(None) if "unavailable" in kinds else 0

    # At three times capacity, and with its timeout unknown, each call would start as it leaves.
    async with asyncio.timeout(60), asyncio.TaskGroup() as asking:
        while served_since_a_refusal() < 8:
            asking.create_task(ask())
            await asyncio.sleep(1 / 6)
    assert all(info(each)["error"]["retry_after"] >= 1 for each in results if error_kind(each))
