"""However a call is cancelled, its page, its timeline, the list and its filter all say so."""

import pytest

from tests.rig import error_kind, rpc, wait_for
from tests.rig.clients import TASKS, bearer, http_client

TOOLS = "read quiet write quiet_write shell"
CONFIG = """
[bridge]
task_after = "0s"
[roles.agent]
tools = ["*"]
[callers]
root = { tokens = ["root"], roles = ["operator"] }
agent = { tokens = ["agent"], roles = ["agent"] }
[tools]
read = { idempotent = true, on_cancel = "stop" }
quiet = { idempotent = true, on_cancel = "stop", risk = 0 }
quiet_write = { risk = 0 }
shell = { on_cancel = "stop" }
"""
AGENT = bearer("agent")
WRITES = ("write", "quiet_write", "shell")
STORIES = {
    "operator": "root cancelled it.",
    "own": "agent cancelled it.",
    "task": "Its caller, agent, cancelled it or stopped waiting.",
    "disconnect": "Its caller, agent, cancelled it or stopped waiting.",
}


@pytest.fixture(scope="module")
async def bridge(module_rig):
    module_rig.config(CONFIG)
    module_rig.worker("scripted.py", env={"TOOLS": TOOLS})
    return await module_rig.bridge(token="root").offers(*TOOLS.split())


@pytest.fixture
async def http(bridge):
    async with http_client(base_url=bridge.base, headers=bridge.headers) as http:
        yield http


async def listed(http, part, **query):
    return (await http.get("/admin/calls", params=query)).json()[part]


@pytest.mark.parametrize(
    ("tool", "way"),
    [
        *((tool, "operator") for tool in ("read", "quiet", "write", "quiet_write")),
        *((tool, "task") for tool in ("read", "write", "quiet_write")),
        *((tool, "disconnect") for tool in ("read", "quiet", "shell")),
        ("write", "own"),
    ],
)
async def test_a_running_call(bridge, http, module_rig, tool, way):
    arguments = {"tag": (tag := f"{tool} {way}"), "script": {tool: ["sleep 60"]}}
    request = bridge.begin(tool, arguments, TASKS if way == "task" else None, AGENT)
    await module_rig.noted(tag=tag)
    call_id = (await listed(http, "live", tool=tool))[0]["id"]
    kind = "outcome_unknown" if tool in WRITES else "cancelled"
    if way == "disconnect":
        request.cancel()
    elif way == "task":
        params = {"taskId": (await request)["taskId"], "_meta": TASKS}
        await rpc(bridge.url, "tasks/cancel", params, AGENT)
    else:
        api, headers = ("own", AGENT) if way == "own" else ("admin", None)
        answer = await http.post(f"/{api}/calls/{call_id}/cancel", headers=headers)
        assert answer.json()["state"] == "cancelled" and error_kind(await request) == kind

    async def row():
        found = await listed(http, "finished", state="cancelled")
        return next((each for each in found if each["id"] == call_id), None)

    summary, call = await wait_for(row), (await http.get(f"/admin/calls/{call_id}")).json()
    assert summary.items() <= call.items()
    assert (call["state"], call["kind"], call["in_doubt"]) == ("cancelled", kind, tool in WRITES)
    assert ("it may have taken effect" in call["cause"]) == (tool in WRITES)
    assert call["cancelled_by"] == ("root" if way == "operator" else "agent")
    assert [each["text"] for each in call["timeline"][-2:]] == [STORIES[way], call["cause"]]
    assert await listed(http, "finished", state="failed") == []
    records = (await http.get("/admin/audit", params={"call_id": call_id})).json()["records"]
    assert call["in_audit"] == bool(records)
    assert call["in_audit"] == ("quiet" not in tool or way == "operator")


async def test_the_commands_agree_on_a_queued_call(bridge, http, module_rig):
    assert (await http.post("/admin/tools/write/pause", json={})).is_success
    call_id = (await bridge.call("write", {"tag": "queued"}, TASKS, AGENT))["taskId"]
    remote = "--url", bridge.url, "--token", "root"
    _, out, _ = await module_rig.run("calls", "cancel", call_id, *remote)
    assert out == f"{call_id}: write was cancelled; it did not run.\n"
    _, out, _ = await module_rig.run("calls", call_id, *remote)
    assert out.splitlines()[0].endswith(": cancelled") and "cancelled by  root" in out
