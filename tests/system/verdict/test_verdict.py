"""What keeps the bus from being called healthy, beside its tools' own faults."""

import json

from tests.rig import FIXTURES, error_kind, free_port, wait_for
from tests.rig.setups.doctor import doctor
from tests.rig.setups.limited import limited_rig
from tests.rig.setups.outages import found, is_well, order, status, verdict

CALLERS = '[callers]\nops = { tokens = ["ops"], roles = ["operator"] }\n'


async def test_an_empty_bus_and_then_a_broker_that_is_away(tmp_path):
    async with limited_rig(tmp_path, "nats-server", "") as rig:
        bridge = await rig.bridge().offers()
        code, out = await status(rig, bridge)
        assert code == 3 and out.startswith("Not serving. No tool is registered yet.")
        rig.broker.kill()
        await found(bridge, "broker_away")
        code, out = await status(rig, bridge)
        assert code == 3 and out.startswith("Unhealthy. The broker is away.")
        said = json.loads((await status(rig, bridge, "--json"))[1])
        assert (said["healthy"], said["tools"]) == (False, None)


async def test_refusals_on_any_bridge_count_but_a_callers_own_mistakes_do_not(rig):
    rig.config('[tools]\nheld = { max_wait = "0.1s" }\npaced = { rate = "1/h", max_wait = "0s" }')
    rig.worker("scripted.py", env={"TOOLS": "held paced"})
    front, asked = [await rig.bridge().offers("held", "paced") for _ in range(2)]
    assert error_kind(await front.call("held", {"wrong": 1})) == "validation"
    await front.call("held", {"tag": "t", "script": {"held": ["no"]}})
    await order(asked, "POST", "tools/held/pause")
    assert (await found(asked, "paused"))["level"] == "warning"
    code, out = await status(rig, asked)
    assert code == 0 and out.startswith("Degraded. 1 of 2 tools needs attention.")

    assert error_kind(await front.call("held", {"tag": "t"})) == "unavailable"
    await front.call("paced", {"tag": "first"})
    assert error_kind(await front.call("paced", {"tag": "second"})) == "rate_limit"

    async def knows_both():
        errors = [each for each in (await verdict(asked))["findings"] if each["level"] == "error"]
        refusing = {each["kind"] for each in errors if "The bus refused 1 call" in each["cause"]}
        return refusing == {"paused", "throttled"}

    await wait_for(knows_both)
    assert (await status(rig, asked, "held"))[0] == 3


async def test_a_bridge_that_goes_silent_is_doubted_and_one_that_stops_is_not(rig):
    rig.worker("scripted.py", env={"TOOLS": "search"})
    asked, frozen, stopped = [await rig.bridge().offers("search") for _ in range(3)]
    await stopped.stop()
    await wait_for(lambda: is_well(asked), 15)
    frozen.freeze()
    await found(asked, "silent")
    code, out = await status(rig, asked)
    assert code == 1 and out.startswith("Unknown. Part of the bus cannot be seen.")
    frozen.thaw()
    await wait_for(lambda: is_well(asked))


async def test_a_worker_that_does_not_answer_is_doubted_before_it_counts_as_dead(rig):
    worker = rig.worker("scripted.py", env={"TOOLS": "search"})
    bridge = await rig.bridge().offers("search")
    call = bridge.begin("search", {"tag": "t", "script": {"search": ["until go"]}})
    await rig.noted(tag="t")
    worker.freeze()
    assert (await found(bridge, "silent"))["title"].startswith("worker")
    worker.thaw()
    rig.write("go", "")
    await call


async def test_a_rejected_edit_of_callers_shows_without_its_value(rig):
    rig.config(CALLERS)
    rig.worker("scripted.py", env={"TOOLS": "search"})
    bridge = await rig.bridge(token="ops").offers("search")
    rig.config(CALLERS + 'ada = { tokens = ["ada"], weight = "hunter2" }')
    cause = (await found(bridge, "problem"))["cause"]
    assert "Keeping the old callers" in cause and "weight" in cause and "hunter2" not in cause
    rig.config(CALLERS)
    await wait_for(lambda: is_well(bridge))


async def test_a_source_that_is_down_and_a_service_that_takes_no_connection(rig):
    paths = {"/pets": {"get": {"operationId": "pets", "responses": {"200": {"description": "."}}}}}
    servers = [{"url": f"http://127.0.0.1:{free_port()}"}]
    document = {"openapi": "3.1.0", "info": {"title": "Shop", "version": "1"}, "paths": paths}
    shop = {"openapi": str(rig.write("shop.json", document | {"servers": servers}))}
    rig.config('[tools."*"]\nretries = 0')
    rig.worker(rig.write("mcp.json", {"mcpServers": {"shop": shop}}))
    bridge = await rig.bridge().offers()
    (tool,) = await wait_for(bridge.tools)
    await wait_for(lambda: is_well(bridge))
    for _ in range(3):
        assert (await bridge.call(tool))["isError"]
    assert (await bridge.get(f"/admin/tools/{tool}")).json()["level"] == "error"

    rig.worker(rig.write("down.json", {"mcpServers": {"down": {"command": "false"}}}))
    finding = await found(bridge, "problem")
    assert finding["level"] == "error" and "down" in finding["cause"]


async def test_the_doctor_blames_the_config_for_its_typos(rig):
    rig.config('[tools.serach]\nretries = 1\n[tools.fetch]\nhide = ["scirpt"]')
    said = await doctor(rig, FIXTURES / "scripted.py", env={"TOOLS": "search fetch"})
    assert said.says("config", "problem", "[tools.serach]: there is no such tool. Did you mean")
    assert said.says("config", "problem", "scirpt") and "mounts.md" not in repr(said)
    assert not said.says("config", "ok", "")

    rig.config("[tools.serach]\nretries = 1")
    rig.worker("scripted.py", env={"TOOLS": "search"})
    await rig.bridge().offers("search")
    assert (await doctor(rig)).says("config", "problem", "Did you mean 'search'")
