"""What the tool, an approver, a repeat, a replay and a fallback make of a hook's change."""

import asyncio

import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp_types import ElicitResult

from tests.rig import error_kind, info, rpc, text, wait_for
from tests.rig.clients import TASKS, bearer, http_client
from tests.rig.setups.hooked import KEY, approval_in, marks


async def test_hooks_change_arguments_in_order_and_the_audit_log_says_so(hooked, tag):
    hooked.tell(tag, outer="add_in_place", inner="cents")
    result = await hooked.call(tag, amount="4")  # Text is converted before a hook sees it.
    assert hooked.runs(tag, "amount") == [500]
    (record,) = await hooked.audit(info(result)["id"], "call")
    assert record["arguments"] == {"tag": tag, "amount": 500}
    assert marks(record) == ["outer changed_arguments", "inner changed_arguments"]
    _, shown, _ = await hooked.cli("audit", "--find", f"{info(result)['id']} inner", "--json")
    assert "changed_arguments" in shown
    assert "(hook outer changed arguments)" in (await hooked.cli("audit", "--find", tag))[1]


async def test_a_hook_never_sees_invalid_arguments(hooked, tag):
    hooked.tell(tag, outer="add_in_place")
    for arguments in ({"tag": tag, "amount": "much"}, {}):
        result = await hooked.bridge.call("pay", arguments)
        assert error_kind(result) == "validation" and "hook" not in text(result).replace(tag, "")


@pytest.mark.parametrize("step", ["spoil", "spoil_in_place"])
async def test_changed_arguments_are_validated_again(hooked, tag, step):
    hooked.tell(tag, outer=step, inner="add_in_place")
    result = await hooked.call(tag)
    assert error_kind(result) == "validation" and not hooked.runs(tag)
    assert "the hook outer gave it invalid arguments (amount: " in text(result)


async def test_a_secret_that_a_hook_adds_is_masked(hooked, tag):
    hooked.tell(tag, outer="pin")
    result = await hooked.call(tag, "pay_secret", pin="callers-own-pin")
    (record,) = await hooked.audit(info(result)["id"], "call")
    assert record["arguments"] == {"tag": tag, "pin": "***"}


async def test_a_mounted_server_gets_nothing_of_what_the_caller_sent(hooked, tag):
    hooked.tell(tag, outer="pin")
    params = {"name": "bare", "arguments": {"tag": tag, "pin": "callers-own-pin"}}
    await rpc(hooked.bridge.url, "tools/call", params, bearer("ann"))
    (got,) = hooked.runs(tag, "got")
    assert got["arguments"]["pin"] == "hook-made-pin" and "callers-own-pin" not in str(got)


async def test_a_changing_value_breaks_no_key(hooked, tag):
    hooked.tell(tag, outer="stamp")
    first = await hooked.call(tag, meta={KEY: tag})
    assert info(await hooked.call(tag, meta={KEY: tag}, on=hooked.other))["id"] == info(first)["id"]
    assert error_kind(await hooked.call(tag, meta={KEY: tag}, amount=2)) == "validation"
    assert hooked.runs(tag) == ["pay"]


async def test_a_changing_value_hides_no_repeat(hooked, tag):
    hooked.tell(tag, outer="stamp")
    await hooked.abandon(tag)
    assert info(await hooked.call(tag, on=hooked.other))["repeat"] and hooked.runs(tag) == ["pay"]


async def test_the_next_round_of_a_question_is_the_same_call(hooked, tag):
    async def answer(*_):
        return ElicitResult(action="accept", content={"name": "Kim"})

    hooked.tell(tag, outer="stamp cents redact", pay="ask")
    async with http_client(headers=bearer("ann")) as http:
        transport = streamable_http_client(hooked.bridge.url, http_client=http)
        async with Client(transport, elicitation_callback=answer) as client:
            result = await client.call_tool("pay", {"tag": tag, "amount": 2})
    assert result.structured_content == {"by": "Kim", "amount": 200, "to": "[gone]"}
    assert hooked.runs(tag) == ["pay"] and (hooked.rig.folder / f"{tag}.closed").exists()


@pytest.mark.parametrize("size", [0, 700_000])
async def test_a_replay_is_changed_once(hooked, tag, size):
    hooked.tell(tag, outer="cents stamp", pay="fail")
    letter = info(await hooked.call(tag, amount=3, pad="x" * size))["id"]
    await wait_for(lambda: has_letter(hooked, letter))
    hooked.tell(tag, outer="cents", pay="")
    assert not (await hooked.replay(letter)).get("isError")
    assert hooked.runs(tag, "amount") == [300, 300] and hooked.runs(tag, "pad") == [size, size]
    assert hooked.runs(tag, "stamp")[1] == ""


async def has_letter(hooked, call_id):
    return call_id in str(await hooked.admin("dead"))


@pytest.mark.parametrize("size", [0, 5000, 700_000])
async def test_a_hook_has_the_callers_arguments_when_a_task_is_fetched(hooked, tag, size):
    hooked.tell(tag, inner="cents", outer="measure")
    task = await hooked.task(tag, amount=3, pad="x" * size)
    hooked.tell(tag, pay="")
    await hooked.audit(task, "call")
    await asyncio.sleep(0.2)  # The call's own chunks are removed meanwhile.
    assert text(await hooked.result_of(task)) == f"3 {size}"


async def test_an_approver_sees_what_runs_and_the_reason(hooked, tag):
    """Ann has a standing grant for the tool, whose risk asks for no approval either."""
    hooked.tell(tag, outer="cents stamp", inner="ask")
    asked = await hooked.call(tag, amount=7, meta={KEY: tag})
    assert "needs a person's approval (It is <large>)" in text(asked)
    approval = approval_in(asked)
    assert approval_in(await hooked.call(tag, amount=7, meta={KEY: tag})) == approval
    shown = await hooked.admin(f"approvals/{approval}")
    assert (shown["reason"], shown["arguments"]["amount"]) == ("It is <large>.", 700)
    assert "A hook asks: It is <large>." in (await hooked.cli("approvals", "show", approval))[1]
    await hooked.approve(approval)
    result = await hooked.call(tag, amount=7, meta={KEY: tag}, on=hooked.other)
    assert info(await hooked.call(tag, amount=7, meta={KEY: tag}))["repeat"]
    assert hooked.runs(tag, "stamp") == [shown["arguments"]["stamp"]]
    (record,) = await hooked.audit(info(result)["id"], "start")
    assert (record["decided_by"], record["arguments"]) == ("root", shown["arguments"])
    assert marks(record) == ["outer changed_arguments", "inner asked_for_approval"]
    assert approval_in(await hooked.call(tag, amount=7)) != approval


@pytest.mark.parametrize("tool", ["pay", "pay_secret"])
@pytest.mark.parametrize("meta", [TASKS, {"toolbus/approval-wait-seconds": 60}])
async def test_a_call_that_waits_for_approval_is_changed_once(hooked, tag, meta, tool):
    hooked.tell(tag, outer="cents stamp ask")
    calling = asyncio.ensure_future(hooked.call(tag, tool, meta, amount=7))

    async def waiting():
        listed = (await hooked.admin(f"approvals?find={tag}"))["approvals"]
        return [each for each in listed if each["waiting"]]

    (shown,) = await wait_for(waiting)
    await hooked.approve(shown["id"])
    result = await hooked.result_of((await calling)["taskId"]) if meta is TASKS else await calling
    assert result["structuredContent"]["amount"] == 700
    assert hooked.runs(tag, "stamp") == [shown["arguments"]["stamp"]]


async def test_an_undelivered_call_needs_no_second_approval(hooked, tag):
    hooked.tell(tag, outer="ask forget")
    await hooked.approve(approval_in(await hooked.call(tag)))
    assert "withheld" in text(await hooked.call(tag))
    hooked.tell(tag, outer="ask")
    assert info(await hooked.call(tag))["repeat"] and hooked.runs(tag) == ["pay"]


async def test_a_hooks_approval_and_a_confirmation_are_apart(hooked, tag):
    for step in ("ask", "", "ask"):
        hooked.tell(tag, outer=step)
        await hooked.approve(approval_in(await hooked.call(tag, "pay_once")))
        assert not (await hooked.call(tag, "pay_once")).get("isError")


async def test_a_task_that_a_hook_answers_after_its_wait_ends_with_a_reason(hooked, tag):
    hooked.tell(tag, outer="ask")
    task = (await hooked.call(tag, meta=TASKS))["taskId"]
    hooked.tell(tag, outer="answer")
    await hooked.approve(task)
    assert "answered in its place" in text(await hooked.result_of(task))


@pytest.mark.parametrize("step", ["cents", "stamp_once"])
async def test_a_fallback_gets_a_change_once(hooked, tag, step):
    hooked.tell(tag, outer=step, pay_main="fail")
    assert info(await hooked.call(tag, "pay_main", amount=2))["served_by"] == "pay_spare"
    first, second = hooked.rig.journal(tag=tag)
    assert first | {"tool": "pay_spare"} == second


@pytest.mark.parametrize("step", ["cents", "ask", "answer", "refuse"])
async def test_a_fallback_that_its_hook_would_not_pass_as_it_is_is_dropped(hooked, tag, step):
    hooked.tell(tag, inner__pay_spare=step, pay_main="fail")
    result = await hooked.call(tag, "pay_main", amount=2)
    assert error_kind(result) == "transient" and hooked.runs(tag) == ["pay_main"]
    (record,) = await hooked.audit(info(result)["id"], "call")
    assert marks(record) == ["inner dropped_fallback pay_spare"]
    assert "pay_spare cannot stand in for pay_main: the hook inner" in hooked.bridge.log
