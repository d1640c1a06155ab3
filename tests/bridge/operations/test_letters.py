"""Finding dead letters, replaying and dropping them in bulk, and dropping one in mid-replay."""

import asyncio
import contextlib
import json

import pytest

from tests.rig import error_kind, info, text, wait_for
from tests.rig.clients import bearer, http_client

TOOLS = ["paused", "held", "found", "lost", "mixed", "broken", "sound", "slow", "many"]
SHORT = {"toolbus/deadline-seconds": 1}
CONFIG = """
[tools."*"]
retries = 0
breaker_failures = 0
[roles.agent]
tools = ["*"]
[callers]
root = { tokens = ["root"], roles = ["operator"] }
bob = { tokens = ["bob"], roles = ["agent"], rate = "12/min", burst = 1 }
ann = { tokens = ["ann"], roles = ["agent"] }
""" + "".join(f"[tools.{each}]\nidempotent = true\n" for each in TOOLS if each != "mixed")


@pytest.fixture(scope="module")
async def bridge(module_rig):
    module_rig.config(CONFIG)
    module_rig.worker("scripted.py", env={"TOOLS": " ".join(TOOLS)})
    return await module_rig.bridge(token="root").offers(*TOOLS)


@pytest.fixture
def dead(bridge, module_rig):
    return lambda *args: module_rig.run("dead", *args, "--url", bridge.base, "--token", "root")


async def admin(bridge, route, method="POST"):
    async with http_client(base_url=f"{bridge.base}/admin/", headers=bridge.headers) as http:
        return await http.request(method, route)


async def letter(bridge, tool, tag, step="transient", caller="root"):
    result = await bridge.call(tool, {"tag": tag, "script": {tool: [step]}}, None, bearer(caller))
    assert error_kind(result)
    return info(result)["id"]


async def listed(bridge, query):
    return (await bridge.get(f"/admin/dead?{query}")).json()


async def replay_of(bridge, call_id, state):
    async def replay():
        found = (await bridge.get(f"/admin/dead/{call_id}")).json()["replay"]
        return found and found["state"] == state and found

    return await wait_for(replay)


async def is_blamed_on_the_drop(bridge, call_id):
    async def call():
        return (answer := await bridge.get(f"/admin/calls/{call_id}")).is_success and answer.json()

    shown = await wait_for(call)
    assert shown["cancelled_by"] == "root" != shown["caller"]
    assert shown["timeline"][-2]["text"] == "root dropped the letter that it replays."


@pytest.mark.parametrize("gone", ["nobody", "the operator", "the bridge"])
async def test_a_drop_on_any_bridge_stops_a_replay_that_waits(bridge, module_rig, gone):
    other = await module_rig.bridge(token="root").offers("paused")
    call_id = await letter(bridge, "paused", gone, caller="ann")
    await admin(other, "tools/paused/pause")
    replaying = asyncio.create_task(admin(other, f"dead/{call_id}/replay"))
    replay = await replay_of(bridge, call_id, "waiting")
    assert replay["by"] == "root"

    async def queued():
        return (await bridge.get("/admin/tools/paused")).json()["queued"]

    await wait_for(queued)
    if gone != "nobody":
        replaying.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await replaying
    if gone == "the bridge":
        other.kill()

    dropped = (await admin(bridge, f"dead/{call_id}", "DELETE")).json()
    assert dropped == {"dropped": call_id, "replay": replay | {"state": "stopped"}}
    if gone == "nobody":
        result = (await replaying).json()
        assert error_kind(result) == "cancelled"
        assert "its dead letter was dropped" in text(result) and "again" not in text(result)
        await is_blamed_on_the_drop(bridge, replay["call"])
    assert (await bridge.get("/admin/calls?tool=paused")).json()["live"] == []
    await admin(bridge, "tools/paused/resume")
    await bridge.call("paused", {"tag": "behind it in the queue"})
    assert len(module_rig.journal(tag=gone, event="start")) == 1
    assert (await listed(bridge, "tool=paused"))["matching"] == 0
    await other.stop()


async def test_a_replay_that_is_not_yet_sent_finds_its_letter_dropped(bridge, module_rig):
    call_id = await letter(bridge, "paused", "not yet sent", caller="bob")
    replaying = asyncio.create_task(admin(bridge, f"dead/{call_id}/replay"))

    async def waits_for_its_callers_turn():
        return (await bridge.get("/admin/calls?caller=bob")).json()["waiting"]

    await wait_for(waits_for_its_callers_turn)
    assert (await admin(bridge, f"dead/{call_id}", "DELETE")).is_success
    result = (await replaying).json()
    assert error_kind(result) == "cancelled"
    await is_blamed_on_the_drop(bridge, info(result)["id"])
    assert len(module_rig.journal(tag="not yet sent")) == 1


async def test_a_drop_says_that_it_cannot_stop_a_replay_that_has_started(bridge, module_rig, dead):
    call = bridge.begin("held", {"tag": "held", "script": {"held": ["until released"]}}, SHORT)
    call_id = info(await call)["id"]
    replaying = asyncio.create_task(admin(bridge, f"dead/{call_id}/replay"))
    replay = await replay_of(bridge, call_id, "running")
    replaying.cancel()
    status, _, said = await dead("drop", call_id)
    assert status == 1 and "has started" in said and replay["call"] in said
    assert f"{call_id} is running" in (await dead("list", "--tool", "held"))[2]

    module_rig.write("released", "")

    async def is_gone():
        return (await bridge.get(f"/admin/dead/{call_id}")).status_code == 404

    await wait_for(is_gone)
    assert len(module_rig.journal(tag="held", event="end")) == 1


async def test_filters_and_pages_cover_all_letters(bridge, dead):
    oldest = await letter(bridge, "found", "Needle " + "x" * 50_000, caller="ann")
    others = await asyncio.gather(*(letter(bridge, "lost", f"hay {n}") for n in range(105)))
    first = await listed(bridge, "tool=lo*")
    second = await listed(bridge, f"tool=lo*&cursor={first['cursor']}")
    paged = [each["id"] for each in first["dead_letters"] + second["dead_letters"]]
    assert paged == sorted(others, reverse=True)
    assert (first["matching"], second["cursor"]) == (105, None)
    assert (await bridge.get("/admin/dead/count")).json() == {"total": first["total"]}

    for query in ("tool=found", "caller=ann&kind=transient&since=1h", "find=needle+FOUND"):
        (row,) = (await listed(bridge, query))["dead_letters"]
        assert row["id"] == oldest
    assert len(row["excerpt"]) <= 240 and '"script"' in row["excerpt"]
    for query in ("tool=found&kind=timeout", "until=1h", "tool=found&needs_force=true"):
        assert (await listed(bridge, query))["matching"] == 0
    for query in ("tol=found", "kind=odd", "since=5", "cursor=x", "needs_force=1"):
        assert (await bridge.get(f"/admin/dead?{query}")).status_code == 400

    _, out, said = await dead("list", "--caller", "ann", "--find", "needle", "--since", "1h")
    assert oldest in out and '{"tag": "Needle' in out and "1 of 1 that match" in said
    assert "100 of 105" in (await dead("list", "--tool", "lost"))[2]
    assert (await dead("drop", "--tool", "lost", "--yes", "--rate", "1000"))[:2] == (
        0,
        "Dropped 105.\n",
    )
    assert (await listed(bridge, "tool=lost"))["matching"] == 0


async def test_an_excerpt_is_masked_and_a_secret_cannot_be_searched_for(bridge):
    await letter(bridge, "found", "https://ann:swordfish@db.test")
    (row,) = (await listed(bridge, "find=db.test"))["dead_letters"]
    assert "ann:***@db.test" in row["excerpt"]
    assert (await listed(bridge, "find=swordfish"))["matching"] == 0


async def test_those_that_may_have_taken_effect_are_set_apart(bridge, module_rig, dead):
    doubted = await letter(bridge, "mixed", "doubted", "unless mended")
    safe = [await letter(bridge, "sound", f"safe {n}", "unless mended") for n in range(3)]
    module_rig.write("mended", "")
    which = ("--find", "unless mended")
    status, _, said = await dead("replay", *which)
    assert status == 2 and "3 dead letters (3 of sound)" in said and "--yes" in said

    status, out, said = await dead("replay", *which, "--yes", "--json")
    summary = json.loads(out)
    assert status == 3 and "may have taken effect: 1 letter" in said and "4 of 4" in said
    assert sorted(each["id"] for each in summary["succeeded"]) == safe
    assert [each["id"] for each in summary["skipped"]] == [doubted]
    assert (await dead("drop", *which, "--yes"))[0] == 3
    assert len(module_rig.journal(tag="doubted")) == 1
    assert (await dead("replay", *which, "--yes", "--force"))[:2] == (0, "Replayed 1.\n")
    records = (await bridge.get("/admin/audit?kind=action&limit=4")).json()["records"]
    assert {(each["caller"], each["action"]) for each in records} == {("root", "replay")}
    assert sorted(each["arguments"]["id"] for each in records) == [doubted, *safe]


async def test_a_tool_that_still_fails_is_given_up_on_and_the_others_go_on(
    bridge, module_rig, dead
):
    broken = [await letter(bridge, "broken", "still") for _ in range(8)]
    sound = await letter(bridge, "sound", "other", "unless repaired")
    module_rig.write("repaired", "")
    status, out, _ = await dead("replay", *broken, sound, "-y", "--concurrency", 1, "--rate", 100)
    assert status == 1 and out.startswith("Replayed 1.\nFailed: 5.\n")
    assert "Skipped 3: broken still fails" in out
    assert len(module_rig.journal(tag="still")) == 8 + 5
    left = {each["id"] for each in (await listed(bridge, "tool=broken"))["dead_letters"]}
    assert len(left) == 8 and all(f"toolbus calls {each}" in out for each in left - {*broken[5:]})


async def test_an_interrupted_run_says_what_it_did_and_loses_nothing(bridge, module_rig):
    for _ in range(3):
        await letter(bridge, "slow", "paced", "unless healed")
    module_rig.write("healed", "")
    options = ("--tool", "slow", "--rate", "0.01", "-y", "--url", bridge.base, "--token", "root")
    command = module_rig.start("dead", "replay", *options)
    await module_rig.noted(tag="paced", event="end")
    assert await command.stop() == 1
    assert "Replayed 1.\nSkipped 2: The run was stopped" in command.log
    assert (await listed(bridge, "tool=slow"))["matching"] == 2


async def test_a_doubtful_choice_changes_nothing(bridge, dead):
    ids = [await letter(bridge, "many", "kept") for _ in range(2)]
    for choice in ([], ["--tool", "", "--all"], [ids[0], "--all"], ["--all", "--rate", "0"]):
        assert (await dead("drop", *choice, "--yes"))[0] == 2
    assert "Nothing was done" in (await dead("drop", *ids, "0" * 44))[2]
    assert (await dead("drop", *ids))[:2] == (0, "Dropped 2.\n")
