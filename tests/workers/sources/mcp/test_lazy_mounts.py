"""Servers that are stopped when idle. Starts are counted in the servers' own journal."""

import asyncio

import psutil
import pytest
from mcp import Client

from tests.rig import error_kind, info, rpc, text, wait_for
from tests.rig.setups.lazy_mounts import asleep, lazy, running, starts

CONFIG = """
[tools."pin*_work"]
pinned = true
[tools.failing_work]
fallback = ["steady_work"]
[tools.slow_work]
max_wait = "1s"
fallback = ["steady_work"]
"""
LAZY = ("listed", "racing", "failing", "slow", "pinned", "versioned", "updated", "watched")
STATEFUL = ("own", "pinown")


@pytest.fixture(scope="module")
def rig(module_rig):
    rig = module_rig
    rig.config(CONFIG)
    servers = {name: lazy(rig, name, stateful=name in STATEFUL) for name in (*LAZY, *STATEFUL)}
    servers["steady"] = lazy(rig, "steady", lazy=False)
    rig.mounter = rig.worker(rig.write("mcp.json", {"mcpServers": servers}))
    rig.front = rig.bridge()
    return rig


@pytest.fixture
async def bridge(rig):
    return await rig.front.offers(*(f"{name}_work" for name in (*LAZY, *STATEFUL, "steady")))


async def test_a_stopped_server_stays_listed_and_starts_once_for_many_calls(rig, bridge):
    await asleep(rig, "listed")
    assert "listed_work" in await bridge.tools()
    assert "listed_greet" in str(await rpc(bridge.url, "prompts/list", {}))
    resources = (await rpc(bridge.url, "resources/list", {}))["result"]["resources"]
    assert sum(each["uri"].startswith("listed:") for each in resources) == 30
    assert starts(rig, "listed") == 1 and running(rig, "steady") == 1

    # The first outlasts the idle time, and keeps the others waiting in the server.
    results = await asyncio.gather(
        bridge.call("listed_work", {"seconds": 1}),
        *(bridge.call(f"listed_{tool}") for tool in ("work", "other") * 10),
    )
    assert {(text(each), info(each)["attempts"]) for each in results} == {("listed", 1)}
    assert starts(rig, "listed") == 2
    await rig.mounter.logged("server 'listed' again.")

    await asleep(rig, "listed")
    read = await rpc(bridge.url, "resources/read", {"uri": "listed://3"})
    assert read["result"]["contents"][0]["text"] == "listed" and starts(rig, "listed") == 3


async def test_a_call_that_meets_the_stop_runs_once_in_the_next_process(rig, bridge):
    await asleep(rig, "racing")
    linger = rig.write("racing.linger", "")
    await bridge.call("racing_work")
    await rig.noted(2, event="stopping", server="racing")
    result = await bridge.call("racing_work", {"tag": "late"})
    assert (text(result), info(result)["attempts"]) == ("racing", 1)
    (late,) = rig.journal(tag="late")
    _, before, after = rig.journal(event="up", server="racing")
    assert late["pid"] == after["pid"] and not psutil.pid_exists(before["pid"])

    linger.unlink()
    for step in range(8):
        await asyncio.sleep(0.284 + 0.003 * step)
        result = await bridge.call("racing_work", {"tag": "close"})
        assert (text(result), info(result)["attempts"]) == ("racing", 1)
    assert len(rig.journal(tag="close")) == 8


@pytest.mark.parametrize(("server", "fault"), [("failing", "broken"), ("slow", "slow")])
async def test_a_start_that_fails_or_hangs_falls_back(rig, bridge, server, fault):
    await asleep(rig, server)
    marker = rig.write(f"{server}.{fault}", "")
    assert info(await bridge.call(f"{server}_work"))["served_by"] == "steady_work"
    marker.unlink()
    assert text(await bridge.call(f"{server}_other")) == server
    await asleep(rig, server)
    assert not rig.journal(server=server, tool="work")


async def test_a_failed_start_is_unavailable_and_named(rig, bridge):
    await asleep(rig, "failing")
    marker = rig.write("failing.broken", "")
    result = await bridge.call("failing_other")
    assert error_kind(result) == "unavailable" and "could not start its server" in text(result)

    async def is_named():
        return "out of order" in str((await bridge.health())["problems"])

    await wait_for(is_named)
    marker.unlink()


@pytest.mark.parametrize("server", ["pinned", "pinown"])
async def test_a_pin_holds_when_the_server_wakes_changed(rig, bridge, server):
    await asleep(rig, server)
    assert text(await bridge.call(f"{server}_work")) == server
    await asleep(rig, server)
    rig.write(f"{server}.description", "Does something else.")
    refused, unpinned = await asyncio.gather(
        bridge.call(f"{server}_work"), bridge.call(f"{server}_other")
    )
    assert error_kind(refused) == "unavailable" and text(unpinned) == server
    assert len(rig.journal(server=server, tool="work")) == 1

    async def is_withheld():
        return f"{server}_work" not in await bridge.tools()

    await wait_for(is_withheld)
    rig.write(f"{server}.description", "Works.")
    await asleep(rig, server)
    await bridge.call(f"{server}_other")


async def test_a_call_does_not_run_on_another_version_than_it_was_sent_to(rig, bridge):
    await asleep(rig, "versioned")
    rig.write("versioned.version", "2.0.0")
    result = await bridge.call("versioned_work", meta={"toolbus/version": "^1"})
    assert error_kind(result) == "unavailable"
    assert not rig.journal(event="call", server="versioned")


async def test_the_call_that_wakes_a_new_version_moves_to_it(rig, bridge):
    await asleep(rig, "updated")
    rig.write("updated.version", "1.1.0")
    result = await bridge.call("updated_work", meta={"toolbus/version": "^1"})
    assert (text(result), info(result)["version"]) == ("updated", "1.1.0")
    assert len(rig.journal(event="call", server="updated")) == 1


async def test_a_subscription_keeps_the_server_running_on_every_worker(rig, bridge):
    second = rig.worker(rig.write("second.json", {"mcpServers": {"watched": lazy(rig, "watched")}}))
    await second.logged("watched_work")
    await asleep(rig, "watched")
    async with (
        Client(bridge.url) as client,
        client.listen(resource_subscriptions=["watched://1"]) as updates,
    ):
        await rig.noted(2, event="subscribed", server="watched")
        await bridge.call("listed_work", {"seconds": 0.5})
        await asleep(rig, "listed")
        await bridge.call("watched_work")
        assert (await anext(aiter(updates))).uri == "watched://1"
    assert starts(rig, "watched") == 4


async def test_an_idle_stateful_server_leaves_no_process(rig, bridge):
    await asleep(rig, "own")
    assert text(await bridge.call("own_work")) == "own"
    _, _, instance = rig.journal(event="up", server="own")
    assert rig.journal(event="call", server="own")[0]["pid"] == instance["pid"]
    await asleep(rig, "own")
