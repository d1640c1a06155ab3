"""Processes start in any order, tools come and go, and stopping fails no call."""

import asyncio
import itertools

from tests.rig import error_kind, info, text, wait_for

READ = {"TOOLS": "read"}


async def test_processes_start_before_their_broker(lone_rig):
    rig = lone_rig
    rig.broker.kill()
    worker, bridge = rig.worker("scripted.py", env=READ), rig.bridge()
    for process in (worker, bridge):
        await process.logged("Cannot reach NATS")
        assert len(process.log.splitlines()) == 1
    assert (await bridge.get("/healthz")).status_code == 200
    assert (await bridge.get("/readyz")).status_code == 503
    rig.broker.start()
    await bridge.offers("read")
    assert text(await bridge.call("read", {"tag": "it"})) == "read did it"


async def test_a_tool_waits_out_a_restart_and_then_leaves_the_list(rig):
    rig.config('[bridge]\nkeep_listed = "6s"')
    worker = rig.worker("scripted.py", env=READ)
    bridge = await rig.bridge().offers("read")
    await worker.stop()
    call = bridge.begin("read", {"tag": "patient"})
    worker.start()
    assert text(await call) == "read did patient"
    await worker.stop()

    async def is_gone():
        return not await bridge.tools()

    await wait_for(is_gone)
    assert error_kind(await bridge.call("read", {"tag": "late"})) == "unavailable"


async def test_a_tool_that_is_down_is_served_by_its_fallback_on_another_worker(rig):
    rig.config('[tools.write]\nfallback = ["spare"]\nmax_wait = "10m"\ndeadline = "1h"')
    primary = rig.worker("scripted.py", env={"TOOLS": "write"})
    spare = rig.worker("scripted.py", env={"TOOLS": "spare"})
    bridge = await rig.bridge().offers("write", "spare")
    primary.kill()
    # The first call is queued before the bridge knows, and has to be withdrawn.
    for tag in ("queued", "skipped"):
        result = await bridge.call("write", {"tag": tag})
        assert (text(result), info(result)["served_by"]) == (f"spare did {tag}", "spare")
        assert "write has no running worker" in result["content"][-1]["text"]
    primary.start()
    await bridge.sees_workers(2)
    assert info(await bridge.call("write", {"tag": "back"}))["served_by"] == "write"
    starts = [(each["tag"], each["pid"]) for each in rig.journal(event="start")]
    assert starts == [("queued", spare.pid), ("skipped", spare.pid), ("back", primary.pid)]


async def test_on_sigterm_a_worker_finishes_what_it_holds_and_takes_no_more(rig):
    rig.config('[tools.write]\nmax_wait = "1s"')
    worker = rig.worker("scripted.py", env={"TOOLS": "write"})
    bridge = await rig.bridge().offers("write")
    held = bridge.begin("write", {"tag": "held", "script": {"write": ["until go"]}})
    await rig.noted(tag="held")
    worker.popen.terminate()
    await worker.logged("Stopping once")
    assert error_kind(await bridge.call("write", {"tag": "new"})) == "unavailable"
    rig.write("go", "")
    assert text(await held) == "write did held"
    assert await worker.ended() == 0 and not rig.journal(tag="new")


async def test_the_latest_policy_holds_for_every_worker(rig):
    rig.config("[tools.read]\nidempotent = true\nretries = 3")
    rig.worker("scripted.py", env=READ)
    bridge = await rig.bridge().offers("read")
    other = rig.write("other.toml", "[tools.read]\nidempotent = true\nretries = 0\nrate = '9/s'")
    newer = rig.worker("scripted.py", "--config", other, env=READ)
    await newer.logged("retries: 3 -> 0")
    await newer.logged("rates: [] -> [9/s]")
    await bridge.logged("another policy")
    await newer.stop()
    result = await bridge.call("read", {"tag": "t", "script": {"read": ["transient"]}})
    assert info(result)["attempts"] == 1


async def test_a_cycle_across_workers_is_reported_and_never_followed(rig):
    for tool, other in ("ab", "ba"):
        config = rig.write(f"{tool}.toml", f'[tools.{tool}]\nfallback = "{other}"')
        rig.worker("scripted.py", "--config", config, env={"TOOLS": tool})
    bridge = await rig.bridge().offers("a", "b")
    assert "a -> b -> a" in (await bridge.health())["problems"][0]
    result = await bridge.call("a", {"tag": "t", "script": {"a": ["missing"], "b": ["missing"]}})
    assert (error_kind(result), info(result)["attempts"]) == ("not_found", 2)


async def test_rolling_restarts_fail_no_call(rig):
    rig.config("[tools.read]\nidempotent = true")
    workers = [rig.worker("scripted.py", env={"TOOLS": "read write"}) for _ in range(2)]
    bridges = [rig.bridge(), rig.bridge()]
    for bridge in bridges:
        await bridge.sees_workers(2)
    in_service, tags, rolling = list(bridges), itertools.count(), True

    async def keep_calling(tool):
        while rolling:
            tag = str(number := next(tags))
            bridge = in_service[number % len(in_service)]
            result = await bridge.call(tool, {"tag": tag, "script": {tool: ["sleep 0.3"]}})
            assert text(result) == f"{tool} did {tag}" and info(result)["attempts"] == 1

    callers = asyncio.gather(*map(keep_calling, ["read", "write"] * 4))
    for worker, bridge in zip(workers, bridges, strict=True):
        await rig.noted(len(rig.journal()) + 16)
        # As a load balancer would, with calls still under way.
        in_service.remove(bridge)
        assert await asyncio.gather(worker.stop(), bridge.stop()) == [0, 0]
        worker.start(), bridge.start()
        await bridge.sees_workers(2)
        in_service.append(bridge)
    rolling = False
    await callers
    starts = [each["tag"] for each in rig.journal(event="start")]
    assert len(starts) == len(set(starts))


async def test_a_misspelt_tool_or_fallback_is_pointed_out(rig):
    rig.config('[tools.serch]\nrate = "1/s"\n[tools.read]\nfallback = ["saerch"]')
    worker = rig.worker("scripted.py", env={"TOOLS": "read search"})
    await worker.logged("[tools.serch]: this worker has no such tool. Did you mean 'search'?")
    bridge = await rig.bridge().offers("read")
    assert (await bridge.health())["problems"] == [
        "read falls back to saerch, which no worker offers."
    ]
