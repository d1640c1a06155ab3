"""Equal calls that arrive together get one run, and no leader harms those that wait for it."""

import asyncio

import nats
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.rig import error_kind, info, rpc, text, wait_for
from tests.rig.clients import TASKS, bearer, http_client
from tests.rig.setups.cached import admin, cached_bus, is_hit, read, runs

ASKABLE = {"io.modelcontextprotocol/clientCapabilities": {"elicitation": {"form": {}}}}


@pytest.fixture(scope="module")
async def rig(module_rig):
    return await cached_bus(module_rig)


def crowd(rig, count, tool, tag, caller="ada", **arguments):
    return [read(rig.bridges[n % 2], tool, tag, caller, **arguments) for n in range(count)]


async def have_arrived(rig):
    """A call that is sent after the others has been answered by each bridge."""
    for bridge in rig.bridges:
        await read(bridge, "write", "after")


async def test_a_crowd_on_two_bridges_gets_one_run_and_waits_as_one(rig):
    waiting = crowd(rig, 200, "own", "crowd", do="wait")
    await rig.noted(tag="crowd")
    await have_arrived(rig)
    await asyncio.sleep(1)
    reads = []

    async def count(message):
        if b".cache.own." in message.data:
            reads.append(message)

    async with await nats.connect(rig.nats) as client:
        await client.subscribe(f"$JS.API.STREAM.MSG.GET.KV_{rig.namespace}_keys", cb=count)
        await asyncio.sleep(3.5)  # Longer than a lead lasts unless it is renewed.
    assert 0 < len(reads) < 100
    rig.write("crowd", "")
    results = await asyncio.gather(*waiting)
    assert len({text(each) for each in results}) == runs(rig, "crowd") == 1
    assert sum(map(is_hit, results)) == 199
    assert len({info(each)["id"] for each in results}) == 200


async def test_after_a_failure_one_more_runs_for_the_rest(rig):
    waiting = crowd(rig, 20, "own", "flaky", do="wait once")
    await rig.noted(tag="flaky")
    rig.write("flaky", "")
    kinds = [error_kind(each) for each in await asyncio.gather(*waiting)]
    assert (kinds.count("transient"), kinds.count(None), runs(rig, "flaky")) == (1, 19, 2)


async def test_after_two_failures_the_rest_run_side_by_side(rig):
    waiting = crowd(rig, 30, "own", "failing", do="crowd")
    await rig.noted(30, tag="failing")
    rig.write("failing.crowd", "")
    results = await asyncio.gather(*waiting)
    assert sum(each["isError"] for each in results) == 2

    async def is_kept():
        return is_hit(await read(rig.bridges[0], "own", "failing", do="crowd"))

    await wait_for(is_kept)


@pytest.mark.parametrize("fault", ["cancelled", "killed"])
async def test_one_of_the_waiters_takes_over(rig, fault):
    third = await rig.bridge(token="ops").offers("shared")
    leader = read(third, "shared", fault, "bob", do="wait")
    await rig.noted(tag=fault)
    waiting = crowd(rig, 10, "shared", fault, do="wait")
    await have_arrived(rig)
    leader.cancel() if fault == "cancelled" else third.kill()
    await asyncio.gather(leader, return_exceptions=True)
    await rig.noted(2, tag=fault)
    rig.write(fault, "")
    assert sum(map(is_hit, await asyncio.gather(*waiting))) == 9 and runs(rig, fault) == 2
    third.kill()


async def test_a_leader_that_waits_for_its_own_rate_holds_up_nobody_else(rig):
    bridge = rig.bridges[0]
    await read(bridge, "write", "turn", "slow")
    slow = [read(bridge, "shared", "turn 2", "slow") for _ in range(3)]
    await have_arrived(rig)
    results = await asyncio.gather(*crowd(rig, 6, "shared", "turn 2"))
    assert sum(map(is_hit, results)) == 5
    await wait_for(lambda: sum(each.done() for each in slow) == 2)
    for each in slow:
        each.cancel()
    assert runs(rig, "turn 2") == 1


async def test_a_leader_that_is_refused_refuses_nobody_else(rig):
    await read(rig.bridges[0], "own", "spending", "spent")
    spent, others = (crowd(rig, 10, "shared", "refused", who) for who in ("spent", "ada"))
    assert {error_kind(each) for each in await asyncio.gather(*others)} == {None}
    assert {error_kind(each) for each in await asyncio.gather(*spent)} <= {None, "rate_limit"}
    assert runs(rig, "refused") == 1


async def test_a_waiter_keeps_its_own_deadline_and_patience(rig):
    one, other = rig.bridges
    leader = read(one, "shared", "long", do="wait")
    await rig.noted(tag="long")
    hurried = read(other, "shared", "long", "bob", {"toolbus/deadline-seconds": 0.5}, do="wait")
    restless = read(other, "shared", "long", "restless", do="wait")
    assert [error_kind(await each) for each in (hurried, restless)] == ["timeout", "still_running"]
    rig.write("long", "")
    await leader
    assert is_hit(await read(other, "shared", "long", "restless", do="wait"))
    assert runs(rig, "long") == 1


async def test_a_leader_that_goes_on_without_its_request_fills_the_cache(rig):
    one, other = rig.bridges
    assert error_kind(await read(one, "shared", "left", "restless", do="wait")) == "still_running"
    assert (await read(one, "shared", "task", meta=TASKS, do="wait"))["taskId"]
    waiting = [read(other, "shared", tag, "bob", TASKS, do="wait") for tag in ("left", "task")]
    await have_arrived(rig)
    for tag in ("left", "task"):
        rig.write(tag, "")
    assert all(map(is_hit, await asyncio.gather(*waiting)))
    assert info(await read(one, "shared", "left", "restless", do="wait"))["repeat"]
    assert (runs(rig, "left"), runs(rig, "task")) == (1, 1)


async def test_a_client_that_takes_tasks_gets_one_after_max_wait(rig):
    leader = read(rig.bridges[0], "hasty", "tasks", do="wait")
    await rig.noted(tag="tasks")
    assert (await read(rig.bridges[1], "hasty", "tasks", meta=TASKS, do="wait"))["taskId"]
    rig.write("tasks", "")
    await leader


async def test_each_is_asked_its_own_question_and_no_answer_is_kept(rig):
    params = {"name": "shared", "arguments": {"tag": "asked", "do": "ask"}, "_meta": ASKABLE}

    async def answered(caller):
        url, headers = rig.bridges[0].url, bearer(caller)
        asking = (await rpc(url, "tools/call", params, headers))["result"]
        answer = {"action": "accept", "content": {"by": caller}}
        responses = dict.fromkeys(asking["inputRequests"], answer)
        more = {"requestState": asking["requestState"], "inputResponses": responses}
        return text((await rpc(url, "tools/call", params | more, headers))["result"])

    said = [*await asyncio.gather(answered("ada"), answered("bob")), await answered("ops")]
    assert [each.split("'")[3] for each in said] == ["ada", "bob", "ops"]


async def test_nobody_waits_while_an_older_client_thinks_about_a_question(rig):
    asked, arguments = asyncio.Event(), {"tag": "thinking", "do": "ask"}

    async def thinks(context, params):
        asked.set()
        await asyncio.Future()

    async with http_client(headers=bearer("bob")) as http:
        transport = streamable_http_client(rig.bridges[0].url, http_client=http)
        async with Client(transport, mode="legacy", elicitation_callback=thinks) as client:
            leader = asyncio.ensure_future(client.call_tool("shared", arguments))
            await asked.wait()
            results = await asyncio.gather(*crowd(rig, 4, "shared", **arguments))
            assert {text(each).split()[0] for each in results} == {"unasked"}
            assert not leader.done()
            leader.cancel()
            await asyncio.wait([leader])


async def test_a_run_from_before_an_emptying_does_not_refill_the_cache(rig):
    one, other = rig.bridges
    old = read(one, "own", "emptied", do="wait")
    await rig.noted(tag="emptied")
    (await admin(other, "DELETE", "tools/own/cache")).raise_for_status()
    rig.write("emptied", "")
    stale = text(await old)
    fresh = await read(one, "own", "emptied", do="wait")
    assert not is_hit(fresh) and text(fresh) != stale
    assert text(await read(other, "own", "emptied", do="wait")) == text(fresh)
