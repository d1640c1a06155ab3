"""A plain function never returns, and Python cannot stop its thread."""

import asyncio

from tests.rig import error_kind, info, text, wait_for
from tests.rig.setups.neighbours import served_by, start, trouble_of

CONFIG = """
[tools.plain]
timeout = "0.3s"
backoff = "0.05s"
max_wait = "2s"
breaker_failures = 0
"""


async def test_its_worker_leaves_the_tool_to_others_until_the_threads_return(rig):
    rig.config(CONFIG)
    bridge, (clogged,) = await start(rig, 1)
    calls = [bridge.call("plain", {"tag": "hung", "how": "sleep"}) for _ in range(200)]
    assert {error_kind(each) for each in await asyncio.gather(*calls)} <= {"timeout", "unavailable"}
    assert 64 <= len(rig.journal(tag="hung")) <= 128

    # While every worker is in this state, the tool is as one whose workers are down.
    cause = await trouble_of(rig, bridge, "plain")
    assert "64 threads" in cause and "bad_neighbours.py:" in cause
    advice = "Give the call on that line a timeout, and restart the worker."
    assert advice in cause and advice in clogged.log
    assert "was not started, because too many earlier attempts still hang" in clogged.log
    assert clogged.log.count("64 threads") == 1
    assert text(await bridge.call("read", {"tag": "other tool"})) == "other tool open"

    healthy = rig.worker("bad_neighbours.py")
    await served_by(bridge, "plain", 1)
    for _ in range(4):
        assert text(await bridge.call("plain", {"tag": "later"})) == "later"
    assert {each["pid"] for each in rig.journal(tag="later")} == {healthy.pid}

    rig.write("unblock", "")
    await served_by(bridge, "plain", 2)
    await healthy.stop()
    assert text(await bridge.call("plain", {"tag": "again"})) == "again"


async def test_a_withheld_tool_stays_known_and_takes_a_new_fallback(rig):
    rig.config(CONFIG)
    first, _ = await start(rig, 1)
    await asyncio.gather(*(first.call("plain", {"tag": "hung", "how": "sleep"}) for _ in range(70)))
    await served_by(first, "plain", 0)

    # This bridge has never seen the tool served, which to it is the same as over an hour ago.
    second = await rig.bridge().offers("read")
    assert error_kind(await second.call("plain", {"tag": "early"})) == "unavailable"

    rig.config(CONFIG + 'fallback = ["read"]')
    for bridge in (first, second):

        async def falls_back(bridge=bridge):
            return info(await bridge.call("plain", {"tag": "later"}))["served_by"] == "read"

        await wait_for(falls_back)
    assert (await first.get("/admin/tools/plain")).json()["workers"] == 0
