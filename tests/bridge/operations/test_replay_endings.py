"""What operators are told of replays and drops that do not go the usual way."""

import asyncio
import json
import sys
from pathlib import Path

import pytest

from tests.bridge.operations.test_letters import SHORT, admin, letter, listed, replay_of
from tests.rig import error_kind, info, text, wait_for

SERVER = Path(__file__).parents[2] / "fixtures/servers/breaking_server.py"
TOOLS = ["keyed", "late"]
CONFIG = """
[tools]
"*" = { retries = 0, breaker_failures = 0 }
late = { idempotent = true }
retired = { idempotent = true }
[callers]
root = { tokens = ["root"], roles = ["operator"] }
"""


@pytest.fixture(scope="module")
async def bridge(module_rig):
    module_rig.config(CONFIG)
    server = {"command": sys.executable, "args": [str(SERVER), str(module_rig.folder)]}
    servers = module_rig.write("mcp.json", {"mcpServers": {"shop": server}})
    module_rig.worker("scripted.py", servers, env={"TOOLS": " ".join(TOOLS)})
    return await module_rig.bridge(token="root").offers("shop_pay", *TOOLS)


@pytest.fixture
def dead(bridge, module_rig):
    return lambda *args: module_rig.run("dead", *args, "--url", bridge.base, "--token", "root")


async def last_action(bridge):
    (record,) = (await bridge.get("/admin/audit?kind=action&limit=1")).json()["records"]
    return record["action"], record["outcome"], record.get("message")


async def test_a_replay_that_gets_a_json_rpc_error_has_run(bridge, dead):
    assert error_kind(await bridge.call("shop_pay", {"tag": "paid"})) == "outcome_unknown"
    status, out, _ = await dead("replay", "--tool", "shop_pay", "--force", "--yes", "--json")
    summary = json.loads(out)
    (failed,) = summary["failed"]
    assert (status, summary["skipped"], summary["stopped"]) == (1, [], None)
    assert "error -32603: paid with swordfish" in failed["reason"] and failed["call"]
    said = "The new call ended in an error: tool_error."
    assert await last_action(bridge) == ("replay", "done", said)
    assert "swordfish" not in (await bridge.get("/admin/audit")).text
    assert (await listed(bridge, "tool=shop_pay"))["matching"] == 0


async def test_a_drop_does_not_stop_the_callers_own_call_that_a_replay_follows(bridge, module_rig):
    arguments = {"tag": "own", "script": {"keyed": ["until own"]}}
    key = {"toolbus/idempotency-key": "order 7"}
    await admin(bridge, "tools/keyed/pause")
    call_id = info(await bridge.call("keyed", arguments, key | SHORT))["id"]
    repeat = bridge.begin("keyed", arguments, key)

    async def live():
        return (await bridge.get("/admin/calls?tool=keyed")).json()["live"]

    (own,) = await wait_for(live)
    replaying = asyncio.create_task(admin(bridge, f"dead/{call_id}/replay"))

    async def follows_it():
        return (await replay_of(bridge, call_id, "waiting"))["call"] == own["id"]

    await wait_for(follows_it)
    refused = await admin(bridge, f"dead/{call_id}", "DELETE")
    assert refused.status_code == 409 and "the caller has sent again" in refused.text
    await admin(bridge, "tools/keyed/resume")
    await replay_of(bridge, call_id, "running")
    refused = await admin(bridge, f"dead/{call_id}", "DELETE")
    assert refused.status_code == 409 and own["id"] in refused.text
    module_rig.write("own", "")
    assert text(await repeat) == text((await replaying).json()) == "keyed did own"
    assert len(module_rig.journal(tag="own", event="start")) == 1


async def test_a_drop_that_comes_too_late_says_so(bridge, module_rig, dead):
    doomed = await module_rig.bridge(token="root").offers("late")
    call = bridge.begin("late", {"tag": "late", "script": {"late": ["until late"]}}, SHORT)
    call_id = info(await call)["id"]
    module_rig.start("dead", "replay", call_id, "--url", doomed.base, "--token", "root")
    replay = await replay_of(bridge, call_id, "running")
    doomed.kill()
    module_rig.write("late", "")
    await replay_of(bridge, call_id, "ended")
    status, out, _ = await dead("drop", "--tool", "late", "--yes")
    assert status == 1 and out.startswith("Dropped 1.\n")
    assert f"Too late to stop its replay. See `toolbus calls {replay['call']}`" in out
    said = f"It came too late to stop the replay, call {replay['call']}."
    assert await last_action(bridge) == ("drop", "done", said)


async def test_a_letter_whose_tool_is_forgotten_is_not_safe_to_replay(bridge, module_rig, dead):
    worker = module_rig.worker("scripted.py", env={"TOOLS": "retired"})
    await bridge.offers("retired")
    await letter(bridge, "retired", "orphan")
    await worker.stop()
    assert (await listed(bridge, "tool=retired"))["safe"] == 1

    async def is_forgotten():
        return (await admin(bridge, "tools/retired", "DELETE")).is_success

    await wait_for(is_forgotten)
    listing = await listed(bridge, "tool=retired&tool_gone=false")
    assert (listing["safe"], listing["tool_gone"], listing["matching"]) == (0, 1, 0)
    assert "retired is gone" in (await dead("list"))[2]
    status, out, _ = await dead("replay", "--tool", "retired", "--yes")
    assert status == 3 and "Skipped 1: Its tool is gone." in out
