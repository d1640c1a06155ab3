"""An answer that crosses a cancellation, is cut off or lies in a frozen bridge is no delivery."""

import asyncio
import json
import signal

import pytest

from tests.rig import text
from tests.rig.clients import http_client, messages, modern
from tests.rig.older import OlderClient
from tests.rig.setups.repeats import is_repeat


@pytest.mark.parametrize("other", [0, 1])
async def test_a_retry_may_overtake_its_cancellation(
    bridges, module_rig, tag, gated, events, other
):
    client = await OlderClient.of(bridges[0])
    first = client.begin(bridges[0], "pay", gated)
    await module_rig.noted(tag=tag)
    await asyncio.sleep(1)
    retry = client.begin(bridges[other], "pay", gated)
    await asyncio.sleep(0.1)
    await client.cancel(bridges[1], first)
    assert await first is None
    module_rig.write(tag, "")
    assert is_repeat(await retry) and events().count("charge") == 1


@pytest.mark.parametrize("other", [0, 1])
async def test_a_cancellation_that_crosses_the_answer_takes_it_back(bridges, tag, events, other):
    client, arguments = await OlderClient.of(bridges[0]), {"tag": tag, "seconds": 0.5}
    unread = await (first := client.begin(bridges[0], "pay", arguments))
    await client.cancel(bridges[other], first)
    again = await client.begin(bridges[other], "pay", arguments)
    assert is_repeat(again) and text(again) == text(unread)
    assert events() == ["charge", "receipt"]


@pytest.mark.parametrize("other", [0, 1])
async def test_a_cancellation_may_overtake_its_request(bridges, tag, events, other):
    client, may_go_on = await OlderClient.of(bridges[0]), asyncio.Event()
    request = client.request("tools/call", {"name": "pay", "arguments": {"tag": tag}})

    async def slowly():
        await may_go_on.wait()
        yield json.dumps(request).encode()

    async with http_client(headers=client.headers) as http:
        first = asyncio.ensure_future(http.post(bridges[0].url, content=slowly()))
        first.id = request["id"]
        await client.cancel(bridges[other], first)
        assert text(await client.begin(bridges[0], "pay", {"tag": tag})).startswith("paid")
        may_go_on.set()
        assert messages(await first) == []
    assert events() == ["charge", "receipt"]


async def test_a_client_may_use_a_cancelled_id_again(bridges, module_rig, tag, gated):
    client = await OlderClient.of(bridges[0])
    first = client.begin(bridges[0], "pay", gated)
    await module_rig.noted(tag=tag)
    await client.cancel(bridges[1], first)
    await module_rig.noted(event="caller left", tag=tag)
    module_rig.write(tag, "")
    again = client.request("tools/call", {"name": "pay", "arguments": gated}) | {"id": first.id}
    assert is_repeat(messages(await client.post(bridges[1], again))[-1]["result"])


async def test_on_stdio_a_cancellation_and_the_outcome_may_arrive_together(
    bridges, module_rig, tag
):
    it = module_rig.stdio("bridge", "--stdio", *module_rig.options)
    pipes = dict.fromkeys(("stdin", "stdout"), asyncio.subprocess.PIPE)
    bridge = await asyncio.create_subprocess_exec(it.command, *it.args, env=it.env, **pipes)

    def send(message):
        bridge.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    try:
        for number in range(1, 20, 2):
            arguments = {"tag": f"{tag}-{number}", "gate": True}
            call = modern("tools/call", {"name": "pay", "arguments": arguments})[1]
            send(call | {"id": number})
            await module_rig.noted(tag=arguments["tag"])
            bridge.send_signal(signal.SIGSTOP)
            send({"method": "notifications/cancelled", "params": {"requestId": number}})
            module_rig.write(arguments["tag"], "")
            await module_rig.noted(event="receipt", tag=arguments["tag"])
            bridge.send_signal(signal.SIGCONT)
            send(call | {"id": number + 1})
            while (answer := json.loads(await bridge.stdout.readline())).get("id") != number + 1:
                pass
            assert is_repeat(answer["result"])
    finally:
        bridge.kill()
        await bridge.wait()


async def test_an_answer_to_a_closed_connection_is_no_delivery(bridges, module_rig, tag, gated):
    client = await OlderClient.of(bridges[0])
    first = client.begin(bridges[0], "pay", gated)
    await module_rig.noted(tag=tag)
    first.cancel()
    await asyncio.wait([first])
    module_rig.write(tag, "")
    await module_rig.noted(event="receipt", tag=tag)
    assert is_repeat(await client.begin(bridges[1], "pay", gated))


async def test_a_large_answer_that_was_cut_off_is_no_delivery(bridges, module_rig, tag, events):
    arguments = {"tag": tag, "padding": 20_000_000}
    headers, body = modern("tools/call", {"name": "pay", "arguments": arguments})
    async with (
        http_client() as http,
        http.stream("POST", bridges[0].url, headers=headers, json=body),
    ):
        pass
    again = await bridges[1].call("pay", arguments)
    assert is_repeat(again) and len(text(again)) > 20_000_000
    assert events() == ["charge", "receipt"]


async def test_a_request_that_lay_in_a_frozen_bridge_does_not_run_late(
    bridges, module_rig, tag, events
):
    slow = await module_rig.bridge().offers("pay")
    slow.freeze()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(slow.call("pay", {"tag": tag}), 0.5)
    await bridges[0].call("pay", {"tag": tag})
    slow.thaw()
    await slow.call("pay", {"tag": f"{tag}-later"})
    await slow.stop()
    assert events() == ["charge", "receipt"]


async def test_a_result_taken_over_from_a_frozen_bridge_still_reaches_its_first_caller(
    bridges, module_rig, tag, gated, events
):
    slow, arguments = await module_rig.bridge().offers("pay"), gated | {"padding": 1_500_000}
    first = slow.begin("pay", arguments)
    await module_rig.noted(tag=tag)
    slow.freeze()
    module_rig.write(tag, "")
    second = await bridges[0].call("pay", arguments)
    await asyncio.sleep(0.5)  # A delivered result would have gone by now.
    slow.thaw()
    assert is_repeat(second) and text(await first) == text(second)
    await slow.stop()
    assert events() == ["charge", "receipt"]


async def test_a_repeat_that_left_while_it_waited_for_a_frozen_bridge_takes_nothing(
    bridges, module_rig, tag, gated, events
):
    slow, client = await module_rig.bridge().offers("pay"), await OlderClient.of(bridges[0])
    first = client.begin(slow, "pay", gated)
    await module_rig.noted(tag=tag)
    slow.freeze()
    first.cancel()
    module_rig.write(tag, "")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(client.begin(bridges[0], "pay", gated), 1)
    await asyncio.sleep(7)  # Its bridge goes on asking the frozen one.
    slow.kill()
    assert is_repeat(await client.begin(bridges[0], "pay", gated))
    assert events() == ["charge", "receipt"]


async def test_an_answer_in_a_batch_is_delivered_only_with_the_batch(
    bridges, module_rig, tag, gated
):
    client, quick = await OlderClient.of(bridges[0], "2025-03-26"), {"tag": f"{tag}-quick"}
    calls = [client.request("tools/call", {"name": "pay", "arguments": a}) for a in (quick, gated)]
    batch = asyncio.ensure_future(client.post(bridges[0], calls))
    await module_rig.noted(event="receipt", **quick)
    await module_rig.noted(tag=tag)
    batch.cancel()
    await asyncio.wait([batch])
    assert is_repeat(await bridges[1].call("pay", quick))
    module_rig.write(tag, "")
