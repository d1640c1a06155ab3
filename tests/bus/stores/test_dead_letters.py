"""Dead letters and the circuit breaker."""

import asyncio
import json

import pytest

from tests.rig import SCRIPTED_BUG, error_kind, expect_traceback, info, text, wait_for
from tests.rig.clients import http_client

CONFIG = """
[tools."*"]
retries = 1
backoff = "0s"
[tools.read]
idempotent = true
[tools.fragile]
idempotent = true
breaker_failures = 3
breaker_cooldown = "3s"
fallback = ["read"]
[tools.write]
max_wait = "1s"
breaker_failures = 0
[tools.brittle]
breaker_failures = 1
breaker_cooldown = "1h"
[tools.absent]
max_wait = "200ms"
"""
TRACE_ID = "ab" * 16


@pytest.fixture(scope="module")
async def bridge(module_rig):
    module_rig.config(CONFIG)
    for _ in range(2):
        module_rig.worker("scripted.py", env={"TOOLS": "read write fragile brittle"})
    bridge = module_rig.bridge()
    await bridge.sees_workers(2)
    return bridge


@pytest.fixture
def dead(bridge, module_rig):
    return lambda *args: module_rig.run("dead", *args, "--url", bridge.base)


async def test_a_call_that_gives_up_is_kept_until_it_is_dropped(bridge, dead):
    arguments = {"tag": "x" * 700_000, "script": {"read": ["transient"]}}
    meta = {"traceparent": f"00-{TRACE_ID}-{'1' * 16}-01"}
    call_id = info(await bridge.call("read", arguments, meta))["id"]
    await bridge.call("read", {"tag": "not kept", "script": {"read": ["denied"]}})
    (row,) = (await dead("list"))[1].splitlines()[1:]
    assert row.split()[:8:2] == [call_id, "read", "2", "anonymous"]
    letter = json.loads((await dead("show", call_id, "--json"))[1])
    assert (letter["arguments"], letter["trace_id"]) == (arguments, TRACE_ID)
    assert [each["kind"] for each in letter["attempts"]] == ["transient"] * 2
    assert (await dead("drop", call_id))[0] == 0
    status, _, said = await dead("show", call_id)
    assert status == 1 and "no such dead letter" in said
    assert (await bridge.get("/admin/dead/*")).status_code == 404


async def test_an_unknown_outcome_is_replayed_only_by_force(bridge, dead, module_rig):
    arguments = {"tag": "unknown", "script": {"write": ["until mended"]}}
    result = await bridge.call("write", arguments, {"toolbus/deadline-seconds": 1})
    assert error_kind(result) == "outcome_unknown"
    module_rig.write("mended", "")
    status, _, said = await dead("replay", info(result)["id"])
    assert status == 1 and "--force" in said
    replays = await asyncio.gather(
        *(dead("replay", info(result)["id"], "--force") for _ in range(2))
    )
    assert (0, "write did unknown\n", "") in replays
    assert len(module_rig.journal(tag="unknown", event="start")) == 2
    assert info(result)["id"] not in (await dead("list"))[1]


@pytest.mark.parametrize(("tool", "needs_force"), [("write", True), ("read", False)])
async def test_a_tool_that_raised_needs_force_unless_it_is_idempotent(
    bridge, module_rig, tool, needs_force
):
    expect_traceback(SCRIPTED_BUG)
    result = await bridge.call(tool, {"tag": "raised", "script": {tool: ["bug"]}})
    assert error_kind(result) == "failed"
    call_id = info(result)["id"]
    letter, call = [(await bridge.get(f"/admin/{of}/{call_id}")).json() for of in ("dead", "calls")]
    async with http_client(base_url=f"{bridge.base}/admin/dead/{call_id}") as http:
        assert (await http.post("replay")).status_code == (409 if needs_force else 200)
        if needs_force:
            assert len(module_rig.journal(tool=tool, tag="raised")) == 1
            assert (await http.post("replay?force=true")).status_code == 200
    assert len(module_rig.journal(tool=tool, tag="raised")) == 2
    assert letter["needs_force"] == call["needs_force"] == needs_force
    assert ("--force" in call["advice"]) == needs_force


async def admin(bridge, route):
    async with http_client(base_url=f"{bridge.base}/admin/") as http:
        return await http.post(route)


async def letters_of(bridge, tag):
    listed = (await bridge.get("/admin/dead")).json()["dead_letters"]
    letters = [(await bridge.get(f"/admin/dead/{each['id']}")).json() for each in listed]
    return [each for each in letters if each["arguments"]["tag"] == tag]


@pytest.mark.parametrize(("tool", "mend"), [("write", "resume"), ("brittle", "reset-breaker")])
async def test_doubt_outlasts_a_replay_that_never_ran(bridge, dead, module_rig, tool, mend):
    tag = f"{tool} in doubt"
    result = await bridge.call(tool, {"tag": tag, "script": {tool: [f"unless {mend}"]}})
    call_id = info(result)["id"]
    if mend == "resume":
        await admin(bridge, f"tools/{tool}/pause")
    replayed = await admin(bridge, f"dead/{call_id}/replay?force=true")
    await admin(bridge, f"tools/{tool}/{mend}")
    assert error_kind(replayed.json()) == "unavailable"
    (letter,) = await letters_of(bridge, tag)
    assert (letter["needs_force"], letter["id"]) == (True, call_id)
    (row,) = (each for each in (await dead("list"))[1].splitlines() if call_id in each)
    assert row.split()[5] == "yes"
    assert (await admin(bridge, f"dead/{call_id}/replay")).status_code == 409

    module_rig.write(mend, "")
    assert not (await admin(bridge, f"dead/{call_id}/replay?force=true")).json()["isError"]
    assert not await letters_of(bridge, tag)
    assert len(module_rig.journal(tag=tag, event="start")) == 2


async def test_doubt_outlasts_replays_that_changed_nothing(bridge, module_rig):
    arguments = {"tag": "harmless", "script": {"write": ["once tried"]}}
    first = call_id = info(await bridge.call("write", arguments))["id"]
    for _ in range(2):
        replayed = await admin(bridge, f"dead/{call_id}/replay?force=true")
        assert error_kind(replayed.json()) == "transient"
        (letter,) = await letters_of(bridge, "harmless")
        assert letter["needs_force"] and first in letter["message"]
        assert "no harm" not in letter["message"]
        call_id = letter["id"]
    assert (await admin(bridge, f"dead/{call_id}/replay")).status_code == 409


async def test_a_replay_has_the_key_that_the_tool_passed_on_at_first(bridge, module_rig):
    result = await bridge.call("write", {"tag": "same key", "script": {"write": ["transient"]}})
    await admin(bridge, f"dead/{info(result)['id']}/replay?force=true")
    starts = module_rig.journal(tag="same key", event="start")
    assert [each["key"] for each in starts] == [info(result)["id"]] * 2


async def test_a_call_that_found_no_worker_can_be_replayed_later(bridge, dead, module_rig):
    worker = module_rig.worker("scripted.py", env={"TOOLS": "absent"})
    await bridge.offers("absent")
    await worker.stop()
    call_id = info(await bridge.call("absent", {"tag": "later"}))["id"]
    worker.start()
    await bridge.sees_workers(3)
    assert await dead("replay", call_id) == (0, "absent did later\n", "")


async def test_the_breaker_opens_for_all_workers_and_closes_after_a_probe(bridge, module_rig):
    async def call(tag, step):
        return await bridge.call("fragile", {"tag": tag, "script": {"fragile": [step]}})

    def runs(tag):
        return module_rig.journal(tool="fragile", tag=tag, event="start")

    for step in ["transient", "transient", "ok", "transient", "transient", *["no", "denied"] * 3]:
        await call("not in a row", step)
    for _ in range(3):
        await call("failing", "transient")
    assert len(runs("failing")) == 6

    refused = await asyncio.gather(*(call("open", "ok") for _ in range(10)))
    assert not runs("open") and {info(each)["served_by"] for each in refused} == {"read"}
    assert "circuit breaker is open" in refused[0]["content"][-1]["text"]

    async def probed():
        await asyncio.gather(*(call("probe", "sleep 0.5") for _ in range(6)))
        return runs("probe")

    assert len(await wait_for(probed)) == 1
    closed = await asyncio.gather(*(call("closed", "ok") for _ in range(10)))
    assert {text(each) for each in closed} == {"fragile did closed"}


async def test_a_letter_needs_force_once_its_key_cannot_show_a_repeat(rig):
    rig.config('bus.keep_keys = "1s"\ntools.write = { max_wait = "100ms", deadline = "3s" }')
    rig.worker("scripted.py", env={"TOOLS": "write"})
    bridge = await rig.bridge().offers("write")
    await admin(bridge, "tools/write/pause")
    keyed = ({"tag": "keyed"}, {"toolbus/idempotency-key": "k"})
    call_id = info(await bridge.call("write", *keyed))["id"]
    await admin(bridge, "tools/write/resume")
    assert text(await bridge.call("write", *keyed)) == "write did keyed"

    async def needs_force():
        return (await bridge.get(f"/admin/dead/{call_id}")).json()["needs_force"]

    await wait_for(needs_force)
    assert "key has expired" in (await admin(bridge, f"dead/{call_id}/replay")).text
    assert len(rig.journal(tag="keyed", event="start")) == 1
