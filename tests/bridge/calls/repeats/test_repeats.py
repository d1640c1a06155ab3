"""Promise 6: a started write finishes, and its repeat gets its outcome, with no key."""

import asyncio
import json

import pytest
from mcp import Client, MCPError

from tests.rig import info, text, wait_for
from tests.rig.setups.repeats import give_up, is_repeat

both_eras = pytest.mark.parametrize("mode", ["legacy", "auto"])


@both_eras
@pytest.mark.parametrize("transport", ["http", "stdio", "connect"])
async def test_the_python_sdk_times_out_and_calls_again(
    bridges, module_rig, tag, events, mode, transport
):
    how = ["connect", bridges[0].url] if transport == "connect" else ["bridge", "--stdio"]
    program = module_rig.stdio(*how, *(module_rig.options if transport == "stdio" else ()))
    async with Client(bridges[0].url if transport == "http" else program, mode=mode) as client:
        arguments = {"tag": tag, "gate": True}
        while "charge" not in events():
            with pytest.raises(MCPError):
                await client.call_tool("pay", arguments, read_timeout_seconds=1)
        repeat = asyncio.ensure_future(client.call_tool("pay", arguments))
        await asyncio.sleep(1.5)
        module_rig.write(tag, "")
        result = (await repeat).model_dump(by_alias=True)
        assert (events().count("charge"), events().count("receipt")) == (1, 1)
        assert is_repeat(result) and text(result) == f"paid {tag} in {info(result)['id']}"
        assert not is_repeat((await client.call_tool("pay", arguments)).model_dump(by_alias=True))
        assert events().count("receipt") == 2


@pytest.mark.parametrize("when", ["while it runs", "after its end"])
@pytest.mark.parametrize("other", [0, 1])
async def test_a_repeat_gets_the_outcome_on_any_bridge(
    bridges, module_rig, tag, gated, events, when, other
):
    await give_up(module_rig, bridges[0], "pay", gated)
    if when == "after its end":
        module_rig.write(tag, "")
        await module_rig.noted(event="receipt", tag=tag)
    repeat = bridges[other].begin("pay", dict(reversed(gated.items())))
    if when == "while it runs":
        await module_rig.noted(event="caller back", tag=tag)
        module_rig.write(tag, "")
    assert is_repeat(await repeat)
    assert (events().count("charge"), events().count("receipt")) == (1, 1)
    assert not is_repeat(await bridges[0].call("pay", gated))


@pytest.mark.parametrize("fault", ["kill", "freeze"])
async def test_a_repeat_gets_the_outcome_of_a_call_whose_bridge_was_lost(
    bridges, module_rig, tag, gated, events, fault
):
    doomed = await module_rig.bridge().offers("pay")
    delivered = await doomed.call("pay", {"tag": "delivered"})
    call = doomed.begin("pay", gated)
    await module_rig.noted(tag=tag)
    await noted_as_answered(module_rig, doomed)
    getattr(doomed, fault)()
    call.cancel()
    module_rig.write(tag, "")
    assert is_repeat(await bridges[1].call("pay", gated))
    assert events() == ["charge", "receipt"]
    assert text(await bridges[1].call("pay", {"tag": "delivered"})) != text(delivered)
    doomed.kill()


async def noted_as_answered(rig, bridge):
    """Wait until the bridge that started last has stored what it has answered."""

    async def is_stored():
        async with rig.broker.jetstream() as js:
            bucket = await js.key_value(f"{rig.namespace}_keys")
            names = [each for each in await bucket.keys() if each.startswith("unanswered.")]
            notes = [json.loads((await bucket.get(each)).value)["record"] for each in names]
            return {"latest": 2, "waiters": [2]} in notes or {"latest": 1} in notes

    await wait_for(is_stored)


async def test_equal_calls_one_after_the_other_all_run(bridges, tag, events):
    results = [await bridges[n // 2 % 2].call("pay", {"tag": tag}) for n in range(12)]
    assert len(set(map(text, results))) == events().count("receipt") == 12


async def test_equal_calls_at_once_all_run(bridges, module_rig, tag, gated):
    calls = [bridges[n % 2].begin("pay", gated) for n in range(20)]
    await module_rig.noted(20, tag=tag)
    calls += [bridge.begin("pay", gated) for bridge in bridges]
    await module_rig.noted(22, tag=tag)
    module_rig.write(tag, "")
    results = await asyncio.gather(*calls)
    assert len(set(map(text, results))) == 22 and not any(map(is_repeat, results))


async def test_each_of_several_equal_calls_is_found_by_one_repeat(bridges, module_rig, tag, gated):
    calls = [bridges[n % 2].begin("pay", gated) for n in range(4)]
    first = {each["call"] for each in await module_rig.noted(4, tag=tag)}
    for call in calls[:3]:
        call.cancel()
    await module_rig.noted(3, event="caller left", tag=tag)
    again = [bridges[n % 2].begin("pay", gated) for n in range(4)]
    await module_rig.noted(5, event="charge", tag=tag)
    await module_rig.noted(3, event="caller back", tag=tag)
    module_rig.write(tag, "")
    results = await asyncio.gather(calls[3], *again)
    assert first < {info(each)["id"] for each in results} and sum(map(is_repeat, results)) == 3
    assert len(module_rig.journal(event="receipt", tag=tag)) == 5


async def test_other_arguments_and_other_tools_are_no_repeat(bridges, module_rig, tag, gated):
    await give_up(module_rig, bridges[0], "pay", gated)
    module_rig.write(tag, "")
    assert not is_repeat(await bridges[0].call("pay", gated | {"seconds": 0.001}))
    assert not is_repeat(await bridges[0].call("brief", gated))
    assert is_repeat(await bridges[0].call("pay", gated))
