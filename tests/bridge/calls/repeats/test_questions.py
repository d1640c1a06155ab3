"""A repeat takes over a call that has asked its caller a question."""

import asyncio

import mcp_types as types
import pytest
from mcp import Client

from tests.rig import text
from tests.rig.setups.repeats import is_repeat

both_eras = pytest.mark.parametrize("mode", ["legacy", "auto"])


async def signs(context, params):
    return types.ElicitResult(action="accept", content={"name": "Ada"})


async def leave_a_question_open(bridge, mode, tool, tag):
    asked = asyncio.Event()

    async def never_answers(context, params):
        asked.set()
        await asyncio.Future()

    async with Client(bridge.url, mode=mode, elicitation_callback=never_answers) as client:
        call = asyncio.ensure_future(client.call_tool(tool, {"tag": tag}))
        await asked.wait()
        await asyncio.sleep(0.3)  # No client gives up sooner.
        call.cancel()
        await asyncio.wait([call])


@both_eras
@pytest.mark.parametrize("first_mode", ["legacy", "auto"])
async def test_an_open_question_goes_to_the_repeat(
    bridges, module_rig, tag, events, first_mode, mode
):
    module_rig.write(tag, "")
    await leave_a_question_open(bridges[0], first_mode, "sign", tag)
    async with Client(bridges[1].url, mode=mode, elicitation_callback=signs) as client:
        result = (await client.call_tool("sign", {"tag": tag})).model_dump(by_alias=True)
        assert text(result) == f"Ada paid {tag}" and is_repeat(result)
        assert events() == ["charge", "receipt"]
        assert not is_repeat(
            (await client.call_tool("sign", {"tag": tag})).model_dump(by_alias=True)
        )


@both_eras
async def test_equal_calls_that_ask_at_once_both_run(bridges, module_rig, tag, events, mode):
    module_rig.write(tag, "")
    async with Client(bridges[0].url, mode=mode, elicitation_callback=signs) as client:
        await asyncio.gather(*(client.call_tool("sign", {"tag": tag}) for _ in range(4)))
    assert events().count("receipt") == 4


async def test_an_open_question_is_cancelled_when_the_window_ends(bridges, module_rig, tag):
    await leave_a_question_open(bridges[0], "legacy", "sign_soon", tag)
    (unsigned,) = await module_rig.noted(event="unsigned", tag=tag)
    assert "the caller has gone" in unsigned["why"]


async def test_giving_up_after_a_round_of_questions(bridges, module_rig, tag, events):
    async with Client(bridges[0].url, mode="auto", elicitation_callback=signs) as client:
        first = asyncio.ensure_future(client.call_tool("sign", {"tag": tag}))
        await module_rig.noted(event="signed", tag=tag)
        first.cancel()
        # The SDK closes its connection a moment later, and an answer until then is a delivery.
        await module_rig.noted(event="caller left", tag=tag)
        module_rig.write(tag, "")
        assert is_repeat((await client.call_tool("sign", {"tag": tag})).model_dump(by_alias=True))
    assert events() == ["charge", "signed", "caller left", "receipt"]
