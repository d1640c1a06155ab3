"""What the cache answers, for whom, and what it never keeps."""

import asyncio

import pytest

from tests.rig import error_kind, info, text, wait_for
from tests.rig.clients import as_repeat
from tests.rig.services.collector import Collector
from tests.rig.setups.cached import KEY, admin, cached_bus, is_hit, read, runs, stored


@pytest.fixture(scope="module")
async def rig(module_rig):
    return await cached_bus(module_rig)


async def test_a_hit_is_a_call_of_its_own_with_the_same_result(rig):
    one, other = rig.bridges
    first, hit = await read(one, "own", "hit"), await read(other, "own", "hit")
    assert first | {"_meta": {}} == hit | {"_meta": {}} and runs(rig, "hit") == 1
    assert not is_hit(first) and info(first)["cost"] == 1
    assert info(hit) == {
        "id": info(hit)["id"],
        "served_by": "own",
        "version": "0.0.0",
        "attempts": 0,
        "cached": True,
        "age": pytest.approx(0, abs=60),
    }
    assert info(hit)["id"] != info(first)["id"]
    shown = (await other.get(f"/admin/calls/{info(hit)['id']}")).json()
    assert shown["timeline"][-1]["text"] == "Answered from the cache."
    [record] = (await other.get(f"/admin/audit?call_id={info(hit)['id']}")).json()["records"]
    assert (record["cached"], record["caller"], record["outcome"]) == (True, "ada", "success")
    assert record["arguments"] == {"tag": "hit"}


async def test_only_equal_arguments_are_one_call(rig):
    bridge = rig.bridges[0]
    distinct = [1, True, "1", [1], 2**64, 2**64 + 1, 1.5, None, {"a": 1, "b": 2}, [1, 2], [2, 1]]
    for value in distinct:
        assert not is_hit(await read(bridge, "own", "equal", value=value)), value
    for value in (1.0, {"b": 2, "a": 1}, 2**64 + 1):
        assert is_hit(await read(bridge, "own", "equal", value=value)), value
    assert is_hit(await read(bridge, "own", "equal", meta={"example/id": 7}, value=1))


async def test_callers_share_only_if_it_is_set_and_roles_are_checked(rig):
    bridge = rig.bridges[0]
    for tool, is_shared in (("own", False), ("shared", True)):
        await read(bridge, tool, "whose")
        assert is_hit(await read(bridge, tool, "whose", "bob")) == is_shared
    assert error_kind(await read(bridge, "shared", "whose", "cy")) == "permission"
    too_new = await read(bridge, "shared", "whose", meta={"toolbus/version": "^2"})
    assert too_new["isError"] and not is_hit(too_new)


async def test_hits_spend_no_rate_or_budget_and_are_counted_apart(rig):
    one, other = rig.bridges
    burst = [read(rig.bridges[n % 2], "scarce", "rate", "metered") for n in range(20)]
    results = await asyncio.gather(*burst)
    assert len({text(each) for each in results}) == runs(rig, "rate") == 1
    assert error_kind(await read(one, "scarce", "other", "metered")) == "rate_limit"
    assert is_hit(await read(other, "scarce", "rate", "metered"))

    async def are_counted():
        tools = (await one.get("/admin/overview")).json()["tools"]
        counts = [(e["calls"], e["cache_hits"], e["cost"]) for e in tools if e["tool"] == "scarce"]
        return counts == [(2, 20, 1)]

    await wait_for(are_counted)
    assert 'toolbus_cache_hits_total{tool="scarce"}' in (await other.get("/metrics")).text


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("own", {"do": "error"}),
        ("brittle", {"do": "break"}),
        ("own", {"do": "ask"}),
        ("own", {"size": 600_000}),
        ("shared", {"do": "caller"}),
        ("shared", {"do": "roles"}),
        ("shared", {"do": "claims"}),
    ],
)
async def test_what_is_never_kept(rig, tool, arguments):
    tag = f"never {tool} {arguments}"
    for _ in range(3):
        assert not is_hit(await read(rig.bridges[0], tool, tag, **arguments))
    assert len(rig.journal(tag=tag, tool=tool)) == 3
    if tool == "shared":
        assert text(await read(rig.bridges[0], tool, tag, "bob", do="caller")).startswith("bob")
        await rig.server_of_tools.logged(f"has cache_shared, and reads ctx.{arguments['do']}")


async def test_a_failure_is_not_kept_but_the_next_result_is(rig):
    results = [await read(rig.bridges[0], "own", "once", do="once") for _ in range(3)]
    assert [(error_kind(e), is_hit(e)) for e in results] == [
        ("transient", False),
        (None, False),
        (None, True),
    ]


async def test_a_large_result_and_a_personal_one_are_kept_for_their_caller(rig):
    for arguments in ({"size": 200_000}, {"do": "caller"}):
        first = await read(rig.bridges[0], "own", "kept", **arguments)
        assert text(await read(rig.bridges[1], "own", "kept", **arguments)) == text(first)


async def test_a_result_goes_with_the_credential_that_it_was_read_with(rig):
    bridge = rig.bridges[0]

    async def outcomes(tool):
        results = [await read(bridge, tool, "secret", do="credential") for _ in range(2)]
        return [error_kind(each) or (text(each)[0], is_hit(each)) for each in results]

    await admin(bridge, "PUT", "credentials/crm", "ada", json={"secret": "four"})
    assert await outcomes("crm") == [("4", False), ("4", True)]
    for undeclared in ("own", "shared"):
        assert await outcomes(undeclared) == [("4", False), ("4", False)]
    await admin(bridge, "PUT", "credentials/crm", "ada", json={"secret": "longer"})
    assert await outcomes("crm") == [("6", False), ("6", True)]
    await admin(bridge, "DELETE", "credentials/crm", "ada")
    assert await outcomes("crm") == ["permission", "permission"]


async def test_a_hit_stands_in_for_no_approval(rig):
    bridge, at_once = rig.bridges[0], {"toolbus/approval-wait-seconds": 0}

    async def approved(tool):
        refused = await read(bridge, tool, tool, meta=at_once)
        assert error_kind(refused) == "permission"
        allowed = await admin(bridge, "POST", f"approvals/{info(refused)['approval']}/approve")
        allowed.raise_for_status()
        return await read(bridge, tool, tool, meta=at_once)

    for _ in range(2):
        assert not is_hit(await approved("grave"))
    await approved("risky")
    await read(bridge, "risky", "risky")
    assert is_hit(await read(bridge, "risky", "risky"))
    assert error_kind(await read(bridge, "risky", "risky", "bob", at_once)) == "permission"
    (await admin(bridge, "DELETE", "consents/risky?caller=ada")).raise_for_status()
    assert error_kind(await read(bridge, "risky", "risky", meta=at_once)) == "permission"


async def test_a_key_keeps_its_outcome_whatever_the_cache_has(rig):
    one, other = rig.bridges
    ran = await read(one, "own", "keyed", meta={KEY: "ran"})
    hit = await read(one, "own", "keyed", meta={KEY: "hit"})
    assert is_hit(hit) and text(hit) == text(ran)
    await admin(one, "DELETE", "tools/own/cache")
    assert text(await read(one, "own", "keyed")) != text(ran)
    assert await read(other, "own", "keyed", meta={KEY: "hit"}) == as_repeat(hit)
    assert await read(other, "own", "keyed", meta={KEY: "ran"}) == as_repeat(ran)
    await read(one, "own", "another")
    for key in ("ran", "hit"):
        assert error_kind(await read(one, "own", "another", meta={KEY: key})) == "validation"
    assert runs(rig, "keyed") == 2


async def test_a_paused_tool_gives_no_hits(rig):
    bridge = rig.bridges[0]
    await read(bridge, "hasty", "paused")
    await admin(bridge, "POST", "tools/hasty/pause")
    assert error_kind(await read(bridge, "hasty", "paused")) == "unavailable"
    await admin(bridge, "POST", "tools/hasty/resume")
    assert is_hit(await read(bridge, "hasty", "paused"))


async def test_a_check_really_runs(rig):
    bridge, command = rig.bridges[0], ("check", "checked", "--token", "ops", "--url")
    await rig.noted(tag="example")
    assert not is_hit(await read(bridge, "checked", "example", "ops"))
    before = runs(rig, "example")
    await rig.run(*command, bridge.base)
    assert runs(rig, "example") > before


async def test_a_record_that_cannot_be_read_fails_no_call(rig):
    bridge, before = rig.bridges[0], await stored(rig)
    await read(bridge, "own", "damaged")
    assert is_hit(await read(bridge, "own", "damaged"))
    async with rig.broker.jetstream() as js:
        for subject in await stored(rig) - before:
            await js.publish(subject, b"nonsense")
    assert not (await read(bridge, "own", "damaged"))["isError"] and runs(rig, "damaged") == 2


async def test_a_hit_is_marked_in_a_trace_of_its_own(rig):
    with Collector() as collector:
        bridge = await rig.bridge(token="ops", env=collector.env).offers("shared")
        first, hit = [await read(bridge, "shared", "traced", each) for each in ("ada", "bob")]
        assert info(first)["trace_id"] != info(hit)["trace_id"]
        [span] = await collector.trace(info(hit)["trace_id"], 1)
        assert span.attributes["toolbus.cached"] and span.attributes["enduser.id"] == "bob"
        await bridge.stop()


async def test_the_broker_sees_neither_arguments_nor_results_and_they_are_swept(rig):
    bridge, before = rig.bridges[0], await stored(rig)
    first = await read(bridge, "brief", "sealed")
    await read(bridge, "brief", "sealed")
    [subject] = {each for each in await stored(rig) - before if ".brief." in each}
    async with rig.broker.jetstream() as js:
        message = await js.get_last_msg(f"KV_{rig.namespace}_keys", subject)
    assert text(first).strip().encode() not in message.data and b"origin" not in message.data

    async def has_expired():
        return text(await read(bridge, "brief", "sealed")) != text(first)

    async def is_swept():
        return subject not in await stored(rig)

    await wait_for(has_expired)
    await wait_for(is_swept, 60)
