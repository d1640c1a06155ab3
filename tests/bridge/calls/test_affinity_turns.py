"""How a caller's calls take turns at its record."""

import asyncio

from toolbus_bridge.calls.affinity import _Copy


async def test_calls_that_wait_for_a_read_go_on_together():
    copy, through = _Copy("key"), []

    async def call(number):
        async with copy.turn():
            through.append(number)

    async with copy.turn():
        calls = [asyncio.create_task(call(number)) for number in range(10)]
        await asyncio.sleep(0)
        assert not through
    await asyncio.sleep(0)
    assert through == list(range(10))
    await asyncio.gather(*calls)


async def test_only_one_has_the_turn_even_if_another_is_cancelled():
    copy, events = _Copy("key"), []

    async def call(name):
        async with copy.turn():
            events.append(name)
            await asyncio.sleep(0.01)
            events.append(name)

    calls = [asyncio.create_task(call(name)) for name in "abcd"]
    await asyncio.sleep(0)
    calls[1].cancel()
    await asyncio.wait(calls)
    assert "".join(events) == "aaccdd"
