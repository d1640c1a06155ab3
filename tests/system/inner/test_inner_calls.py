"""What `ctx.call` gives and raises, and what the outer call's caller hears."""

import asyncio

import pytest

from tests.rig import error_kind, info, rpc, text, wait_for
from tests.rig.setups.orders import (
    ONCE_EACH,
    QUICK,
    STEPS,
    count,
    held,
    mend,
    replay,
    step_starts,
    tell,
    value,
)
from toolbus.model.catalog import DEFAULT_SLOTS
from toolbus.model.lineage import MAX_NESTING, MAX_STEPS

CONFIG = f"""
[encryption]
keys = ["{"ab" * 32}"]
{QUICK}
breaker_failures = 0
[tools]
order_or_spare = {{ fallback = ["spare"], breaker_failures = 2, timeout = "500ms" }}
single = {{ concurrency = 1, max_wait = "1h" }}
relay = {{ max_wait = "1h" }}
per_caller = {{ concurrency_per_caller = 1, max_wait = "1h" }}
east = {{ concurrency = 1, max_wait = "1h" }}
west = {{ concurrency = 1, max_wait = "1h" }}
"""


@pytest.fixture(scope="module")
def rig(module_rig):
    return module_rig


@pytest.fixture(scope="module")
def bridge(rig):
    rig.config(CONFIG)
    rig.worker("orders.py")
    return asyncio.run(rig.bridge().offers("order", "keyed", *STEPS))


def step(tool, tag, **more):
    return {"tool": tool, "arguments": {"tag": tag}, **more}


async def attempt(bridge, *calls, at_once=False):
    return value(await bridge.call("attempt", {"calls": calls, "at_once": at_once}))


async def cancel(bridge, rig, tag):
    """As an operator does."""
    calls = (await bridge.get("/admin/calls?tool=order")).json()["live"]
    assert len(calls) == 1, (tag, calls)
    assert (await rig.run("calls", "cancel", calls[0]["id"], "--url", bridge.url))[0] == 0


async def test_it_gives_what_the_inner_function_returned(bridge):
    values = [{"a": [1]}, {"result": 1}, [1, 2], 7, False, "text", "", None, "é" * 700_000]
    calls = [{"tool": "echo", "arguments": {"value": each}} for each in (*values, "image")]
    *given, image = await attempt(bridge, *calls, at_once=True)
    assert given == values
    assert image == [{"type": "image", "data": "cG5n", "mimeType": "image/png"}]


@pytest.mark.parametrize(
    ("fault", "kind", "cls", "said"),
    [
        ("no", None, "ToolError", "out of stock"),
        ("denied", "permission", "PermissionDeniedError", "charge refused permission (not yours)"),
        ("missing", "not_found", "NotFoundError", "(no such thing)"),
        ("throttled", "rate_limit", "RateLimitError", "(slow down)"),
        ("harmless", "transient", "TransientError", "a repeat would do no harm"),
        ("transient", "outcome_unknown", "OutcomeUnknownError", "may have taken effect"),
    ],
)
async def test_it_raises_the_class_of_each_kind(rig, bridge, fault, kind, cls, said):
    tell(rig, fault, "charge", fault)
    [error] = await attempt(bridge, step("charge", fault))
    assert (set(error["is"]), error["kind"]) == ({"CallError", cls}, kind)
    assert said in error["said"]


@pytest.mark.parametrize(
    ("call", "said"),
    [
        ({"tool": "charg"}, "Unknown tool: charg. Did you mean 'charge'?"),
        ({"tool": "charge"}, "got invalid arguments"),
        ({"tool": "a b"}, "takes the name of a tool"),
        ({"tool": "echo", "arguments": [1]}, "takes a dict of arguments"),
        ({"tool": "echo", "step": ""}, "a step is named by"),
        ({"tool": "curious"}, "This needs roots/list"),
        ({"tool": "keyed"}, "`toolbus credentials set crm`"),
    ],
)
async def test_a_call_that_cannot_be_made_says_why(bridge, call, said):
    [error] = await attempt(bridge, call)
    assert said in error["said"]


async def test_equal_calls_are_separate_steps_unless_they_have_one_name(rig, bridge):
    unnamed, named = step("charge", "twice"), step("ship", "twice", step="box")
    a, b, c, d, other = await attempt(
        bridge, unnamed, unnamed, named, named, step("ship", "x", step="box")
    )
    assert a != b and c == d and count(rig, "twice") == {"charge": 2, "ship": 1}
    assert (other["is"], other["kind"]) == (["CallError"], "validation")


async def test_a_retry_gets_the_stored_outcomes_of_reads_and_writes(rig, bridge):
    tell(rig, "retried", "after-order", "transient")
    result = await bridge.call("order", {"tag": "retried", "steps": ["look", "charge", "look"]})
    assert count(rig, "retried", "start") == {"order": 4, "look": 2, "charge": 1}
    assert error_kind(result) == "failed" and "of its steps, charge ran;" in text(result)


async def test_a_replay_of_a_replay_goes_on_where_it_stopped(rig, bridge):
    tell(rig, "replayed", "ship", "harmless")
    tell(rig, "replayed", "mail", "denied")
    key = {"toolbus/idempotency-key": "replayed"}
    result = await bridge.call("order_or_spare", {"tag": "replayed"}, key)
    assert text(result) == (
        "order_or_spare stopped at its call of ship (ship hit a temporary fault "
        "(not connected yet)); of its steps, charge ran; "
        "a new call would do those steps again, so tell the user instead."
    )
    # Only the inner call was retried, and neither the fallback nor the key's repeat runs.
    again = await bridge.call("order_or_spare", {"tag": "replayed"}, key)
    assert info(again)["id"] == info(result)["id"]
    assert count(rig, "replayed", "start") == {"order_or_spare": 1, "charge": 1, "ship": 4}

    async def letter():
        letters = (await bridge.get("/admin/dead")).json()["dead_letters"]
        letters = [each for each in letters if "replayed" in each["excerpt"]]
        assert len(letters) == 1, letters
        return letters[0]["id"]

    mend(rig, "replayed", "ship")
    assert "charge, ship ran" in (await replay(rig, bridge, await letter()))[1]
    mend(rig, "replayed", "mail")
    assert (await replay(rig, bridge, await letter()))[0] == 0
    assert count(rig, "replayed") == ONCE_EACH


async def test_a_rerun_with_other_arguments_is_an_error(rig, bridge):
    tell(rig, "changed", "ship", "denied")
    first = info(await bridge.call("order", {"tag": "changed"}))["id"]
    tell(rig, "changed", "detail", "something else")
    status, said = await replay(rig, bridge, first)
    assert status and "charge was given other arguments" in said
    assert "charge ran, and later steps may have run" in said
    assert step_starts(rig, "changed") == {"charge": 1, "ship": 1}


async def test_nested_tools_resume_and_force_runs_only_the_step_in_doubt(rig, bridge):
    tell(rig, "nested", "ship", "transient")
    result = await bridge.call("order", {"tag": "nested", "steps": ["spare", "shop_order"]})
    assert error_kind(result) == "outcome_unknown"
    mend(rig, "nested", "ship")
    assert "--force" in (await replay(rig, bridge, info(result)["id"]))[1]
    assert (await replay(rig, bridge, info(result)["id"], "--force"))[0] == 0
    assert step_starts(rig, "nested") == {"charge": 1, "ship": 2, "mail": 1}
    assert count(rig, "nested") == ONCE_EACH | {"spare": 1}


async def test_a_failure_before_any_effect_is_harmless_and_opens_no_breaker(rig, bridge):
    for tag in ("early-1", "early-2", "early-3"):
        tell(rig, tag, "charge", "harmless")
        result = await bridge.call("order_or_spare", {"tag": tag})
        assert info(result)["served_by"] == "spare"
        assert count(rig, tag, "start") == {"order_or_spare": 1, "charge": 4, "spare": 1}


async def test_a_tool_that_is_not_resumable_is_not_retried_after_a_step(rig, bridge):
    tell(rig, "plain", "before-ship", "harmless")
    result = await bridge.call("plain_order", {"tag": "plain"})
    assert error_kind(result) == "failed" and "of its steps, charge ran;" in text(result)
    assert count(rig, "plain", "start") == {"plain_order": 1, "charge": 1}
    mend(rig, "plain", "before-ship")
    assert "--force" in (await replay(rig, bridge, info(result)["id"]))[1]
    assert (await replay(rig, bridge, info(result)["id"], "--force"))[0] == 0
    assert step_starts(rig, "plain") == ONCE_EACH


async def test_an_inner_tools_own_error_reaches_the_caller_with_what_was_done(rig, bridge):
    tell(rig, "stock", "ship", "no")
    result = await bridge.call("order", {"tag": "stock"})
    assert error_kind(result) == "failed"
    assert "at its call of ship (out of stock); of its steps, charge, ship ran;" in text(result)


async def test_a_tool_calls_only_what_is_as_harmless_as_it_claims_to_be(rig, bridge):
    async def call(tool, inner):
        return await bridge.call(tool, {"tag": "claims", "steps": [inner]})

    assert value(await call("reader", "look")) and value(await call("setter", "set_flag"))
    assert "is not read-only, so reader" in text(await call("reader", "set_flag"))
    assert "declared resumable instead of idempotent" in text(await call("setter", "charge"))
    assert count(rig, "claims") == {"look": 1, "set_flag": 1}
    assert "annotations" not in (await bridge.tools())["order"]


async def test_a_caller_cannot_use_the_key_of_a_step(bridge):
    meta = {"toolbus/idempotency-key": "toolbus/step/" + "0" * 32}
    params = {"name": "charge", "arguments": {"tag": "forged"}, "_meta": meta}
    assert "the bus's own" in (await rpc(bridge.url, "tools/call", params))["error"]["message"]


async def test_waiting_for_a_step_counts_against_the_deadline_and_not_the_timeout(rig, bridge):
    call = await held(rig, bridge, "patient", "charge", "order_or_spare")
    hurry = {"toolbus/deadline-seconds": 2}
    hurried = await held(rig, bridge, "hurried", "look", meta=hurry, steps=["look"])
    assert error_kind(await hurried) == "timeout"
    await rig.noted(event="stopped", tag="hurried")
    mend(rig, "patient", "charge")
    assert info(await call)["attempts"] == 1 and count(rig, "patient") == ONCE_EACH


async def test_a_cancelled_call_stops_its_steps_as_their_own_tools_say(rig, bridge):
    call = await held(rig, bridge, "read", "look", steps=["look", "ship"])
    await cancel(bridge, rig, "read")
    assert error_kind(await call) == "cancelled"
    await rig.noted(event="stopped", tag="read")

    call = await held(rig, bridge, "write", "charge")
    await cancel(bridge, rig, "write")
    assert "charge may have run" in text(await call)
    mend(rig, "write", "charge")
    await rig.noted(event="effect", tag="write")
    assert (await replay(rig, bridge, info(await call)["id"]))[0] == 0
    assert step_starts(rig, "write") == ONCE_EACH


async def test_a_thread_that_outlives_its_attempt_calls_nothing(rig, bridge):
    tell(rig, "stray", "straggler", "hold")
    assert error_kind(await bridge.call("straggler", {"tag": "stray"})) == "outcome_unknown"
    mend(rig, "stray", "straggler")
    [refusal] = await rig.noted(event="refused", tag="stray")
    assert "the attempt that calls it has ended" in refusal["said"] and not count(rig, "stray")


async def test_far_more_calls_than_a_worker_has_slots_all_finish(rig, bridge):
    tags = [f"many-{number}" for number in range(200)]
    results = await asyncio.gather(*(bridge.call("threaded", {"tag": tag}) for tag in tags))
    assert [value(each)["slow_thread"] for each in results] == tags


async def test_depth_and_fan_out_are_bounded(bridge):
    async def relay(depth):
        return await bridge.call("relay", {"tag": "deep", "via": ["relay"] * depth})

    assert value(await relay(MAX_NESTING)) == "arrived"
    assert f"nest at most {MAX_NESTING} deep" in text(await relay(MAX_NESTING + 1))
    limit = f"at most {MAX_STEPS} inner calls"
    assert value(await bridge.call("fan", {"wide": 100})) == 100
    assert limit in text(await bridge.call("fan", {"wide": MAX_STEPS // 2, "times": 2}))


@pytest.mark.parametrize("via", [["single"] * 2, ["single", "relay", "single"], ["per_caller"] * 2])
async def test_a_tool_that_would_wait_for_itself_gets_an_error(bridge, via):
    result = await bridge.call(via[0], {"tag": "circle", "via": via[1:]})
    assert error_kind(result) == "unavailable" and "has no free place" in text(result)


async def test_calls_that_fill_every_slot_of_a_tool_and_come_back_to_it_all_end(rig, bridge):
    tell(rig, "crowd", "relay", "hold")
    arguments = {"tag": "crowd", "via": ["east", "relay"]}
    calls = [bridge.begin("relay", arguments) for _ in range(80)]
    await rig.noted(DEFAULT_SLOTS, tag="crowd", point="relay")
    mend(rig, "crowd", "relay")
    said = [text(await each) for each in calls]
    assert "arrived" in said and "relay has no free place" in "".join(said)
    assert all(each == "arrived" or "has no free place" in each for each in said)


async def test_two_tools_that_would_wait_for_each_other_do_not(rig, bridge):
    east = await held(rig, bridge, "cross", "east", "east", via=["west"])
    west = await held(rig, bridge, "cross", "west", "west", via=["east"])
    mend(rig, "cross", "east")
    mend(rig, "cross", "west")
    said = [text(await each) for each in (east, west)]
    assert any("has no free place" in each for each in said)


async def test_the_audit_log_names_the_parent_and_the_trace_goes_on(bridge):
    trace = {"traceparent": f"00-{'c' * 32}-{'d' * 16}-01"}
    outer = info(await bridge.call("order", {"tag": "audited"}, trace))["id"]

    async def children():
        records = (await bridge.get("/admin/audit?find=audited&kind=call")).json()["records"]
        found = {e["tool"]: e["trace_id"] for e in records if e.get("parent") == outer}
        return len(found) == len(STEPS) and found

    assert await wait_for(children) == dict.fromkeys(STEPS, "c" * 32)
