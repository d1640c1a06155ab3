"""Operators are shown why an attempt failed. No caller gets the word "clue" of each fault."""

import base64
import json

import pytest

from tests.rig import (
    FIXTURES,
    SCRIPTED_BUG,
    Broker,
    Rig,
    error_kind,
    expect_traceback,
    info,
    rpc,
    wait_for,
)
from tests.rig.clients import TASKS, bearer, http_client
from tests.rig.services.rest import Rest
from tests.rig.setups.apis import document, operation
from toolbus.model.evidence import Evidence
from toolbus_workers.runtime.evidence_room import BRIEF, WHOLE_PER_MINUTE

CONFIG = f"""
[encryption]
keys = ["{base64.b64encode(bytes(range(32))).decode()}"]
[bridge]
task_after = "0s"
[roles.agent]
tools = ["*"]
[callers]
root = {{ tokens = ["root"], roles = ["operator"] }}
agent = {{ tokens = ["agent"], roles = ["agent"] }}
[tools]
"*" = {{ breaker_failures = 0 }}
awaited = {{ risk = 0 }}
blinking = {{ retries = 24, backoff = "0s" }}
[tools.disk_save]
retry_if_error_matches = ["Busy"]
matched_errors_changed_nothing = true
retries = 0
"""
SDK_SERVER = """
from mcp.server.mcpserver import MCPServer

mcp = MCPServer("sums")


@mcp.tool()
def divide(password: str) -> float:
    raise ArithmeticError(f"clue for {password}")
"""
AGENT, WORD = bearer("agent"), {"word": "zq-the-word-of-a-caller"}
ENV = {"SHOP_API_KEY": "zq-the-key-of-a-worker"}
HANDED = {"CRM": "zq-in-its-environment", "SHOP": "zq-among-its-arguments"}
MESSAGE = (
    "RuntimeError: clue: postgres://ann:***@db.test/shop refused ***\n"
    "Caused by KeyError: 'no row for *** in clue-table'"
)
TOOLS = f"{FIXTURES}/observed/failing_tools.py"


@pytest.fixture(autouse=True)
def _expected_faults():
    expect_traceback("RuntimeError: clue...")


@pytest.fixture(scope="module")
def rest():
    with Rest() as server:
        yield server


@pytest.fixture(scope="module")
async def bridge(module_rig, rest):
    rig, env = module_rig, {"CRM_KEY": "${CRM}"}
    rig.config(CONFIG)
    api = document({"/pay": {"post": operation("pay")}})
    servers = {"api": {"openapi": api, "url": rest.url, "headers": {"X-Key": "zq-of-a-service"}}}
    for name, more in {"disk": {}, "lazy": {"lazy": True, "idleTimeout": "100ms"}}.items():
        marker = str(rig.folder / f"{name}.broken")
        servers[name] = rig.server("dying_server.py", marker, "${SHOP}", env=env, **more)
    files = rig.write("mcp.json", {"mcpServers": servers}), rig.write("sums.py", SDK_SERVER)
    rig.worker(f"{TOOLS}:tools", *files, env=ENV | HANDED)
    return await rig.bridge(token="root").offers(
        "awaited", "disk_save", "lazy_save", "api_pay", "divide"
    )


async def shown(bridge, call_id):
    answer = await bridge.get(f"/admin/calls/{call_id}")
    assert "zq-" not in answer.text and "hunterhunter" not in answer.text
    return answer.json()


def evidence_in(call):
    return [event["evidence"] for event in call["timeline"] if event["evidence"]]


async def called(bridge, tool, arguments=None):
    """The caller's result, and the operator's evidence."""
    result = await bridge.call(tool, arguments, headers=AGENT)
    assert "clue" not in json.dumps(result)
    return result, evidence_in(await shown(bridge, info(result)["id"]))


@pytest.mark.parametrize("tool", ["awaited", "threaded", "shaky"])
async def test_an_exception_is_kept_masked_with_its_cause(bridge, tool):
    result, [evidence] = await called(bridge, tool, WORD)
    assert bool(result["isError"]) == (tool != "shaky")
    assert evidence["message"] == MESSAGE
    lines = evidence["traceback"].splitlines()
    assert lines[-1] == MESSAGE.splitlines()[0]
    frames = [line.rpartition(" in ")[2] for line in lines if line.startswith("  File")]
    assert frames == ["fail", "look_up", tool, "fail"]


async def test_the_commands_print_it(bridge, module_rig):
    result, _ = await called(bridge, "threaded", WORD)
    for command in (["calls"], ["dead", "show"]):
        arguments = *command, info(result)["id"], "--url", bridge.url, "--token", "root"
        _, out, _ = await module_rig.run(*arguments)
        assert "\n  Caused by KeyError: 'no row for ***" in out and ", in look_up\n" in out


async def test_a_task_has_none_of_it(bridge):
    task = await bridge.call("threaded", WORD, TASKS, AGENT)

    async def result():
        params = {"taskId": task["taskId"], "_meta": TASKS}
        answer = (await rpc(bridge.url, "tasks/get", params, AGENT))["result"]
        return "result" in answer and answer

    ended = await wait_for(result) if "taskId" in task else task
    assert "RuntimeError" in json.dumps(ended) and "clue" not in json.dumps(ended)


async def test_a_call_in_backoff_shows_it_only_to_operators(bridge):
    call_id = (await bridge.call("patient", {}, TASKS, AGENT))["taskId"]

    async def evidence():
        return evidence_in(await shown(bridge, call_id))

    assert "Caused by OSError: clue" in (await wait_for(evidence))[0]["message"]
    async with http_client(base_url=bridge.base, headers=AGENT) as http:
        own = [await http.get("/own/calls"), await http.post(f"/own/calls/{call_id}/cancel")]
        assert all(call_id in each.text and "clue" not in each.text for each in own)
        for path in (f"/admin/calls/{call_id}", "/admin/evidence"):
            assert (await http.get(path)).status_code == 403


async def test_a_call_that_succeeds_keeps_that_of_its_earlier_attempts(bridge):
    result, evidence = await called(bridge, "blinking", {"failures": 2})
    assert not result["isError"]
    assert [each["message"][-14:] for each in evidence] == ["clue 1 the end", "clue 2 the end"]


async def test_a_timeout_says_where_the_tool_waited(bridge):
    _, [evidence] = await called(bridge, "stuck")
    assert evidence["message"].startswith("It was stopped in stuck, at line ")
    assert "await asyncio.Event().wait()" in evidence["traceback"]


def size_of(evidence):
    """Beyond the mark that each attempt can get, which says that its own was left out."""
    return sum(Evidence(**each).size - Evidence(is_cut=True).size for each in evidence)


async def test_many_attempts_with_huge_messages_share_one_room(bridge):
    result, evidence = await called(bridge, "blinking", {"failures": 99, "pad": 300_000})
    assert info(result)["attempts"] == 25 and size_of(evidence) <= 8192
    assert evidence[0] == {"is_cut": True}
    assert "OSError: clue 25 " in evidence[-1]["message"]
    assert (
        evidence[-1]["message"].endswith("the end") and "in blinking" in evidence[-1]["traceback"]
    )
    timeline = (await shown(bridge, info(result)["id"]))["timeline"]
    assert timeline[11]["text"] == "Attempts that are left out here: 5."
    assert timeline[12]["text"].startswith("Attempt 16:")


async def test_a_flood_keeps_a_few_whole_and_the_rest_brief(bridge):
    flood = [await called(bridge, "awaited", WORD) for _ in range(2 * WHOLE_PER_MINUTE + 1)]
    brief = [evidence for _, [evidence] in flood if "like" in evidence]
    assert brief and all(Evidence(**each).size <= BRIEF for each in brief)
    assert brief[0]["message"] == MESSAGE
    [whole] = evidence_in(await shown(bridge, brief[0]["like"]))
    assert "in look_up" in whole["traceback"] and "is_cut" not in whole


async def test_the_exception_in_a_server_file_is_kept(bridge):
    expect_traceback("mcp.server.mcpserver.exceptions.UnexpectedToolError: ...")
    result, [evidence] = await called(bridge, "divide", {"password": WORD["word"]})
    assert result["isError"] and evidence["message"].endswith("ArithmeticError: clue for ***")
    assert "in divide" in evidence["traceback"]
    attempt = (await shown(bridge, info(result)["id"]))["timeline"][1]
    assert attempt["text"] == "Attempt 1: divide answered with an error."


async def test_what_a_rest_api_said_of_its_fault_is_kept(bridge, rest):
    rest.reply("/pay", 500, b"clue: no ledger for zq-of-a-service")
    _, evidence = await called(bridge, "api_pay")
    assert evidence == [{"message": "It answered HTTP 500: clue: no ledger for ***"}]


async def test_a_quoted_error_of_a_mount_hides_what_the_server_was_handed(bridge):
    result, _ = await called(bridge, "disk_save", {"busy": True})
    assert "hit a temporary fault (Busy for ***.)" in json.dumps(result)


async def test_a_mount_that_errs_or_exits_leaves_its_stderr_on_the_attempt(bridge):
    assert (await called(bridge, "disk_save"))[1] == [{"stderr": "clue: nothing to save"}]
    result, [evidence] = await called(bridge, "disk_save", WORD)
    assert error_kind(result) == "outcome_unknown"
    assert evidence["message"] == "It exited with status 4"
    lines = evidence["stderr"].splitlines()
    assert len(lines) == 20
    assert lines[-2:] == ["clue: the disk is full for *** ***", "clue: giving up ***"]


async def explained(bridge, query=""):
    async def problems():
        return (await bridge.get(f"/admin/evidence{query}")).json()["problems"]

    return await wait_for(problems)


async def test_a_mount_that_cannot_start_shows_its_stderr_beside_its_problem(bridge, module_rig):
    await wait_for(lambda: any("until it is needed" in each.log for each in module_rig.processes))
    marker = module_rig.write("lazy.broken", "")
    result, [evidence] = await called(bridge, "lazy_save")
    assert error_kind(result) == "unavailable" and evidence["stderr"].endswith("giving up ***")
    [problem] = await explained(bridge, "?tool=lazy_save")
    assert "it exited with status 4 after writing: clue: giving up ***." in problem["problem"]
    assert "clue: the disk is full for ***\n" in problem["evidence"]["stderr"]
    assert (await bridge.get("/admin/evidence?tool=steady")).json() == {"problems": []}
    _, out, _ = await module_rig.run("status", "lazy_save", "--url", bridge.url, "--token", "root")
    assert "    reading record 499\n    clue: the disk is full for ***\n" in out
    async with http_client() as anybody:
        assert (await anybody.get(f"{bridge.base}/healthz")).json() == {"status": "ok"}
    answers = [await bridge.get(path) for path in ("/healthz", "/admin/audit", "/admin/dead")]
    logs = [each.log for each in module_rig.processes]
    assert all(each.is_success for each in answers)
    assert "zq-" not in "".join([out, *(each.text for each in answers)])
    assert not any(value in log for value in HANDED.values() for log in logs)
    marker.unlink()


async def test_with_a_small_max_payload_all_still_fits(tmp_path):
    with Rig(tmp_path, broker := Broker(tmp_path / "broker", config="max_payload: 16384")) as rig:
        rig.adopt(broker)
        rig.config(CONFIG)
        rig.worker(TOOLS, env=ENV)
        bridge = await rig.bridge(token="root").offers("blinking")
        result, evidence = await called(bridge, "blinking", {"failures": 99, "pad": 9000})
        assert size_of(evidence) <= 1024 and "TransientError: later" in evidence[-1]["message"]
        letter = (await bridge.get(f"/admin/dead/{info(result)['id']}")).json()
        assert letter["attempts"][-1]["evidence"] == evidence[-1]
        [lifespan] = await explained(bridge)
        assert await explained(bridge, "?tool=pooled") == [lifespan]
        assert (await bridge.get("/admin/evidence?tool=blinking")).json() == {"problems": []}
        assert lifespan["evidence"]["message"].startswith(MESSAGE.splitlines()[0])
        assert Evidence(**lifespan["evidence"]).size <= 1024


async def test_an_attempt_in_a_child_process_brings_it_back(rig):
    expect_traceback(SCRIPTED_BUG)
    rig.config("[tools.deadly]\nidempotent = true")
    for _ in range(3):
        rig.worker("scripted.py", env={"TOOLS": "deadly"})
    await (bridge := await rig.bridge().offers("deadly")).sees_workers(3)
    script = {"deadly": ["die", "die", "bug"]}
    _, [evidence] = await called(bridge, "deadly", {"tag": "t", "script": script})
    assert evidence["message"] == SCRIPTED_BUG
    workers = {each.pid for each in rig.processes}
    assert rig.journal(event="start")[-1]["pid"] not in workers
