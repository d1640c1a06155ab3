"""Tools that have lost their worker keep the bus unhealthy, until they return or are forgotten."""

import json

import pytest

from tests.rig import wait_for
from tests.rig.setups.dev import dev
from tests.rig.setups.outages import (
    MANY,
    found,
    is_well,
    lists_only,
    order,
    sixteen_tools,
    status,
    verdict,
)

TOOL = """
@tools.tool
def {}() -> str:
    "Says hello."
    return "hello"
"""
HEAD = "from toolbus_workers import Toolset\ntools = Toolset()\n"


async def test_a_killed_worker_is_named_with_its_tools_even_once_its_heartbeat_is_gone(rig):
    bridge, worker, name = await sixteen_tools(rig)
    await wait_for(lambda: is_well(bridge))
    worker.kill()
    await lists_only(bridge, "search")

    async def names_it(asked):
        said = await verdict(asked)
        (finding,) = said["findings"]
        assert (said["level"], said["headline"]) == ("error", "15 of 16 tools need attention")
        assert (finding["title"], finding["tools"], finding["can_forget"]) == (name, MANY, True)
        assert f"{name}, went silent" in finding["cause"]

    await names_it(bridge)
    code, out = await status(rig, bridge)
    assert code == 3 and out.startswith("Unhealthy. 15 of 16") and name in out
    assert ", ".join(MANY) in out

    async with rig.broker.jetstream() as js:
        catalog = f"{rig.namespace}_catalog"

        async def has_stored():
            held = await js.stream_info(f"KV_{catalog}", f"$KV.{catalog}.departure.>")
            return len(held.state.subjects or ()) == len(MANY)

        await wait_for(has_stored)
        # A sweep does this after an hour.
        await js.purge_stream(f"KV_{catalog}", subject=f"$KV.{catalog}.beat.{name}")
    await bridge.stop()
    later = await rig.bridge().offers("search")
    await names_it(later)

    for tool in MANY:
        await order(later, "DELETE", f"tools/{tool}")
    assert await is_well(later)
    assert (await status(rig, later))[1].startswith("Healthy. Nothing needs attention.")


async def test_a_stopped_worker_is_no_good_news_and_a_pause_does_not_hide_it(rig):
    bridge, worker, name = await sixteen_tools(rig)
    await order(bridge, "POST", f"tools/{MANY[0]}/pause")
    await worker.stop()
    await lists_only(bridge, "search")
    finding = await found(bridge, "no_worker")
    assert f"{name}, was stopped" in finding["cause"] and finding["tools"] == MANY
    worker.start()
    await bridge.offers(*MANY)
    await found(bridge, "paused")
    await order(bridge, "POST", f"tools/{MANY[0]}/resume")
    await wait_for(lambda: is_well(bridge))


async def test_a_dropped_tool_is_out_of_use_and_a_failed_edit_is_a_problem(rig):
    file = rig.write("tools.py", HEAD + TOOL.format("kept") + TOOL.format("dropped"))
    bridge = await dev(rig, file)
    rig.write("tools.py", HEAD + "def (")
    assert "The edited code does not load" in (await found(bridge, "problem"))["cause"]

    rig.write("tools.py", HEAD + TOOL.format("kept"))
    await bridge.logged("The code was loaded again")
    await wait_for(lambda: is_well(bridge))
    code, out = await status(rig, bridge, "--json")
    health = {each["name"]: each["health"] for each in json.loads(out)["tools"]}
    assert (code, health) == (0, {"kept": "healthy", "dropped": "offline"})

    for name in ("dropped", "never_was"):
        with pytest.raises(Exception, match="Unknown tool"):
            await bridge.call(name)
    finding = await found(bridge, "offline")
    assert (finding["level"], finding["tools"]) == ("warning", ["dropped"])
    assert "1 call still came" in finding["cause"]
    assert (await status(rig, bridge, "dropped"))[0] == 3
    await order(bridge, "DELETE", "tools/dropped")
    assert await is_well(bridge)
