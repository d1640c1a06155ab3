"""Pins and sandboxes, as an operator and a caller meet them."""

import asyncio
import json
import re

from click.testing import CliRunner

from tests.rig import error_kind, info, rpc, text, wait_for
from tests.rig.clients import http_client
from toolbus_cli.commands.pins import pins

FIRST = "Adds two numbers.\nFast."
SECOND = "Adds two numbers.\nFast.\u200b And exact."
THIRD = "Adds two numbers.\nSlowly."
FRONT = """
from toolbus import TransientError
from toolbus_workers import Toolset

tools = Toolset()

@tools.tool(read_only=True, retries=0, fallback=["add"])
def front(tag: str):
    raise TransientError("down")
"""


def describe(rig, description):
    rig.write("next", description).replace(rig.folder / "description")


async def command(bridge, *args, typed=None):
    run = CliRunner().invoke
    return await asyncio.to_thread(run, pins, [*args, "--url", bridge.base], input=typed)


async def withholds(bridge):
    async def says_so():
        return "add 1.0.0 differs from its pin" in str((await bridge.health())["problems"])

    await wait_for(says_so)
    assert "add" not in await bridge.tools()


async def shown(bridge, words):
    async def diff():
        output = (await command(bridge, "diff", "add")).output
        return words in output and output

    return await wait_for(diff)


async def test_a_change_is_withheld_everywhere_until_the_one_shown_is_accepted(rig):
    describe(rig, FIRST)
    server = rig.server("changing_server.py", str(rig.folder / "description"), prefix="")
    mounts = rig.write("mcp.json", {"mcpServers": {"maths": server}})
    # Only the first bridge asks for the pin. The worker and the later bridge know nothing of it.
    first = rig.bridge("--config", rig.write("bridge.toml", "[tools.add]\npinned = true"))
    rig.worker(mounts, rig.write("front.py", FRONT))
    await first.offers("add", "front")
    key = {"toolbus/idempotency-key": "before"}
    before = await first.call("add", {"tag": "before"}, key)
    assert info(await first.call("front", {"tag": "fallback"}))["served_by"] == "add"

    describe(rig, SECOND)
    await withholds(first)
    later = rig.bridge()
    await wait_for(later.is_ready)
    assert set(await later.tools()) == {"front"}
    for bridge in (first, later):
        await withholds(bridge)
        tagged = {"tag": "withheld"}
        unknown = await rpc(bridge.url, "tools/call", {"name": "add", "arguments": tagged})
        assert "Unknown tool" in unknown["error"]["message"]
        assert error_kind(await bridge.call("front", tagged)) == "transient"
        keyed = await bridge.call("add", tagged, {"toolbus/idempotency-key": "new"})
        assert error_kind(keyed) == "unavailable" and "is withheld" in text(keyed)
        repeat = await bridge.call("add", {"tag": "before"}, key)
        assert (text(repeat), info(repeat)["id"]) == ("added", info(before)["id"])
    assert [each["tag"] for each in rig.journal(tool="add")] == ["before", "fallback"]

    diff = await shown(later, "And exact")
    assert '\n-    Fast.",\n+    Fast.\\u200b And exact.",\n' in diff
    assert re.search(r"add +1.0.0 +\w{12} +WITHHELD", (await command(later, "list")).output)
    describe(rig, THIRD)
    await shown(later, "Slowly")
    stale = await command(later, *diff.split("toolbus pins ")[1].split())
    assert "may have changed again" in str(stale.exception)
    short = await command(later, "accept", "add", "--checksum", "0123456789ab")
    assert "all 64 digits" in str(short.exception)
    assert "pinned unseen" in str((await command(first, "remove", "add")).exception)
    async with http_client() as http:
        assert (await http.post(f"{later.base}/admin/pins/add/accept")).status_code == 400
    assert (await command(later, "accept", "add", typed="n\n")).exit_code == 1
    await withholds(later)

    accepted = await command(later, "accept", "add", typed="y\n")
    assert "Slowly" in accepted.output and "Accepted add 1.0.0." in accepted.output
    assert "add" in await later.tools()
    for bridge in (first, later):
        assert (await (await bridge.offers("add")).tools())["add"]["description"] == THIRD
        assert text(await bridge.call("add", {"tag": "after"})) == "added"
        assert (await bridge.health())["problems"] == []
    (pin,) = json.loads((await command(first, "list", "--json")).output)
    assert [bool(each["by"]) for each in pin["accepted"]] == [True]

    # The text that was replaced is a change like any other, until nobody wants the pin.
    describe(rig, FIRST)
    await withholds(later)
    first.kill()
    assert (await command(later, "remove", "add")).output == "Removed the pin of add.\n"
    assert (await later.tools())["add"]["description"] == FIRST
    assert "has no pin" in str((await command(later, "diff", "add")).exception)

    records = (await later.get("/admin/audit?kind=action&tool=add")).json()["records"]
    actions = {(each["action"], each["arguments"].get("checksum")) for each in records}
    third = pin["accepted"][0]["checksum"]
    assert {("withhold", third), ("accept pin", third), ("remove pin", None)} <= actions


CODE = """
from toolbus_workers import Toolset

tools = Toolset()

@tools.tool()
def {name}():
    return "ran"
"""


async def test_the_sandbox_flag_lets_a_worker_run_what_a_bridge_rates_4(rig):
    rules = """
    [tools."run_*"]
    risk = 4
    [callers.ci]
    tokens = ["a-token-that-is-long-enough-for-ci"]
    grants = ["run_*"]
    """
    bridge = rig.bridge("--config", rig.write("bridge.toml", rules))
    rig.worker(rig.write("confined.py", CODE.format(name="run_confined")), "--sandbox", "gvisor")
    rig.worker(rig.write("bare.py", CODE.format(name="run_bare")))
    token = {"Authorization": "Bearer a-token-that-is-long-enough-for-ci"}

    async def lists_both():
        listed = await bridge.is_ready() and await rpc(bridge.url, "tools/list", {}, token)
        return listed and len(listed["result"]["tools"]) == 2

    await wait_for(lists_both)
    assert text(await bridge.call("run_confined", headers=token)) == "ran"
    refused = await bridge.call("run_bare", headers=token)
    assert error_kind(refused) == "unavailable" and "no sandbox" in text(refused)
    status, _, error = await rig.run("worker", "bare.py", "--sandbox", " ")
    assert status and "--sandbox must be a name" in error
