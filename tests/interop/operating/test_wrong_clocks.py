"""What docs/guides/deploying.md says of a worker whose clock is ahead, and its remedy."""

from tests.rig import error_kind, info, text

CONFIG = 'tools.paced = { rate = "20/s", idempotent = true, retries = 0 }'


async def after_a_worker_that_was_ahead(rig, seconds):
    """A bridge, once that worker has been given a call and a sound one has replaced it."""
    rig.config(CONFIG)
    ahead = rig.worker("scripted.py", env={"TOOLS": "paced", "FORK_CLOCK_AHEAD": str(seconds)})
    bridge = await rig.bridge().offers("paced")
    await bridge.call("paced", {"tag": "ahead"})
    await ahead.stop()
    await bridge.sees_workers(0)
    rig.worker("scripted.py", env={"TOOLS": "paced"})
    await bridge.sees_workers(1)
    return bridge


async def test_a_live_rate_ends_the_hold_up(rig):
    bridge = await after_a_worker_that_was_ahead(rig, 200)
    held = await bridge.call("paced", {"tag": "held"})
    assert error_kind(held) == "rate_limit" and info(held)["error"]["retry_after"] > 60
    assert (await rig.run("limit", "paced", "--rate", "20/s", "--url", bridge.base))[0] == 0
    assert text(await bridge.call("paced", {"tag": "freed"})) == "paced did freed"


async def test_a_clock_beyond_the_deadline_books_no_turn(rig):
    bridge = await after_a_worker_that_was_ahead(rig, 86_400)
    assert text(await bridge.call("paced", {"tag": "next"})) == "paced did next"
