"""A batch whose lines meet hooks, inner calls, the cache, and faults that pass."""

import json
import re

import pytest

from tests.rig import error_kind, info, text, wait_for
from tests.rig.setups.batches import Batch
from tests.rig.setups.hooked import KEY, Hooked
from tests.rig.tracebacks import expect_traceback
from toolbus.model.batches import BATCH, FIRST_SENT
from toolbus_bridge.access.approvals import MAX_PENDING

HOOK_BUG = "KeyError: 'a bug with ..."


@pytest.fixture(scope="module")
async def bus(module_rig):
    hooked = await Hooked.on(module_rig)
    module_rig.worker("hooked/batched_tools.py")
    servers = {"mcpServers": {"up": module_rig.server("traced_server.py")}}
    module_rig.worker(module_rig.write("traced.json", servers))
    await hooked.bridge.offers("order", "limited", "up_meta")
    return hooked


@pytest.fixture
def batch(bus, request):
    return Batch(bus.rig, bus.bridge, re.sub(r"\W", "", request.node.name)[-40:], "ann")


def write(batch, tool, count=1, **arguments):
    """Gives the tags of the lines."""
    tags = [f"{batch.name}{n}" for n in range(count)]
    batch.write({"tool": tool, "arguments": {"tag": tag, **arguments}} for tag in tags)
    return tags


async def letters(bus, tool):
    return (await bus.admin(f"dead?tool={tool}"))["dead_letters"]


async def assert_is_guarded(batch):
    kept = batch.calls.read_text()
    status, said = await batch.write([json.loads(kept) | {"id": "again"}]).run()
    assert status == 2 and "1 line that may have taken effect" in said
    batch.calls.write_text(kept)


async def test_a_half_done_line_must_stay_and_goes_on_by_a_replay(bus, batch):
    (tag,) = write(batch, "order")
    bus.tell(tag, outer="refuse")
    status, said = await batch.run()
    assert status == 1 and "1 failed but may have taken effect" in said
    await assert_is_guarded(batch)
    bus.tell(tag, outer="")
    assert (await bus.cli("dead", "replay", batch.results[0]["error"]["call"]))[0] == 0
    assert bus.runs(tag) == ["plain", "pay"]


@pytest.mark.parametrize("orders", [{"outer": "then_refuse"}, {"pay": "object"}])
async def test_a_write_that_ran_and_ended_in_an_error_must_stay(bus, batch, orders):
    (tag,) = write(batch, "pay")
    bus.tell(tag, **orders)
    assert (await batch.run())[0] == 1 and batch.results[0]["error"]["safe"] is False
    await assert_is_guarded(batch)
    assert bus.runs(tag) == ["pay"]


async def test_a_line_that_a_hook_refuses_fails_and_can_be_changed(bus, batch):
    (tag,) = write(batch, "pay")
    bus.tell(tag, outer="refuse")
    assert (await batch.run())[0] == 1 and batch.kinds == ["permission"]
    write(batch, "pay", amount=2)
    bus.tell(tag, outer="")
    assert (await batch.run())[0] == 0 and bus.runs(tag, "amount") == [2]


async def test_a_result_that_is_owed_is_fetched_once_the_hook_lets_it_through(bus, batch):
    expect_traceback(HOOK_BUG)
    (tag,) = write(batch, "pay")
    for order in ("then_crash", "throttle"):
        bus.tell(tag, outer=order)
        assert (await batch.run("--timeout", 1))[0] == 3 and not batch.results
    await assert_is_guarded(batch)
    bus.tell(tag, outer="")
    assert (await batch.run())[0] == 0 and bus.runs(tag) == ["pay"]


@pytest.mark.parametrize("order", ["crash", "dawdle", "throttle"])
async def test_a_line_that_a_hook_holds_up_is_left_and_the_others_go_on(bus, batch, order):
    expect_traceback(HOOK_BUG)
    tags = write(batch, "pay", 5)
    bus.tell(tags[0], outer=order)
    status, said = await batch.run("--timeout", 1)
    assert status == 3 and "4 of 5 succeeded, 1 left" in said and "Left line 1: pay " in said
    bus.tell(tags[0], outer="")
    assert (await batch.run())[0] == 0
    assert [bus.runs(tag) for tag in tags] == [["pay"]] * 5


async def test_a_run_of_setbacks_leaves_the_tool_and_the_next_start_gets_further(bus, batch):
    tags = write(batch, "pay", 35)
    for tag in tags[:30]:
        bus.tell(tag, outer="throttle")
    status, said = await batch.run("--timeout", 1)
    assert status == 3 and "Leaving the lines of pay" in said and not batch.results
    assert (await batch.run("--timeout", 1))[0] == 3
    assert [each["line"] for each in batch.results] == [31, 32, 33, 34, 35]


async def test_a_tools_own_rate_limit_is_tried_again_and_leaves_no_letter(bus, batch):
    tags = write(batch, "limited", 3)
    for tag in tags:
        bus.tell(tag, limited="yes")
    status, said = await batch.run("--timeout", 1)
    assert status == 3 and "Left lines 1-3: limited was rate limited" in said
    running = batch.start()
    await running.logged("Putting off")
    for tag in tags:
        bus.tell(tag, limited="")
    assert await running.ended() == 0 and not await letters(bus, "limited")

    # A call that was no batch's has a letter, so its key must go on holding the failure.
    bus.tell("keyed", limited="yes")
    assert error_kind(await bus.call("keyed", "limited", {KEY: "mine"})) == "rate_limit"
    bus.tell("keyed", limited="")
    other = Batch(bus.rig, bus.bridge, "keyed", "ann")
    other.write([{"tool": "limited", "arguments": {"tag": "keyed"}, "key": "mine"}])
    assert (await other.run())[0] == 1 and other.kinds == ["rate_limit"]


async def test_a_line_whose_first_inner_call_is_throttled_or_paused_is_left(bus, batch):
    tags = {first: f"before-{first}" for first in ("pay", "held")}
    batch.write({"tool": "order", "arguments": {"tag": tags[each], "first": each}} for each in tags)
    before = len(await letters(bus, "order"))
    bus.tell(tags["pay"], outer="throttle")
    await bus.cli("pause", "held")
    status, said = await batch.run("--timeout", 1)
    assert status == 3 and "2 left" in said and len(await letters(bus, "order")) == before
    bus.tell(tags["pay"], outer="")
    await bus.cli("resume", "held")
    assert (await batch.run())[0] == 0
    assert [bus.runs(tag) for tag in tags.values()] == [["pay", "pay"], ["pay"]]


async def test_the_marks_of_a_batch_reach_neither_a_tool_nor_its_inner_calls(bus):
    terms = (await bus.bridge.get("/own/keys")).json()["terms"]
    meta = {KEY: "marked", BATCH: True, FIRST_SENT: terms, "my/note": 1}
    direct, inner = [await bus.bridge.call(tool, {}, meta) for tool in ("up_meta", "relay")]
    assert "my/note" in text(direct) and "progressToken" in text(inner)
    for result in (direct, inner):
        assert "run_seconds" in info(result)
        assert BATCH not in text(result) and FIRST_SENT not in text(result)


async def test_lines_that_a_hook_wants_approved_are_named_and_hold_up_no_other(bus, batch):
    tags = write(batch, "pay", 5)
    for tag in (tags[0], tags[2]):
        bus.tell(tag, outer="ask")
    status, said = await batch.run()
    asked = dict(re.findall(r"Left line (\d): .* approve (\w+)`", said))
    assert status == 3 and len(batch.results) == 3 and list(asked) == ["1", "3"]
    await bus.approve(asked["3"])
    write(batch, "pay", 7)
    running = batch.start("--wait")
    await wait_for(lambda: len(batch.results) >= 5)
    await bus.approve(asked["1"])
    assert await running.ended() == 0
    assert [bus.runs(tag) for tag in tags] == [["pay"]] * 5


async def test_lines_past_the_limit_of_requests_hold_up_no_other(bus, batch):
    batch.token = "sue"
    *asking, last = write(batch, "pay", MAX_PENDING + 3)
    for tag in asking:
        bus.tell(tag, outer="ask")
    status, said = await batch.run()
    assert status == 3 and "Left 2 more." in said and bus.runs(last) == ["pay"]


async def test_a_cached_tool_answers_lines_with_hits_also_in_doubt(bus, batch):
    expect_traceback(HOOK_BUG)
    call = {"tool": "pay_quote", "arguments": {"tag": "quoted"}}
    bus.tell("quoted", outer="then_crash")
    assert (await batch.write([call]).run("--timeout", 1))[0] == 3
    # This line gets a hit that is withheld too, so both are in doubt.
    assert (await batch.write([call] * 2).run("--timeout", 1))[0] == 3
    bus.tell("quoted", outer="")
    status, said = await batch.write([call] * 3).run()
    assert status == 0 and "Asking again, by key, for 2 lines" in said
    assert [info(each["result"]).get("cached") for each in batch.results] == [None, True, True]

    # A line can also be in doubt though its first request never arrived.
    terms = (await bus.bridge.get("/own/keys")).json()["terms"]
    hit = await bus.call("quoted", "pay_quote", {KEY: "unsent", BATCH: True, FIRST_SENT: terms})
    assert info(hit)["cached"] and bus.runs("quoted") == ["pay_quote"]
