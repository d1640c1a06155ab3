"""Hooks, the cache, `max_result` and inner calls on one call."""

import asyncio

from tests.rig import error_kind, info, text
from tests.rig.setups.batches import Batch
from tests.rig.setups.hooked import ADDRESS, KEY, approval_in

LONG = "x" * 2000


async def test_the_rest_of_a_cut_result_is_redacted_and_the_cache_has_it_whole(hooked, tag):
    async def whole():
        result = await hooked.call(tag, "pay_report", pad=LONG)
        asked = {"handle": info(result)["cut"]["handle"], "length": 200}
        return info(result), text(await hooked.bridge.call("toolbus_read_result", asked))

    hooked.tell(tag, inner="redact")
    facts, start = await whole()
    assert "cached" not in facts and "[gone]xxx" in start and ADDRESS not in start
    hooked.tell(tag, inner="")
    facts, start = await whole()
    assert facts["cached"] and ADDRESS in start


async def test_the_cache_goes_by_the_arguments_that_the_tool_gets(hooked, tag):
    await hooked.call(tag, "pay_quote", amount=3)
    hooked.tell(tag, inner="cents")
    assert (await hooked.call(tag, "pay_quote", amount=3))["structuredContent"]["amount"] == 300
    assert hooked.runs(tag, "amount") == [3, 300]


async def test_a_hit_under_a_key_is_found_again_though_a_hook_changed_its_arguments(hooked, tag):
    hooked.tell(tag, inner="cents")
    await hooked.call(tag, "pay_quote", amount=3)
    hit, repeat = [await hooked.call(tag, "pay_quote", {KEY: tag}, amount=3) for _ in range(2)]
    assert info(hit)["cached"] and info(repeat)["id"] == info(hit)["id"]


async def test_a_hit_does_not_spare_the_approval_that_a_hook_asks_for(hooked, tag):
    await hooked.call(tag, "pay_quote")
    hooked.tell(tag, inner="ask")
    refused = await hooked.call(tag, "pay_quote", {"toolbus/approval-wait-seconds": 0})
    assert error_kind(refused) == "permission"
    await hooked.approve(approval_in(refused))
    assert not (await hooked.call(tag, "pay_quote")).get("isError")
    assert hooked.runs(tag) == ["pay_quote"] * 2


async def test_a_step_runs_once_though_a_hook_adds_a_new_value_each_time(hooked, tag):
    hooked.tell(tag, inner="stamp")
    result = await hooked.call(tag, "compose", runs=3)
    assert info(result)["attempts"] == 3 and not result.get("isError")
    assert hooked.runs(tag) == ["pay"]


async def test_a_step_whose_result_is_withheld_counts_as_done(hooked, tag):
    hooked.tell(tag, inner="then_refuse")
    result = await hooked.call(tag, "compose")
    assert error_kind(result) in ("failed", "outcome_unknown")
    assert "no harm" not in text(result) and "did not run" not in text(result)
    assert hooked.runs(tag) == ["pay"]


async def test_a_hooks_own_answer_does_not_hide_a_finished_step(hooked, tag):
    hooked.tell(tag, pay="wait")
    calling = asyncio.ensure_future(hooked.call(tag, "compose", runs=2))
    await hooked.rig.noted(tag=tag)
    hooked.tell(tag, inner="close", pay="")
    said = text(await calling)
    assert "pay was already called" in said and "Closed" in said and "no harm" not in said
    assert hooked.runs(tag) == ["pay"]


async def test_a_batch_gets_whole_results_through_the_hooks(hooked, tag):
    hooked.tell(tag, inner="redact")
    batch = Batch(hooked.rig, hooked.bridge, "whole", "ann")
    batch.write([{"tool": "pay_report", "arguments": {"tag": tag, "pad": LONG}}])
    assert (await batch.run())[0] == 0
    assert batch.results[0]["result"]["structuredContent"]["to"] == f"[gone]{LONG}"
    assert "cut" in info(await hooked.call(tag, "pay_report", pad=LONG))


async def test_an_inner_result_is_whole_and_what_is_made_of_it_is_not_cached(hooked, tag):
    for _ in range(2):
        result = await hooked.call(tag, "compose_a_read")
        assert text(result) == str(len(ADDRESS + LONG)) and "cached" not in info(result)
    assert hooked.runs(tag) == ["pay_report"]
    hooked.tell(tag, inner="refuse")
    assert error_kind(await hooked.call(tag, "compose_a_read")) == "permission"
