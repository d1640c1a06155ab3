"""What a call does once its caller has gone, and for how long a repeat can still find it."""

import asyncio
import json
import signal

import pytest

from tests.rig import error_kind, info, rpc, wait_for
from tests.rig.clients import TASKS, http_client
from tests.rig.older import OlderClient
from tests.rig.setups.repeats import give_up, is_repeat

KEY = "toolbus/idempotency-key"


async def test_a_call_that_has_not_started_is_withdrawn(bridges, module_rig, tag, gated):
    holding = bridges[0].begin("one_at_a_time", gated)
    await module_rig.noted(tag=tag)
    client, queued = await OlderClient.of(bridges[0]), {"tag": f"{tag}-queued"}
    waiting = client.begin(bridges[0], "one_at_a_time", queued)

    async def calls(state):
        listed = (await bridges[0].get(f"/admin/calls?tool=one_at_a_time&state={state}")).json()
        return listed["live"] + listed["finished"]

    await wait_for(lambda: calls("waiting"))
    await client.cancel(bridges[0], waiting)
    await wait_for(lambda: calls("cancelled"))
    module_rig.write(tag, "")
    await holding
    assert not is_repeat(await bridges[1].call("one_at_a_time", queued))
    assert len(module_rig.journal(event="charge", **queued)) == 1


async def test_an_idempotent_call_is_stopped_and_runs_anew(bridges, module_rig, tag, gated):
    await give_up(module_rig, bridges[0], "read", gated, until="stopped")
    module_rig.write(tag, "")
    assert not is_repeat(await bridges[0].call("read", gated))


async def test_on_cancel_can_finish_an_idempotent_call(bridges, module_rig, tag, gated, events):
    await give_up(module_rig, bridges[0], "put", gated)
    module_rig.write(tag, "")
    assert is_repeat(await bridges[1].call("put", gated))
    assert "stopped" not in events()


async def test_on_cancel_can_stop_a_write_whose_repeat_is_then_warned(
    bridges, module_rig, tag, gated, events
):
    await give_up(module_rig, bridges[0], "shell", gated, until="stopped")
    module_rig.write(tag, "")
    warned = await bridges[1].call("shell", gated)
    assert error_kind(warned) == "outcome_unknown" and info(warned)["repeat"]
    assert "did not start it again" in warned["content"][-1]["text"]
    assert events().count("charge") == 1
    assert not is_repeat(await bridges[1].call("shell", gated))
    assert events().count("receipt") == 1


@pytest.mark.parametrize("tool", ["forgetful", "brief"])
async def test_after_the_window_an_equal_call_is_new(bridges, module_rig, tag, gated, tool):
    await give_up(module_rig, bridges[0], tool, gated)
    module_rig.write(tag, "")
    await module_rig.noted(event="receipt", tag=tag)
    await asyncio.sleep(1.5 if tool == "brief" else 0)
    assert not is_repeat(await bridges[0].call(tool, gated))


async def test_the_window_opens_when_the_call_ends(bridges, module_rig, tag, gated):
    await give_up(module_rig, bridges[0], "brief", gated)
    await asyncio.sleep(1)
    repeat = bridges[0].begin("brief", gated)
    await module_rig.noted(event="caller back", tag=tag)
    module_rig.write(tag, "")
    assert is_repeat(await repeat)


async def test_an_operator_still_stops_a_write_and_its_repeat_is_told(
    bridges, module_rig, tag, gated, events
):
    await give_up(module_rig, bridges[0], "pay", gated)
    repeat = bridges[1].begin("pay", gated)
    await module_rig.noted(event="caller back", tag=tag)
    call_id = module_rig.journal(tag=tag)[0]["call"]
    async with http_client() as http:
        assert (await http.post(f"{bridges[0].base}/admin/calls/{call_id}/cancel")).is_success
    assert error_kind(await repeat) == "outcome_unknown"
    assert events()[-1] == "stopped" and events().count("charge") == 1


async def test_ctrl_c_says_that_the_write_goes_on(bridges, module_rig, tag, gated):
    command = ("call", "pay", json.dumps(gated), "--url", bridges[0].base)
    interrupted = module_rig.start(*command)
    await module_rig.noted(tag=tag)
    interrupted.popen.send_signal(signal.SIGINT)
    assert await interrupted.ended() and "toolbus calls cancel" in interrupted.log
    module_rig.write(tag, "")
    assert "and it ran once" in (await module_rig.run(*command))[1]


async def test_a_task_that_was_handed_out_is_a_delivery(bridges, module_rig, tag, gated):
    params = {"name": "pay", "arguments": gated, "_meta": TASKS}
    tasks = [(await rpc(each.url, "tools/call", params))["result"] for each in bridges]
    assert tasks[0]["taskId"] != tasks[1]["taskId"]
    await module_rig.noted(2, event="charge", tag=tag)
    module_rig.write(tag, "")


@pytest.mark.parametrize(("tool", "failure"), [("retried", "harmless"), ("backed", "missing")])
@pytest.mark.parametrize("repeats_in_time", [False, True])
async def test_no_retry_or_fallback_starts_until_a_repeat_joins(
    bridges, module_rig, tag, events, tool, failure, repeats_in_time
):
    arguments = {"tag": tag, "script": {tool: [f"gone {tag} {failure}", "ok"]}}
    await give_up(module_rig, bridges[0], tool, arguments)
    if repeats_in_time:
        repeat = bridges[1].begin(tool, arguments)
        await module_rig.noted(event="caller back", tag=tag)
        module_rig.write(tag, "")
        assert is_repeat(await repeat) and info(await repeat)["attempts"] == 2
    else:
        module_rig.write(tag, "")

        async def has_ended():
            path = f"/admin/calls?tool={tool}&state=cancelled"
            return (await bridges[0].get(path)).json()["finished"]

        await wait_for(has_ended)
        assert events() == ["start", "caller left"]
        assert not (await bridges[1].call(tool, arguments))["isError"]
    assert events().count("end") == 1


async def test_a_read_whose_fallback_writes_is_recognised(bridges, module_rig, tag):
    script = {"lookup": ["missing"], "spare": [f"gone {tag} ok"]}
    first = bridges[0].begin("lookup", arguments := {"tag": tag, "script": script})
    await module_rig.noted(tool="spare", tag=tag)
    first.cancel()
    await module_rig.noted(event="caller left", tag=tag)
    module_rig.write(tag, "")
    assert is_repeat(await bridges[1].call("lookup", arguments))
    assert len(module_rig.journal(event="start", tool="spare", tag=tag)) == 1


@pytest.mark.parametrize("tool", ["pay", "read"])
async def test_an_older_clients_timeout_does_not_stop_a_call_with_a_key(
    bridges, module_rig, tag, gated, events, tool
):
    client = await OlderClient.of(bridges[0])
    first = client.begin(bridges[0], tool, gated, {KEY: tag})
    await module_rig.noted(tag=tag)
    await client.cancel(bridges[0], first)
    assert await first is None
    await asyncio.sleep(0.5)
    module_rig.write(tag, "")
    again = await client.begin(bridges[1], tool, gated, {KEY: tag})
    assert info(again)["repeat"] and len(again["content"]) == 1
    assert events() == ["charge", "receipt"]
