"""The verdict is no worse and no better than the bus: what it warns of, and what it lets pass."""

import asyncio
import json
import subprocess

from tests.rig import error_kind, expect_traceback, wait_for
from tests.rig.clients import http_client
from tests.rig.setups.limited import account, limited_rig
from tests.rig.setups.outages import MANY, fill_broker, found, is_well, order, status, verdict

HURRIED = {"toolbus/deadline-seconds": 20}
PROMPTS = """
from toolbus_workers import Toolset
tools = Toolset()

@tools.prompt
def greeting() -> str:
    "Says hello."
    return "hello"
"""


async def tool_of(bridge, name):
    return (await bridge.get(f"/admin/tools/{name}")).json()


async def test_failures_count_until_any_bridge_gets_an_answer(rig):
    expect_traceback("KeyError: 'a secret detail'")
    rig.config("[tools.search]\nbreaker_failures = 0\nretries = 0\nrisk = 0")
    rig.worker("scripted.py", env={"TOOLS": "search"})
    one, other = rig.bridge(), rig.bridge()
    await asyncio.gather(one.offers("search"), other.offers("search"))
    await wait_for(lambda: is_well(one))

    async def fail(tag):
        arguments = {"tag": tag, "script": {"search": ["bug"]}}
        assert (await one.call("search", arguments, HURRIED))["isError"]

    async def shows(health, cause=""):
        async def both_do():
            tools = [await tool_of(each, "search") for each in (one, other)]
            return all(e["health"] == health and e["cause"].startswith(cause) for e in tools)

        await wait_for(both_do)

    await fail("first")
    await shows("faltering", "Its last call failed.")
    alert = await found(one, "alert")
    assert alert["cause"] == "There is 1 dead letter, from the last five minutes."
    code, out = await status(rig, one, "--json")
    assert (code, json.loads(out)["level"], alert["level"]) == (3, "warning", "warning")

    await fail("second")
    await fail("third")
    await shows("failing", "Its last 3 calls failed.")
    assert not (await other.call("search", {"tag": "good"}))["isError"]
    await shows("healthy")
    await fail("fourth")
    await shows("faltering", "Its last call failed.")

    await one.call("search", {"tag": "good again"})
    slow = {"tag": "slow", "script": {"search": ["sleep 30"]}}
    assert (await one.call("search", slow, {"toolbus/deadline-seconds": 0.5}))["isError"]
    await shows("healthy")


async def test_a_draining_worker_is_not_yet_stopped_and_lost_prompts_are_missed(rig):
    worker = rig.worker("scripted.py", env={"TOOLS": "search"})
    library = rig.worker(rig.write("prompts.py", PROMPTS))
    bridge = await rig.bridge().offers("search")
    await bridge.sees_workers(2)
    call = bridge.begin("search", {"tag": "t", "script": {"search": ["until go"]}})
    await rig.noted(tag="t")
    stopping = asyncio.create_task(worker.stop())
    finding = await found(bridge, "no_worker")
    assert "is draining" in finding["cause"] and not finding["can_forget"]
    assert "forget" not in finding["advice"]
    rig.write("go", "")
    await asyncio.gather(call, stopping)

    await library.stop()
    finding = await found(bridge, "no_library")
    assert finding["level"] == "warning" and "prompts and resources" in finding["cause"]


async def test_a_stdio_bridge_that_its_host_kills_is_not_missed(rig):
    rig.worker("scripted.py", env={"TOOLS": "search"})
    bridge = await rig.bridge().offers("search")
    server = rig.stdio("bridge", "--stdio", *rig.options)
    host = await asyncio.create_subprocess_exec(
        server.command, *server.args, env=server.env, stdin=subprocess.PIPE
    )
    try:
        async with rig.broker.jetstream() as js:
            catalog = f"{rig.namespace}_catalog"

            async def both_beat():
                held = await js.stream_info(f"KV_{catalog}", f"$KV.{catalog}.beat.>")
                return sum(".beat.bridge" in each for each in held.state.subjects) == 2

            await wait_for(both_beat)
    finally:
        host.kill()
        await host.wait()
    assert (await verdict(bridge))["findings"] == []


async def test_an_action_ends_the_sharing_of_a_large_buss_verdict(rig):
    names = [f"tool_{number}" for number in range(100)]
    rig.config('bus.registration_rate = "5000/s"')
    rig.worker("scripted.py", env={"TOOLS": " ".join(names)})
    bridge = await rig.bridge().offers(*names)
    await wait_for(lambda: is_well(bridge))
    await order(bridge, "POST", "tools/tool_0/pause")
    assert [each["kind"] for each in (await verdict(bridge))["findings"]] == ["paused"]
    await order(bridge, "POST", "tools/tool_0/resume")
    assert await is_well(bridge)


async def test_what_others_store_is_blamed_on_them_and_only_once(tmp_path):
    async with limited_rig(tmp_path, "nats-server", account("max_file: 8MB")) as rig:
        rig.worker("scripted.py", env={"TOOLS": " ".join(MANY)})
        bridge = await rig.bridge().offers(*MANY)
        await fill_broker(rig)
        storage = (await bridge.get("/admin/storage")).json()
        assert "Something else fills it with" in storage["cause"]
        assert storage["others_bytes"] > 0.9 * storage["limit_bytes"]
        short = [each for each in storage["stores"] if each["level"] == "error"]
        assert {(e["state"], e["advice"]) for e in short} == {("crowded_out", storage["advice"])}

        for tool in MANY:
            assert error_kind(await bridge.call(tool, {"tag": "t"})) == "unavailable"

        async def says_it_once():
            findings = (await verdict(bridge))["findings"]
            causes = [each for each in findings if "Something else fills" in each["cause"]]
            return len(causes) == 1 and [e["tools"] for e in findings if e["tools"]] == [MANY]

        await wait_for(says_it_once)

        async with http_client() as http:
            refusal = await http.post(f"{bridge.base}/admin/tools/{MANY[0]}/pause")
        assert refusal.json()["error"].startswith("The broker refused to store this")
