"""No road avoids a hook.

A road is a function that brings a call to where a hook is next to see it, and gives the last step.
To cover another road, add one under `@road`.
"""

import asyncio

import pytest

from tests.rig import error_kind, info, text
from tests.rig.clients import TASKS, bearer
from tests.rig.setups.hooked import ADDRESS, KEY

ROADS = []


def road(function):
    ROADS.append(pytest.param(function, id=function.__name__))
    return function


@road
async def plain_call(hooked, tag):
    return lambda: hooked.call(tag)


@road
async def search_mode(hooked, tag):
    wrapped = {"name": "pay", "arguments": {"tag": tag}}
    return lambda: hooked.bridge.call("call_tool", wrapped, headers=bearer("sue"))


@road
async def new_task(hooked, tag):
    async def last_step():
        reply = await hooked.call(tag, meta=TASKS)
        return await hooked.result_of(reply["taskId"]) if "taskId" in reply else reply

    return last_step


@road
async def result_of_a_task(hooked, tag):
    task = await hooked.task(tag)
    await hooked.rig.noted(tag=tag)
    hooked.tell(tag, pay="")
    return lambda: hooked.result_of(task)


@road
async def task_held_for_approval(hooked, tag):
    task = (await hooked.call(tag, "pay_once", TASKS))["taskId"]

    async def last_step():
        await hooked.approve(task)
        result = await hooked.result_of(task)
        if not result.get("isError"):
            await hooked.admin("consents/pay_once?caller=ann", "DELETE")
        return result

    return last_step


@road
async def replay(hooked, tag):
    hooked.tell(tag, pay="fail")
    letter = info(await hooked.call(tag))["id"]
    hooked.tell(tag, pay="")
    return lambda: hooked.replay(letter)


@road
async def repeat_by_key(hooked, tag):
    await hooked.call(tag, meta={KEY: tag})
    return lambda: hooked.call(tag, meta={KEY: tag}, on=hooked.other)


@road
async def repeat_by_arguments(hooked, tag):
    await hooked.abandon(tag)
    return lambda: hooked.call(tag, on=hooked.other)


@road
async def cache_hit(hooked, tag):
    await hooked.call(tag, "pay_quote")
    assert info(await hooked.call(tag, "pay_quote", on=hooked.other))["cached"]
    return lambda: hooked.call(tag, "pay_quote", on=hooked.other)


@road
async def inner_call(hooked, tag):
    return lambda: hooked.call(tag, "compose")


@pytest.mark.parametrize("travel", ROADS)
async def test_a_refusing_hook_stops_the_tool(hooked, tag, travel):
    last_step = await travel(hooked, tag)
    before = hooked.runs(tag)
    hooked.tell(tag, inner="refuse")
    result = await last_step()
    assert error_kind(result) == "permission"
    assert "the hook inner refused (Not for" in text(result) and ADDRESS not in str(result)
    assert hooked.runs(tag) == before
    has_run = before and travel not in (replay, cache_hit)
    harmless = "a repeat would do no harm" if travel is inner_call else "it did not run"
    assert ("it may have taken effect" if has_run else harmless) in text(result)


@pytest.mark.parametrize("travel", ROADS)
async def test_a_hooks_own_answer_hides_no_write(hooked, tag, travel):
    last_step = await travel(hooked, tag)
    before = hooked.runs(tag)
    hooked.tell(tag, outer="redact", inner="close")
    said = text(await last_step())
    assert "Closed, so ask [gone]" in said and hooked.runs(tag) == before
    has_run = bool(before) and travel not in (replay, cache_hit)
    assert ("it may have taken effect" in said) == has_run
    if has_run and travel is not repeat_by_key:
        hooked.tell(tag, inner="")
        assert info(await hooked.call(tag))["repeat"] and hooked.runs(tag) == before


async def test_a_hook_may_answer_for_an_earlier_read(hooked, tag):
    await hooked.call(tag, "pay_quote", {KEY: tag})
    task = await hooked.task(tag, "pay_report")
    hooked.tell(tag, inner="answer", pay_report="")
    for result in (await hooked.call(tag, "pay_quote", {KEY: tag}), await hooked.result_of(task)):
        assert result["structuredContent"]["by"] == "a hook"


async def test_a_fallbacks_hook_that_answers_late_hides_no_write(hooked, tag):
    hooked.tell(tag, plain_main="fail", pay_spare="wait")
    calling = asyncio.ensure_future(hooked.call(tag, "plain_main"))
    await hooked.rig.noted(tag=tag, tool="pay_spare")
    hooked.tell(tag, inner="close", pay_spare="")
    assert "ran, but its result is withheld" in text(await calling)


@pytest.mark.parametrize("travel", ROADS)
async def test_a_result_is_changed_once(hooked, tag, travel):
    last_step = await travel(hooked, tag)
    hooked.tell(tag, outer="sign", inner="redact")
    result = await last_step()
    assert result["structuredContent"]["to"] == "[gone]" and ADDRESS not in str(result)
    # An outer tool takes only the structured result.
    assert text(result).count(" /pay") == (travel is not inner_call)


@pytest.mark.parametrize("tool", ["pay_main", "plain_main"])
async def test_a_refusing_hook_stops_a_fallback(hooked, tag, tool):
    """The second tool has no hooks of its own."""
    hooked.tell(tag, **{tool: "fail"})
    assert info(await hooked.call(tag, tool))["served_by"] == "pay_spare"
    hooked.tell(tag, inner__pay_spare="refuse")
    assert error_kind(await hooked.call(tag, tool)) == "transient"
    assert hooked.runs(tag) == [tool, "pay_spare", tool]
