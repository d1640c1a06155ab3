"""A hook that goes wrong refuses the call, and the error says whether the tool has run."""

import asyncio

import pytest

from tests.rig import error_kind, expect_traceback, info, text
from tests.rig.setups.hooked import ADDRESS, KEY, marks


@pytest.mark.parametrize(
    ("step", "said"),
    [
        ("crash", "failed with an unexpected KeyError"),
        ("exit", "failed with an unexpected SystemExit"),
        ("dawdle", "ran out of time"),
        ("block", "ran out of time"),
        ("swallow", "ran out of time"),
        ("unawaited", "returned a coroutine"),
        ("at_once", "called proceed twice"),
        ("answer_badly", "gave a result that cannot be sent (it does not fit the tool's output"),
    ],
)
async def test_before_the_tool(hooked, tag, step, said):
    expect_traceback("KeyError: 'a bug with ...")
    expect_traceback("SystemExit: 1")
    hooked.tell(tag, outer=step)
    result = await hooked.call(tag)
    assert error_kind(result) == "failed"
    assert f"the hook outer {said}" in text(result) and "it did not run" in text(result)
    assert "a bug" not in text(result)
    (record,) = await hooked.audit(info(result)["id"], "refusal")
    assert marks(record)[-1] == "outer failed" and not hooked.runs(tag)


@pytest.mark.parametrize("keyed", [False, True])
@pytest.mark.parametrize(
    ("step", "said"),
    [
        ("then_crash", "failed with an unexpected KeyError"),
        ("then_refuse", "refused (Not for ann as agent)"),
        ("then_dawdle", "ran out of time"),
        ("forget", "returned NoneType, and no result"),
        ("again", "called proceed twice"),
        ("misfit", "gave a result that cannot be sent (it does not fit the tool's output schema)"),
        ("malformed", "gave a result that cannot be sent (its content is no list"),
    ],
)
async def test_after_the_tool_a_repeat_does_not_run_it_again(hooked, tag, step, said, keyed):
    expect_traceback("KeyError: 'a bug with ...")
    meta = {KEY: tag} if keyed else {}
    hooked.tell(tag, outer=step)
    # The result is large enough to leave the broker if it counted as delivered.
    for bridge in (hooked.bridge, hooked.other):
        result = await hooked.call(tag, meta=meta, on=bridge, pad="x" * 2000)
        assert f"pay ran, but its result is withheld, because the hook outer {said}" in text(result)
        assert result["isError"] and ADDRESS not in str(result)
    hooked.tell(tag, outer="")
    mended = await hooked.call(tag, meta=meta, pad="x" * 2000)
    assert mended["structuredContent"]["by"] == "pay" and info(mended)["repeat"]
    assert hooked.runs(tag) == ["pay"]


async def test_a_refused_repeat_leaves_the_outcome_owed(hooked, tag):
    await hooked.abandon(tag)
    hooked.tell(tag, outer="refuse")
    assert "pay was already called" in text(await hooked.call(tag))
    hooked.tell(tag, outer="")
    assert info(await hooked.call(tag))["repeat"] and hooked.runs(tag) == ["pay"]


async def test_a_task_whose_result_is_withheld_is_not_run_again(hooked, tag):
    task = await hooked.task(tag)
    hooked.tell(tag, outer="forget", pay="")
    for _ in range(3):
        assert "pay ran, but its result is withheld" in text(await hooked.result_of(task))
    hooked.tell(tag, outer="")
    assert info(await hooked.call(tag))["id"] == task and hooked.runs(tag) == ["pay"]
    assert not info(await hooked.call(tag)).get("repeat")


async def test_a_hook_cannot_leave_proceed_in_the_background(hooked, tag):
    hooked.tell(tag, outer="background", pay="wait")
    calling = asyncio.ensure_future(hooked.call(tag))
    await hooked.bridge.logged("The hook outer did not wait for proceed")
    hooked.tell(tag, pay="")
    assert "ran, but its result is withheld" in text(await calling)


async def test_the_wait_in_proceed_is_not_the_hooks_time(hooked, tag):
    hooked.tell(tag, pay="wait", outer="sign")
    calling = asyncio.ensure_future(hooked.call(tag))
    await hooked.rig.noted(tag=tag)
    await asyncio.sleep(1.2)
    hooked.tell(tag, pay="")
    assert text(await calling).endswith("/pay")


async def test_an_exception_is_logged_without_secrets(hooked, tag):
    expect_traceback("KeyError: 'a bug with ***'")
    hooked.tell(tag, inner="crash")
    await hooked.call(tag, "pay_secret", pin="callers-own-pin")
    hooked.tell(tag, outer="pin")
    await hooked.call(tag, "pay_secret")
    assert hooked.bridge.log.count("KeyError: 'a bug with ***'") == 2


async def test_the_error_that_a_hook_raises_gives_the_kind(hooked, tag):
    hooked.tell(tag, outer="throttle")
    result = await hooked.call(tag)
    assert info(result)["error"] == {"kind": "rate_limit", "retry_after": 7}
    assert text(result) == (
        "pay was stopped, because the hook outer refused (Not now); it did not run; "
        "try again in 7 s."
    )
