"""Orders go on after a backup. Once that is restored, the bus has no record of their last steps."""

import asyncio

from tests.rig import error_kind, info, text, wait_for
from tests.rig.setups.orders import (
    ONCE_EACH,
    QUICK,
    STEPS,
    count,
    held,
    mend,
    replay,
    tell,
    value,
)

UNDER_WAY = ("before-charge", "before-ship", "ship", "after-order")
"""Where an order is at the time of the backup. Each is tagged, and keyed, with its point."""
STOPPED = ("charge", "mail")
"""The steps at which an order has failed by then, without an effect, and left a dead letter."""


def key(name):
    return {"toolbus/idempotency-key": name}


async def test_after_a_restore_no_repeat_or_replay_runs_a_step_again_unless_forced(lone_rig):
    rig = lone_rig
    rig.config(QUICK + "breaker_failures = 0")
    worker = rig.worker("orders.py")
    bridge = await rig.bridge().offers("order", *STEPS)
    letters = {}
    for step in STOPPED:
        tell(rig, step, step, "harmless")
        letters[step] = info(await bridge.call("order", {"tag": step}))["id"]
        mend(rig, step, step)
    calls = [await held(rig, bridge, point, point, meta=key(point)) for point in UNDER_WAY]

    async def are_kept():
        _, listed, _ = await rig.run("dead", "list", "--url", bridge.url)
        return all(letter in listed for letter in letters.values())

    await wait_for(are_kept)
    status, _, said = await rig.run("backup", rig.folder / "backup", *rig.options)
    assert status == 0, said

    for point, call in zip(UNDER_WAY, calls, strict=True):
        mend(rig, point, point)
        assert set(value(await call)) == set(STEPS)
    for letter in letters.values():
        assert (await replay(rig, bridge, letter))[0] == 0
    for process in (worker, bridge, rig.broker):
        process.kill()
    rig.broker.wipe()
    rig.broker.start()
    status, _, said = await rig.run("restore", rig.folder / "backup", *rig.options)
    assert status == 0, said
    rig.worker("orders.py")
    bridge = rig.bridge()
    await bridge.sees_workers(1)
    await bridge.offers("order", *STEPS)

    repeats = (bridge.call("order", {"tag": point}, key(point)) for point in UNDER_WAY)
    for point, result in zip(UNDER_WAY, await asyncio.gather(*repeats), strict=True):
        assert error_kind(result) == "outcome_unknown", text(result)
        letters[point] = info(result)["id"]
    await wait_for(are_kept)
    for tag, letter in letters.items():
        status, said = await replay(rig, bridge, letter)
        assert status and "may have taken effect" in said and "--force" in said, said
        assert count(rig, tag) == ONCE_EACH

    # Even then, a step whose answer is in the backup does not run again.
    assert (await replay(rig, bridge, letters["before-ship"], "--force"))[0] == 0
    assert count(rig, "before-ship") == {"charge": 1, "ship": 2, "mail": 2}
