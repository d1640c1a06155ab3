"""Workers on a real nats-server whose users are the ones that `toolbus nats-config` wrote."""

import asyncio
import json
import time

import pytest
from msgspec.structs import replace

from tests.rig import (
    SCRIPTED_BUG,
    as_repeat,
    error_kind,
    expect_traceback,
    info,
    rpc,
    text,
    wait_for,
)
from tests.rig.clients import http_client
from tests.rig.setups.confinement import CONFIG, LARGE, as_, confined_rig, joined
from toolbus.broker.connection import persist
from toolbus.broker.signals import Cancel, SlowDown
from toolbus.model import codec
from toolbus.model.catalog import Definition, Heartbeat
from toolbus.model.envelopes import Call, Link
from toolbus.model.errors import BrokerError, DeniedError
from toolbus.model.names import lane_of
from toolbus.model.outcomes import Hop
from toolbus.model.payload import Payload
from toolbus.model.policy import Policy, Rate


@pytest.fixture(scope="module")
def rig(nats_server, tmp_path_factory):
    with confined_rig(tmp_path_factory.mktemp("confined"), nats_server) as rig:
        shop = as_("shop", TOOLS="shop_find shop_paced shop_single shop_write", SIZED="shop_echo")
        rig.shop = rig.worker("confined_tools.py", env=shop)
        rig.bank = rig.worker(
            "confined_tools.py", env=as_("bank", TOOLS="bank_pay", SIZED="bank_echo")
        )
        rig.front = rig.bridge(env=as_("bridge"))
        yield rig
        for process in (rig.shop, rig.bank, rig.front):
            assert "NATS denies" not in process.log


@pytest.fixture
async def bridge(rig):
    return await rig.front.offers("shop_find", "shop_echo", "bank_pay", "bank_echo")


async def is_drained(bus, group):
    name = bus.queue.stream_of(group).name
    return not (await bus.connection.api(f"STREAM.INFO.{name}"))["state"]["messages"]


async def test_a_worker_serves_retries_and_acks(rig, bridge):
    script = {"shop_find": ["transient", "transient", "ok"]}
    result = await bridge.call("shop_find", {"tag": "a", "script": script})
    assert (text(result), info(result)["attempts"]) == ("shop_find did a", 3)
    keyed = ("shop_write", {"tag": "once"}, {"toolbus/idempotency-key": "k"})
    assert as_repeat(await bridge.call(*keyed)) == await bridge.call(*keyed)
    assert len(rig.journal(event="start", tag="once")) == 1
    async with joined(rig, "bridge") as bus:
        await wait_for(lambda: is_drained(bus, "shop"), 2.5)  # Before a redelivery or a sweep.


async def test_limits_hold_within_and_across_groups(rig, bridge):
    began = time.time()
    calls = [bridge.call(tool, {"tag": "paced"}) for tool in ["shop_paced", "bank_pay"] * 4]
    assert not any(result.get("isError") for result in await asyncio.gather(*calls))
    assert time.time() - began >= 0.7
    single = {"tag": "single", "script": {"shop_single": ["sleep 0.1"]}}
    await asyncio.gather(*(bridge.call("shop_single", single) for _ in range(3)))
    assert [each["event"] for each in rig.journal(tag="single")] == ["start", "end"] * 3


async def test_a_pause_reaches_the_other_groups_on_its_limit(rig, bridge):
    link = Link("bank_pay", "0.0.0", Policy((Rate("limit.shared", 0.1),)))
    async with joined(rig, "bank") as bank:
        await bank.signals.join("limit.shared")
        await bank.connection.client.flush()
        script = {"shop_paced": ["pause", "ok"]}
        call = bridge.begin("shop_paced", {"tag": "pause", "script": script})
        await wait_for(lambda: bank.limiter.pause_left(link))
    assert info(await call)["attempts"] == 2


async def test_operators_control_a_worker_that_cannot_overrule_them(rig, bridge):
    worker = rig.worker("confined_tools.py", env=as_("shop", TOOLS="shop_led", SIZED=""))
    await bridge.offers("shop_led")
    async with http_client(base_url=f"{bridge.base}/admin") as http:
        for response in (
            await http.post("tools/shop_led/pause"),
            await http.put("tools/shop_led/limits", json={"rate": "50/s", "concurrency": 2}),
            await http.put("limits/shared", json={"burst": 2}),
            await http.delete("limits/shared"),
        ):
            assert response.json()["unconfirmed"] == []
        async with joined(rig, "shop") as shop:
            with pytest.raises(DeniedError):
                await shop.catalog.bucket.put("control.tool.shop_.led", b"")
            with pytest.raises(DeniedError):
                await shop.controls.read("tool.bank_.pay")
        refused = await bridge.call("shop_led", {"tag": "led"}, {"toolbus/deadline-seconds": 5})
        assert "paused by an operator" in text(refused)
        await http.post("tools/shop_led/resume")
        assert text(await bridge.call("shop_led", {"tag": "led"})) == "shop_led did led"
        (record,) = (await http.get("audit?tool=shop_led&outcome=success")).json()["records"]
        drained = await http.post(f"workers/{record['attempts'][0]['worker']}/drain")
        assert drained.json()["confirmed"] and await worker.ended() == 0

        async def is_forgotten():
            return (await http.delete("tools/shop_led")).is_success

        await wait_for(is_forgotten)
    assert "NATS denies" not in worker.log


async def test_a_call_falls_back_to_another_group(bridge):
    result = await bridge.call("shop_find", {"tag": "b", "script": {"shop_find": ["missing"]}})
    assert info(result)["served_by"] == "bank_pay" and not result.get("isError")


async def test_large_payloads_reach_each_link_of_a_chain(rig, bridge):
    rig.worker("confined_tools.py", env=as_("free", TOOLS="", SIZED="free_echo"))
    await bridge.offers("free_echo")
    for called, missing_at, served_by in [
        ("shop_echo", "", "shop_echo"),
        ("shop_echo", "shop_echo", "bank_echo"),
        ("free_echo", "free_echo shop_echo", "bank_echo"),
    ]:
        result = await bridge.call(called, {"text": LARGE, "missing_at": missing_at})
        assert any(each["text"] == f"{served_by} {LARGE}" for each in result["content"])
        assert info(result)["attempts"] == len(missing_at.split()) + 1


async def test_a_failure_is_kept_as_a_dead_letter(rig, bridge):
    expect_traceback(SCRIPTED_BUG)
    result = await bridge.call("shop_write", {"tag": "c", "script": {"shop_write": ["bug"]}})
    assert error_kind(result) == "failed"
    async with joined(rig, "bridge") as bus:
        assert (await bus.dead_letters.get(info(result)["id"])).call.tool == "shop_write"


async def test_a_worker_tells_an_operator_what_it_holds(rig, bridge):
    call = bridge.begin("shop_single", {"tag": "watched", "script": {"shop_single": ["sleep 60"]}})
    await rig.noted(tag="watched")
    found = (await bridge.get("/admin/calls?tool=shop_single")).json()
    assert ([each["state"] for each in found["live"]], found["warnings"]) == (["running"], [])
    tool = (await bridge.get("/admin/tools/shop_single")).json()
    assert (tool["health"], tool["workers"]) == ("healthy", 1)
    assert (await rig.run("calls", "cancel", found["live"][0]["id"], "--url", bridge.base))[0] == 0
    assert error_kind(await call) == "outcome_unknown"


async def test_resources_and_stateful_mounts_are_served(rig, bridge):
    server = rig.server("raw_server.py", "notes", stateful=True)
    mount = rig.worker(rig.write("mcp.json", {"mcpServers": {"notes": server}}), env=as_("bank"))
    shelf = rig.worker("shelf.py", env=as_("shop"))
    await bridge.offers("notes_notes", "touch")
    await bridge.call("notes_notes", {"add": "mine"})
    assert text(await bridge.call("notes_notes")) == "mine"
    await bridge.call("touch", {"uri": "shelf://readme"})
    read = await rpc(bridge.url, "resources/read", {"uri": "shelf://pages/first"})
    assert read["result"]["contents"][0]["text"] == "the first page"
    assert "NATS denies" not in mount.log + shelf.log


async def test_a_call_is_relayed_to_its_callers_instance_within_a_group(rig, bridge):
    file = rig.write("two.json", {"mcpServers": {"notes_two": rig.server("notebook_server.py")}})
    workers = [rig.worker(file, env=as_("bank")) for _ in range(2)]

    async def both_serve():
        return (await bridge.get("/admin/tools/notes_two_read")).json().get("workers") == 2

    await wait_for(both_serve)
    await bridge.offers("notes_two_write")
    await bridge.call("notes_two_write", {"text": "mine"})
    reads = [await bridge.call("notes_two_read", {"by": "relay"}) for _ in range(10)]
    assert {(text(each), info(each)["attempts"]) for each in reads} == {("mine", 1)}
    assert len(rig.journal(event="start", by="relay")) == 10

    async def are_acked():
        held = await rig.broker.queued("bus", user="free", password="secret-of-free")
        return "notes_two" not in str(held)

    await wait_for(are_acked)
    assert not any("NATS denies" in each.log for each in workers)


async def test_a_worker_withholds_what_it_lacks_a_right_for(rig, bridge):
    rig.write("more.toml", CONFIG + '[tools.shop_greedy]\nlimit = "private"')
    env = as_("shop", TOOLS="bank_pay shop_greedy shop_more", SIZED="")
    worker = rig.worker("confined_tools.py", "--config", "more.toml", env=env)
    await bridge.offers("shop_more")
    problems = "\n".join((await bridge.health())["problems"])
    for said in (worker.log, problems):
        assert "bank_pay is withheld: NATS denies" in said and "[workers.shop]" in said
        assert "shop_greedy is withheld" in said and "limit.private" in said
    assert "shop_greedy" not in await bridge.tools()
    await bridge.call("bank_pay", {"tag": "whose"})
    assert rig.journal(tag="whose")[0]["pid"] == rig.bank.pid
    await worker.stop()


@pytest.mark.parametrize("group", ["", "bank"])
async def test_a_worker_that_names_the_wrong_group_says_so(rig, bridge, group):
    worker = rig.worker("shapes.py", env=as_("shop", GROUP=group))
    assert await worker.ended() == 1
    assert "NATS denies us" in worker.log and "group in [nats]" in worker.log


BANK = Link("bank_pay", "0.0.0", Policy(), group="bank")


def call_to(link, call_id, bridge="nobody"):
    return Call(call_id, link.tool, (link,), Hop(0, 0), Payload(), time.time() + 60, bridge, "me")


def direct_get(bucket, key):
    return f"$JS.API.DIRECT.GET.KV_bus_{bucket}.$KV.bus_{bucket}.{key}"


async def test_a_worker_cannot_touch_what_is_not_its_own(rig, bridge):
    consumer = "bus_calls~bank.bank_pay~0_0_0~any"
    keys = {
        "catalog": ["tool.bank_.pay.0_0_0.python", "pin.shop_find", "beat.group/bank.worker-1"],
        "ledger": ["group/bank.bank_pay.1", "free_echo.1"],
        "payloads": ["tool.bank_.echo.1.a.0", "tool.*.*.*.*.*", "bridges.1.a.0"],
        "limits": ["tool.bank_.pay.0_0_0.any.breaker", "limit.private.turns", "caller.me.turns"],
        **{name: ["group/bank.1"] for name in ("dead", "unknown")},
        **{name: ["any"] for name in ("keys", "clients", "approvals", "consents")},
    }
    subjects = [
        f"$JS.API.CONSUMER.MSG.NEXT.{consumer}",
        f"$JS.API.CONSUMER.MSG.NEXT.bus_calls~{lane_of('', 'free_echo')}.free_echo~0_0_0~any",
        f"$JS.ACK.{consumer}.1.1.1.1.0",
        f"$JS.ACK.{consumer}.bus_calls~shop.1.1.1.0",
        "$JS.API.CONSUMER.DURABLE.CREATE.bus_calls~shop.mine",
        "$JS.API.STREAM.MSG.GET.bus_calls~bank",
        "$JS.API.STREAM.PURGE.bus_calls~shop",
        *("bus.group.bank.call.bank_pay.0_0_0.any", "bus.group.shop.call.shop_find.0_0_0.any"),
        *("bus.reply.bridge.bank_.pay", "bus.open.bank", "bus.audit"),
        *("bus.signal.tool.bank_.pay", "bus.signal.bridges", "$KV.bus_catalog.generation"),
        *(f"$KV.bus_{bucket}.{key}" for bucket in keys for key in keys[bucket]),
        *(direct_get(bucket, key) for bucket in keys for key in keys[bucket]),
    ]
    async with joined(rig, "shop") as shop:
        for subject in subjects:
            with pytest.raises(DeniedError):
                await shop.connection.request(subject)
        theirs = Definition("bank_pay", "9.0.0", {"name": "bank_pay"}, Policy(), group="shop")
        with pytest.raises(DeniedError):
            await persist(lambda: shop.catalog.register(theirs, replace=True))


async def test_a_worker_overhears_nothing_of_other_tools(rig, bridge, caplog):
    heard = []

    def hear(message):
        heard.append(message.subject)

    subjects = [">", "bus.>", "bus.reply.>", "bus.signal.tool.bank_.pay", "_INBOX.>", "$KV.>"]
    async with joined(rig, "shop") as shop:
        for subject in subjects:
            await shop.connection.subscribe(subject, hear)
        await wait_for(
            lambda: all(f"listen on {each.lower()}." in caplog.text for each in subjects)
        )
        await bridge.call("bank_pay", {"tag": "unheard"})
        await shop.connection.client.flush()
    assert heard == []


async def test_a_worker_cannot_answer_or_stop_a_call_of_another_tool(rig, bridge):
    """Not even one whose id it knows, and not through the subjects that it may use."""
    gate = rig.folder / "gate"
    call = bridge.begin("bank_pay", {"tag": "held", "script": {"bank_pay": [f"until {gate}"]}})
    await rig.noted(tag="held")
    async with joined(rig, "bridge") as bus, joined(rig, "shop") as shop:
        stored = await bus.queue.stream_of("bank").get(last_by_subj="bus.group.bank.call.>")
        theirs = codec.Codec(Call).decode(stored.data)
        own = replace(theirs, links=(Link("shop_find", "0.0.0", Policy(), group="shop"),))
        for speaker in (theirs, own):
            forged = speaker.answered(Payload(), [], False)
            shop.notices.send(speaker, forged, [theirs.bridge])
        # The broker keeps the first two from the other group. Without accounts it would not.
        for sender in (shop, bus):
            await sender.signals.send("limit.shared", Cancel(theirs.key))
            await sender.signals.send("limit.shared", SlowDown("tool.bank_.echo", 900))
        await rig.bank.logged("does not belong on", 2)
    gate.touch()
    assert text(await call) == "bank_pay did held"
    assert text(await bridge.call("bank_echo", {"text": "on"})) == "bank_echo on"


async def test_an_answer_of_the_broker_stays_within_the_rights_of_who_asked(rig, bridge):
    async with joined(rig, "bridge") as bus, joined(rig, "shop") as shop:
        own = direct_get("catalog", "tool.shop_.find.0_0_0.python")
        shop.connection.publish(own, b"", reply="$KV.bus_consents.planted")
        assert (await shop.connection.request(own)).data
        assert await bus.consents.get_latest("planted") is None


async def test_one_key_gives_no_power_over_its_bucket(rig, bridge):
    async with joined(rig, "shop") as shop:
        with pytest.raises(BrokerError, match="rollup"):
            key = "$KV.bus_ledger.group/shop.any"
            await shop.connection.store(key, b"{}", {"Nats-Rollup": "all"})


async def test_a_read_of_an_own_key_returns_no_other(rig, bridge):
    own = direct_get("catalog", "tool.shop_.find.0_0_0.python")
    theirs = "$KV.bus_catalog.tool.bank_.pay.0_0_0.python"
    async with joined(rig, "shop") as shop:
        for query in ({"last_by_subj": theirs}, {"next_by_subj": theirs}, {"multi_last": [theirs]}):
            answer = await shop.connection.request(own, json.dumps(query).encode())
            assert answer.headers.get("Subject") != theirs


async def test_a_heartbeat_keeps_no_tool_of_another_group_listed(rig, bridge):
    gone = Definition("notes_gone", "0.0.0", {"name": "notes_gone"}, Policy(), group="bank")
    async with joined(rig, "bank") as bank, joined(rig, "shop") as shop:
        await bank.catalog.register(gone, replace=True)
        await shop.catalog.beat(Heartbeat("worker-x", (gone.key,), ("heard",), group="shop"))

        async def is_heard():
            return "heard" in (await bridge.health())["problems"]

        await wait_for(is_heard)
        assert "notes_gone" not in await bridge.tools()


async def test_a_bridge_cannot_delete_from_the_audit_log(rig, bridge):
    async with joined(rig, "bridge") as bus:
        for method in ("DELETE", "PURGE", "MSG.DELETE"):
            with pytest.raises(DeniedError):
                await bus.connection.api(f"STREAM.{method}.bus_audit")


async def test_workers_wait_for_a_bridge_and_outlive_the_brokers_data(tmp_path, nats_server):
    with confined_rig(tmp_path, nats_server) as rig:
        worker = rig.worker("scripted.py", env=as_("shop", TOOLS="shop_write"))
        await worker.logged("Waiting for a bridge")
        bridge = await rig.bridge(env=as_("bridge")).offers("shop_write")
        rig.broker.kill()
        rig.broker.wipe()
        rig.broker.start()
        await worker.logged("Reconnected")
        await bridge.logged("Reconnected")
        assert text(await bridge.call("shop_write", {"tag": "again"})) == "shop_write did again"
