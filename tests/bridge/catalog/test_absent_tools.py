"""A tool that has left the list with its last worker is unavailable, and not unknown."""

import pytest

from tests.rig import error_kind, info, rpc, text, wait_for
from tests.rig.clients import bearer
from toolbus.model.catalog import Heartbeat
from toolbus_bridge.catalog.presence import Presence

CONFIG = """
[bridge]
keep_listed = "0s"
[roles]
agent = { tools = ["*"], search_mode = true }
clerk = { tools = ["spare"] }
[callers]
ann = { tokens = ["ann"], roles = ["agent"] }
bob = { tokens = ["bob"], roles = ["clerk"] }
root = { tokens = ["root"], roles = ["operator"] }
[tools]
first = { fallback = ["second"] }
second = { fallback = ["spare"] }
retired = { sunset = 2020-01-01 }
"""
TAG = {"tag": "it"}


async def refusal(bridge, tool, who):
    params = {"name": tool, "arguments": TAG}
    return (await rpc(bridge.url, "tools/call", params, bearer(who)))["error"]["message"]


@pytest.mark.parametrize("is_killed", [False, True])
async def test_it_is_unavailable_on_old_and_new_bridges(rig, is_killed):
    rig.config(CONFIG)
    worker = rig.worker("scripted.py", env={"TOOLS": "write first second retired"})
    rig.worker("scripted.py", env={"TOOLS": "spare"})
    old = await rig.bridge(token="root").offers("write", "first", "second", "spare")
    worker.kill() if is_killed else await worker.stop()

    async def is_unlisted():
        return "write" not in await old.tools()

    await wait_for(is_unlisted)
    for bridge in (old, await rig.bridge(token="root").offers("spare")):
        result = await bridge.call("write", TAG)
        assert error_kind(result) == "unavailable" and info(result)["error"]["retry_after"]
        assert text(await bridge.call("first", TAG)) == "spare did it"
        named = {"name": "write", "arguments": TAG}
        called = await bridge.call("call_tool", named, headers=bearer("ann"))
        described = await bridge.call("describe_tool", {"name": "write"}, headers=bearer("ann"))
        assert error_kind(called) == "unavailable" and "unavailable" in text(described)
        assert await refusal(bridge, "write", "bob") == "Unknown tool: write."
        assert (await refusal(bridge, "retired", "root")).startswith("Unknown tool")
    assert {each["tool"] for each in rig.journal()} == {"spare"}


def heard(*beats):
    """Each is a worker's name, its seconds of silence, and the rest of its heartbeat."""
    presence = Presence()
    for name, age, fields in beats:
        presence.hear(Heartbeat(f"worker-{name}", **fields), age)
    presence.count()
    return presence


def test_only_the_last_word_on_a_tool_outlives_the_usual_sweep():
    presence = heard(
        ("replaced", 300, {"serves": ("a",)}),
        ("last", 200, {"serves": ("a", "b")}),
        ("dropper", 200, {"dropped": ("c",)}),
        ("ancient", 4000, {"serves": ("d",)}),
        ("alive", 0, {"serves": ("b",)}),
    )
    spare = {each.process for each in presence.spare(100, 3600)}
    assert spare == {"worker-replaced", "worker-ancient"}


def test_a_dropped_tool_stays_dropped_when_its_worker_has_gone_too():
    presence = heard(
        ("before", 300, {"serves": ("dropped", "revived")}),
        ("dropper", 200, {"dropped": ("dropped", "revived")}),
        ("after", 100, {"serves": ("revived",)}),
    )
    assert presence.unserved_for("", "dropped") == float("inf")
    assert presence.unserved_for("", "revived") == 100
