"""Promise 6: a started write finishes, and its repeat gets its outcome, with no key."""

import asyncio
import json
import re
import signal

import mcp_types as types
import pytest
from mcp import Client, MCPError

from tests.rig import FIXTURES, error_kind, info, rpc, text, wait_for
from tests.rig.clients import TASKS, http_client, messages, modern
from tests.rig.older import OlderClient

CONFIG = """
[tools]
shell.on_cancel = "stop"
put = { idempotent = true, on_cancel = "finish" }
read.idempotent = true
one_at_a_time.concurrency = 1
forgetful.repeat_window = 0
brief.repeat_window = "500ms"
sign_soon.repeat_window = "1s"
retried = { backoff = "10ms" }
backed = { fallback = ["spare"] }
lookup = { idempotent = true, fallback = ["spare"] }
"""
KEY = "toolbus/idempotency-key"
NOTICE = r"\[toolbus\] This is the result of the same call sent \d+ s ago, and it ran once\."
both_eras = pytest.mark.parametrize("mode", ["legacy", "auto"])


@pytest.fixture(scope="module")
async def bridges(module_rig):
    module_rig.config(CONFIG)
    scripted = {"TOOLS": "retried backed lookup spare"}
    module_rig.worker("paying_tools.py", FIXTURES / "scripted.py", env=scripted)
    pair = [module_rig.bridge(), module_rig.bridge()]
    return [await each.offers("pay", "spare") for each in pair]


@pytest.fixture
def tag(request):
    return re.sub(r"\W", "_", request.node.name)


@pytest.fixture
def gated(tag):
    return {"tag": tag, "gate": True}


@pytest.fixture
def events(module_rig, tag):
    return lambda: [each["event"] for each in module_rig.journal(tag=tag)]


async def give_up(rig, bridge, tool, arguments, until="caller left"):
    """Start a call, and close its connection once it runs."""
    tag = arguments["tag"]
    before = len(rig.journal(tag=tag))
    call = bridge.begin(tool, arguments)
    await rig.noted(before + 1, tag=tag)
    call.cancel()
    await rig.noted(event=until, tag=tag)


def is_repeat(result):
    said = re.fullmatch(NOTICE, result["content"][-1]["text"])
    assert bool(said) == info(result).get("repeat", False)
    return bool(said)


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


async def test_a_call_that_has_not_started_is_withdrawn(bridges, module_rig, tag, gated):
    holding = bridges[0].begin("one_at_a_time", gated)
    await module_rig.noted(tag=tag)
    client, queued = await OlderClient.of(bridges[0]), {"tag": f"{tag}-queued"}
    waiting = client.begin(bridges[0], "one_at_a_time", queued)

    async def calls(state):
        listed = (await bridges[0].get(f"/admin/calls?tool=one_at_a_time&state={state}")).json()
        return listed["live"] + listed["finished"]

    await wait_for(lambda: calls("waiting"))
    await client.cancel(bridges[0], waiting)
    await wait_for(lambda: calls("cancelled"))
    module_rig.write(tag, "")
    await holding
    assert not is_repeat(await bridges[1].call("one_at_a_time", queued))
    assert len(module_rig.journal(event="charge", **queued)) == 1


async def test_an_idempotent_call_is_stopped_and_runs_anew(bridges, module_rig, tag, gated):
    await give_up(module_rig, bridges[0], "read", gated, until="stopped")
    module_rig.write(tag, "")
    assert not is_repeat(await bridges[0].call("read", gated))


async def test_on_cancel_can_finish_an_idempotent_call(bridges, module_rig, tag, gated, events):
    await give_up(module_rig, bridges[0], "put", gated)
    module_rig.write(tag, "")
    assert is_repeat(await bridges[1].call("put", gated))
    assert "stopped" not in events()


async def test_on_cancel_can_stop_a_write_whose_repeat_is_then_warned(
    bridges, module_rig, tag, gated, events
):
    await give_up(module_rig, bridges[0], "shell", gated, until="stopped")
    module_rig.write(tag, "")
    warned = await bridges[1].call("shell", gated)
    assert error_kind(warned) == "outcome_unknown" and info(warned)["repeat"]
    assert "did not start it again" in warned["content"][-1]["text"]
    assert events().count("charge") == 1
    assert not is_repeat(await bridges[1].call("shell", gated))
    assert events().count("receipt") == 1


@pytest.mark.parametrize("tool", ["forgetful", "brief"])
async def test_after_the_window_an_equal_call_is_new(bridges, module_rig, tag, gated, tool):
    await give_up(module_rig, bridges[0], tool, gated)
    module_rig.write(tag, "")
    await module_rig.noted(event="receipt", tag=tag)
    await asyncio.sleep(1.5 if tool == "brief" else 0)
    assert not is_repeat(await bridges[0].call(tool, gated))


async def test_the_window_opens_when_the_call_ends(bridges, module_rig, tag, gated):
    await give_up(module_rig, bridges[0], "brief", gated)
    await asyncio.sleep(1)
    repeat = bridges[0].begin("brief", gated)
    await module_rig.noted(event="caller back", tag=tag)
    module_rig.write(tag, "")
    assert is_repeat(await repeat)


async def test_an_operator_still_stops_a_write_and_its_repeat_is_told(
    bridges, module_rig, tag, gated, events
):
    await give_up(module_rig, bridges[0], "pay", gated)
    repeat = bridges[1].begin("pay", gated)
    await module_rig.noted(event="caller back", tag=tag)
    call_id = module_rig.journal(tag=tag)[0]["call"]
    async with http_client() as http:
        assert (await http.post(f"{bridges[0].base}/admin/calls/{call_id}/cancel")).is_success
    assert error_kind(await repeat) == "outcome_unknown"
    assert events()[-1] == "stopped" and events().count("charge") == 1


async def test_ctrl_c_says_that_the_write_goes_on(bridges, module_rig, tag, gated):
    command = ("call", "pay", json.dumps(gated), "--url", bridges[0].base)
    interrupted = module_rig.start(*command)
    await module_rig.noted(tag=tag)
    interrupted.popen.send_signal(signal.SIGINT)
    assert await interrupted.ended() and "toolbus calls cancel" in interrupted.log
    module_rig.write(tag, "")
    assert "and it ran once" in (await module_rig.run(*command))[1]


async def test_a_task_that_was_handed_out_is_a_delivery(bridges, module_rig, tag, gated):
    params = {"name": "pay", "arguments": gated, "_meta": TASKS}
    tasks = [(await rpc(each.url, "tools/call", params))["result"] for each in bridges]
    assert tasks[0]["taskId"] != tasks[1]["taskId"]
    await module_rig.noted(2, event="charge", tag=tag)
    module_rig.write(tag, "")


@pytest.mark.parametrize(("tool", "failure"), [("retried", "harmless"), ("backed", "missing")])
@pytest.mark.parametrize("repeats_in_time", [False, True])
async def test_no_retry_or_fallback_starts_until_a_repeat_joins(
    bridges, module_rig, tag, events, tool, failure, repeats_in_time
):
    arguments = {"tag": tag, "script": {tool: [f"gone {tag} {failure}", "ok"]}}
    await give_up(module_rig, bridges[0], tool, arguments)
    if repeats_in_time:
        repeat = bridges[1].begin(tool, arguments)
        await module_rig.noted(event="caller back", tag=tag)
        module_rig.write(tag, "")
        assert is_repeat(await repeat) and info(await repeat)["attempts"] == 2
    else:
        module_rig.write(tag, "")

        async def has_ended():
            path = f"/admin/calls?tool={tool}&state=cancelled"
            return (await bridges[0].get(path)).json()["finished"]

        await wait_for(has_ended)
        assert events() == ["start", "caller left"]
        assert not (await bridges[1].call(tool, arguments))["isError"]
    assert events().count("end") == 1


async def test_a_read_whose_fallback_writes_is_recognised(bridges, module_rig, tag):
    script = {"lookup": ["missing"], "spare": [f"gone {tag} ok"]}
    first = bridges[0].begin("lookup", arguments := {"tag": tag, "script": script})
    await module_rig.noted(tool="spare", tag=tag)
    first.cancel()
    await module_rig.noted(event="caller left", tag=tag)
    module_rig.write(tag, "")
    assert is_repeat(await bridges[1].call("lookup", arguments))
    assert len(module_rig.journal(event="start", tool="spare", tag=tag)) == 1


@pytest.mark.parametrize("tool", ["pay", "read"])
async def test_an_older_clients_timeout_does_not_stop_a_call_with_a_key(
    bridges, module_rig, tag, gated, events, tool
):
    client = await OlderClient.of(bridges[0])
    first = client.begin(bridges[0], tool, gated, {KEY: tag})
    await module_rig.noted(tag=tag)
    await client.cancel(bridges[0], first)
    assert await first is None
    await asyncio.sleep(0.5)
    module_rig.write(tag, "")
    again = await client.begin(bridges[1], tool, gated, {KEY: tag})
    assert info(again)["repeat"] and len(again["content"]) == 1
    assert events() == ["charge", "receipt"]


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


async def test_a_timeout_after_a_round_of_questions(bridges, module_rig, tag, events):
    async with Client(bridges[0].url, mode="auto", elicitation_callback=signs) as client:
        with pytest.raises(MCPError):
            await client.call_tool("sign", {"tag": tag}, read_timeout_seconds=3)
        module_rig.write(tag, "")
        assert is_repeat((await client.call_tool("sign", {"tag": tag})).model_dump(by_alias=True))
    assert events() == ["charge", "receipt"]
