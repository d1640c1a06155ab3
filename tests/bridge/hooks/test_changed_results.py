"""A hook's change reaches every form in which a tool's words can come to the caller."""

import asyncio

import pytest

from tests.rig import error_kind, info, rpc, text
from tests.rig.clients import bearer
from tests.rig.older import OlderClient
from tests.rig.services.collector import Collector
from tests.rig.setups.hooked import ADDRESS, Hooked, marks


@pytest.fixture(scope="module")
def collector():
    with Collector() as collector:
        yield collector


@pytest.fixture(scope="module")
async def hooked(module_rig, collector):
    return await Hooked.on(module_rig, collector.env)


@pytest.mark.parametrize(("step", "kind"), [("", None), ("object", None), ("fail", "transient")])
async def test_a_redaction_covers_results_errors_and_failures(hooked, tag, step, kind):
    hooked.tell(tag, outer="redact", pay=step)
    result = await hooked.call(tag)
    assert "[gone]" in text(result) and ADDRESS not in str(result)
    assert (error_kind(result), result.get("isError", False)) == (kind, bool(step))


async def test_a_redaction_covers_a_servers_json_rpc_error(hooked, tag):
    hooked.tell(tag, outer="redact")
    params = {"name": "bare", "arguments": {"tag": tag}}
    error = (await rpc(hooked.bridge.url, "tools/call", params, bearer("ann")))["error"]
    assert error == {"code": 4711, "message": "ask [gone]", "data": {"owner": "[gone]"}}


@pytest.mark.parametrize("spare", ["", "fail"])
@pytest.mark.parametrize("tool", ["pay_main", "plain_main"])
async def test_a_fallbacks_own_hook_covers_what_it_says(hooked, tag, tool, spare):
    hooked.tell(tag, outer__pay_spare="redact", pay_spare=spare, **{tool: "fail"})
    result = await hooked.call(tag, tool)
    assert ADDRESS not in str(result)
    assert f"{tool} hit a temporary fault (no word from [gone])" in str(result)


@pytest.mark.parametrize(
    ("main", "spare", "amount", "to"),
    [
        ("double", "double", 2, ADDRESS),
        ("double", "", 2, ADDRESS),
        ("", "double", 2, ADDRESS),
        ("redact", "double", 2, "[gone]"),
        ("double", "redact", 2, "[gone]"),
    ],
)
async def test_a_hook_of_both_tools_makes_each_change_once(hooked, tag, main, spare, amount, to):
    hooked.tell(tag, outer__pay_main=main, outer__pay_spare=spare, pay_main="fail")
    result = await hooked.call(tag, "pay_main")
    assert result["structuredContent"] == {"by": "pay_spare", "amount": amount, "to": to}


async def test_a_hook_that_changes_a_fallbacks_result_may_still_withhold_it(hooked, tag):
    hooked.tell(tag, outer__pay_main="then_refuse", outer__pay_spare="sign", pay_main="fail")
    result = await hooked.call(tag, "pay_main")
    assert error_kind(result) == "permission" and ADDRESS not in str(result)


async def test_a_redacted_failure_stays_so_for_an_outer_tool(hooked, tag):
    hooked.tell(tag, inner="redact", pay="fail")
    result = await hooked.call(tag, "compose")
    assert "its call of pay (pay hit a temporary fault (no word from [gone]))" in text(result)
    assert ADDRESS not in str(result)


async def test_new_text_alone_fails_closed_under_an_output_schema(hooked, tag):
    hooked.tell(tag, outer="blank")
    result = await hooked.call(tag)
    assert "has to pass structured= beside its text, or is_error=True" in text(result)
    assert result["isError"] and ADDRESS not in str(result)


async def test_a_hook_may_answer_by_itself_inside_the_outer_hooks(hooked, tag):
    hooked.tell(tag, outer="redact", inner="answer")
    result = await hooked.call(tag)
    assert result["structuredContent"] == {"by": "a hook", "amount": 0, "to": "[gone]"}
    (record,) = await hooked.audit(info(result)["id"], "hook")
    assert marks(record) == ["inner answered", "outer changed_result"]
    assert record["arguments"] == {"tag": tag} and not hooked.runs(tag)


async def test_a_hook_may_answer_for_a_tool_that_has_failed(hooked, tag):
    hooked.tell(tag, outer="mend", pay="fail")
    result = await hooked.call(tag)
    assert result["structuredContent"]["by"] == "a hook" and len(result["content"]) == 1
    assert not (result["isError"] or error_kind(result))


async def test_a_result_that_was_not_read_goes_back_as_the_tool_gave_it(hooked, tag):
    hooked.tell(tag, outer="sign")
    client, arguments = await OlderClient.of(hooked.bridge), {"tag": tag, "pad": "x" * 2000}
    await (first := client.begin(hooked.bridge, "pay", arguments))
    await asyncio.sleep(0.2)  # The bridge takes a delivered result out of the broker meanwhile.
    await client.cancel(hooked.bridge, first)
    result = await hooked.call(on=hooked.other, **arguments)
    assert info(result)["repeat"] and text(result).count(" /pay") == 1


async def test_polls_add_no_records_and_operators_see_what_the_tool_said(hooked, tag):
    task = await hooked.task(tag)
    hooked.tell(tag, outer="redact", pay="fail")
    for _ in range(4):
        assert ADDRESS not in str(await hooked.result_of(task))
    await hooked.admin("audit", on=hooked.other)  # It stores the records that wait.
    (record,) = await hooked.audit(task, "hook")
    assert marks(record) == ["outer changed_result"]
    assert ADDRESS in (await hooked.audit(task, "call"))[0]["message"]
    assert ADDRESS in str(await hooked.admin(f"dead/{task}"))


async def test_each_hook_has_a_span(hooked, collector, tag):
    hooked.tell(tag, inner="then_refuse")
    trace_id = info(await hooked.call(tag))["trace_id"]
    spans = {each.name: each for each in await collector.trace(trace_id, 4)}
    call, outer, inner = (spans[each] for each in ("tools/call pay", "hook outer", "hook inner"))
    assert outer.parent_id == inner.parent_id == call.id
    assert (outer.has_failed, inner.attributes["error.type"]) == (False, "permission")
