"""A tool of three steps, and the processes behind it dying at each point."""

import asyncio

import pytest

from tests.rig import error_kind, info, text, wait_for
from tests.rig.older import OlderClient
from tests.rig.setups.orders import (
    ONCE_EACH,
    QUICK,
    STEPS,
    count,
    held,
    mend,
    replay,
    step_starts,
    tell,
    value,
)

BETWEEN = (*(f"before-{step}" for step in STEPS), "after-order")
POINTS = (*BETWEEN, *STEPS)
OUTER, INNER = {"TOOLS": "order plain_order"}, {"TOOLS": " ".join(STEPS)}


def key(name):
    return {"toolbus/idempotency-key": name}


async def held_at_every_point(rig, bridge):
    """Each call is tagged, and keyed, with its point."""
    calls = (held(rig, bridge, point, point, meta=key(point)) for point in POINTS)
    return dict(zip(POINTS, await asyncio.gather(*calls), strict=True))


def let_go(rig):
    for point in POINTS:
        mend(rig, point, point)


async def test_the_outer_worker_is_killed_at_each_point_and_every_step_runs_once(rig):
    first, _ = rig.worker("orders.py", env=OUTER), rig.worker("orders.py", env=INNER)
    bridge = await rig.bridge().offers("order", *STEPS)
    calls = await held_at_every_point(rig, bridge)
    rig.worker("orders.py", env=OUTER)
    await bridge.sees_workers(3)
    first.kill()
    for point in POINTS:  # The new worker finds each step that was under way still running.
        await rig.noted(2, event="start", tool="order", tag=point)
    let_go(rig)
    for point, call in calls.items():
        assert set(value(await call)) == set(STEPS)
        assert step_starts(rig, point) == count(rig, point) == ONCE_EACH


async def test_the_only_worker_is_killed_at_each_point_and_the_answer_is_honest(rig):
    first = rig.worker("orders.py")
    bridge = await rig.bridge().offers("order", *STEPS)
    calls = await held_at_every_point(rig, bridge)
    plain = await held(rig, bridge, "plain", "before-ship", "plain_order")
    first.kill()
    let_go(rig)
    rig.worker("orders.py")
    for point in BETWEEN:
        assert set(value(await calls[point])) == set(STEPS)
        assert step_starts(rig, point) == ONCE_EACH
    for number, step in enumerate(STEPS):
        result = await calls[step]
        assert error_kind(result) == "outcome_unknown"
        ran = f"{', '.join(STEPS[:number])} ran and " if number else ""
        assert f"of its steps, {ran}{step} may have run" in text(result)
        assert step_starts(rig, step) == dict.fromkeys(STEPS[: number + 1], 1)
    assert error_kind(await plain) == "outcome_unknown"
    assert step_starts(rig, "plain") == {"charge": 1}

    unknown = info(await calls["ship"])["id"]
    status, said = await replay(rig, bridge, unknown)
    assert status and "the step in doubt" in said and "--force" in said
    assert (await replay(rig, bridge, unknown, "--force"))[0] == 0
    assert step_starts(rig, "ship") == {"charge": 1, "ship": 2, "mail": 1}
    assert count(rig, "ship") == ONCE_EACH


@pytest.mark.parametrize("with_the_worker", [False, True])
async def test_the_bridge_is_killed_at_each_point_and_another_goes_on(rig, with_the_worker):
    rig.config('[callers.ann]\ntokens = ["ann"]')
    worker, _ = rig.worker("orders.py", env=OUTER), rig.worker("orders.py", env=INNER)
    bridges = [rig.bridge(token="ann"), rig.bridge(token="ann")]
    first, second = [await each.offers("order", *STEPS) for each in bridges]
    calls = await held_at_every_point(rig, first)
    first.kill()
    if with_the_worker:
        worker.kill()
        rig.worker("orders.py", env=OUTER)
    await asyncio.gather(*calls.values(), return_exceptions=True)
    let_go(rig)
    # The steps go on although no bridge follows the outer calls.
    await rig.noted(len(POINTS), event="effect", tool="mail")
    for point in POINTS:
        assert set(value(await second.call("order", {"tag": point}, key(point)))) == set(STEPS)
        assert step_starts(rig, point) == ONCE_EACH
    assert {each["caller"] for each in rig.journal(event="start", tool="mail")} == {"ann"}


async def test_a_frozen_worker_that_wakes_does_no_step(rig):
    rig.config(QUICK + "[tools.ship]\nretries = 0")
    first, _ = rig.worker("orders.py", env=OUTER), rig.worker("orders.py", env=INNER)
    bridge = await rig.bridge().offers("order", *STEPS)
    call = await held(rig, bridge, "a", "before-ship")
    first.freeze()
    rig.worker("orders.py", env=OUTER)
    await rig.noted(2, tag="a", point="before-ship")
    second = rig.processes[-1]
    second.freeze()
    mend(rig, "a", "before-ship")
    first.thaw()
    await first.logged("this worker has lost the call")
    assert step_starts(rig, "a") == {"charge": 1}
    second.thaw()
    assert set(value(await call)) == set(STEPS)
    assert step_starts(rig, "a") == ONCE_EACH


async def test_a_call_that_has_lost_two_workers_goes_on_in_a_child_process(rig):
    worker = rig.worker("orders.py")
    bridge = await rig.bridge().offers("order", *STEPS)
    # The read loses the same workers, and so needs a child while its outer call has one.
    call = await held(rig, bridge, "a", "look", steps=["charge", "look", "ship"])
    for starts in (2, 3):
        worker.kill()
        worker = rig.worker("orders.py")
        await rig.noted(starts, event="start", tool="order")
        await rig.noted(starts, event="start", tool="look")
    mend(rig, "a", "look")
    assert set(value(await call)) == {"charge", "look", "ship"}
    assert step_starts(rig, "a") == {"charge": 1, "ship": 1}
    last = [rig.journal(event="start", tool=tool)[-1]["pid"] for tool in ("order", "look")]
    assert len({worker.pid, *last}) == 3


async def test_a_started_call_is_finished_for_a_caller_who_has_left(rig):
    rig.config('[tools.order]\nretries = 100\nbackoff = "100ms"\nmax_backoff = "200ms"')
    first, _ = rig.worker("orders.py", env=OUTER), rig.worker("orders.py", env=INNER)
    bridge = await rig.bridge().offers("order", *STEPS)
    client = await OlderClient.of(bridge)
    tell(rig, "a", "before-ship", "hold")
    call = client.begin(bridge, "order", {"tag": "a"})
    await rig.noted(point="before-ship")
    await client.cancel(bridge, call)
    await call
    first.kill()
    tell(rig, "a", "before-ship", "transient")
    rig.worker("orders.py", env=OUTER)
    await rig.noted(5, point="before-ship")
    mend(rig, "a", "before-ship")
    await rig.noted(point="after-order")
    repeat = await bridge.call("order", {"tag": "a"})
    assert info(repeat)["repeat"] and set(value(repeat)) == set(STEPS)
    assert step_starts(rig, "a") == ONCE_EACH


async def test_a_call_that_no_worker_takes_over_is_not_harmless_and_can_be_replayed(rig):
    rig.config('[tools.order_or_spare]\nfallback = ["spare"]\nmax_wait = "1s"')
    outer = {"TOOLS": "order_or_spare"}
    first = rig.worker("orders.py", env=outer)
    rig.worker("orders.py", env={"TOOLS": "charge ship mail spare"})
    bridge = await rig.bridge().offers("order_or_spare", "spare", *STEPS)
    call = await held(rig, bridge, "a", "before-ship", "order_or_spare")
    first.kill()
    result = await call
    assert error_kind(result) == "outcome_unknown"
    assert "some of its steps may have run" in text(result)
    mend(rig, "a", "before-ship")
    rig.worker("orders.py", env=outer)
    await bridge.sees_workers(2)
    assert (await replay(rig, bridge, info(result)["id"]))[0] == 0
    assert count(rig, "a") == ONCE_EACH


async def test_a_run_that_stops_short_of_a_lost_one_does_not_leave_its_steps_out(rig):
    first, _ = rig.worker("orders.py", env=OUTER), rig.worker("orders.py", env=INNER)
    bridge = await rig.bridge().offers("order", *STEPS)
    call = await held(rig, bridge, "a", "before-mail")
    first.kill()
    tell(rig, "a", "before-ship", "denied")
    rig.worker("orders.py", env=OUTER)
    result = await call
    assert count(rig, "a") == {"charge": 1, "ship": 1}
    assert "of its steps, charge ran, and later steps may have run" in text(result)
    assert error_kind(result) == "outcome_unknown"
    for point in ("before-ship", "before-mail"):
        mend(rig, "a", point)
    assert (await replay(rig, bridge, info(result)["id"]))[0] == 0
    assert step_starts(rig, "a") == ONCE_EACH


async def test_no_step_runs_again_after_the_broker_has_come_back_empty(lone_rig):
    rig = lone_rig
    rig.config('[tools.order]\nretries = 100\nbackoff = "100ms"\nmax_backoff = "200ms"')
    worker = rig.worker("orders.py")
    bridge = await rig.bridge().offers("order", *STEPS)
    call = await held(rig, bridge, "a", "before-ship")
    rig.broker.kill()
    rig.broker.wipe()
    rig.broker.start()
    await bridge.logged("Reconnected")

    async def serves():
        return not (await bridge.call("echo", {"value": 1})).get("isError")

    await bridge.offers("echo")
    await wait_for(serves)
    tell(rig, "a", "before-ship", "transient")
    await worker.logged("the broker has lost data")
    assert error_kind(await call) == "outcome_unknown"
    assert step_starts(rig, "a") == {"charge": 1}
