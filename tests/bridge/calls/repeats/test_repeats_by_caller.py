"""Whose call a repeat may join, what it is spared, and callers who cannot wait long."""

import asyncio

import pytest

from tests.rig import FIXTURES, Broker, Rig, error_kind, info, text, wait_for
from tests.rig.clients import bearer, http_client
from toolbus.model.fingerprints import fingerprint

CONFIG = """
[tools]
risky.risk = 3
read.idempotent = true
forgetful.repeat_window = 0
[roles]
payer = { tools = ["*"], max_risk = 3 }
hasty = { tools = ["*"], answer_within = "500ms" }
[callers]
root = { tokens = ["root"], roles = ["operator"] }
ann = { tokens = ["ann"], roles = ["payer"] }
bob = { tokens = ["bob"], roles = ["payer"] }
slow = { tokens = ["slow"], roles = ["payer"], rate = "1/h" }
host = { tokens = ["host"], roles = ["hasty"] }
"""


@pytest.fixture(scope="module")
async def bridge(module_rig):
    module_rig.config(CONFIG)
    module_rig.worker("paying_tools.py")
    return await module_rig.bridge(token="root").offers("pay")


async def abandon(rig, bridge, caller, tool, tag):
    """Returns the call's arguments and its id."""
    call = bridge.begin(tool, arguments := {"tag": tag, "gate": True}, headers=bearer(caller))
    (charge,) = await rig.noted(tag=tag)
    call.cancel()
    await rig.noted(event="caller left", tag=tag)
    return arguments, charge["call"]


async def test_another_caller_never_gets_the_outcome(bridge, module_rig):
    arguments, call_id = await abandon(module_rig, bridge, "ann", "pay", "hers")
    module_rig.write("hers", "")
    assert info(await bridge.call("pay", arguments, headers=bearer("bob")))["id"] != call_id
    assert info(await bridge.call("pay", arguments, headers=bearer("ann")))["id"] == call_id


async def test_joining_checks_roles_again(bridge, module_rig):
    demoted = module_rig.write("demoted.toml", CONFIG.replace('roles = ["payer"]', "roles = []"))
    strict = await module_rig.bridge("--config", demoted, token="root").offers("pay")
    arguments, call_id = await abandon(module_rig, bridge, "ann", "pay", "demoted")
    module_rig.write("demoted", "")
    assert error_kind(await strict.call("pay", arguments, headers=bearer("ann"))) == "permission"
    assert info(await bridge.call("pay", arguments, headers=bearer("ann")))["id"] == call_id


async def test_joining_spends_no_approval(bridge, module_rig):
    arguments = {"tag": "approved", "gate": True}

    async def call():
        return await bridge.call("risky", arguments, headers=bearer("ann"))

    approval = text(await call()).partition("approve ")[2].partition("`")[0]
    async with http_client(headers=bridge.headers) as http:
        assert (await http.post(f"{bridge.base}/admin/approvals/{approval}/approve")).is_success
    _, call_id = await abandon(module_rig, bridge, "ann", "risky", "approved")
    module_rig.write("approved", "")
    assert text(await call()) == f"paid approved in {call_id}"
    assert "needs a person's approval" in text(await call())


async def test_joining_waits_for_no_turn_of_the_callers_rate(bridge, module_rig):
    arguments, call_id = await abandon(module_rig, bridge, "slow", "pay", "paced")
    module_rig.write("paced", "")
    assert info(await bridge.call("pay", arguments, headers=bearer("slow")))["id"] == call_id
    assert error_kind(await bridge.call("pay", arguments, headers=bearer("slow"))) == "rate_limit"


async def test_a_caller_stops_its_own_call_and_no_other(bridge, module_rig):
    _, call_id = await abandon(module_rig, bridge, "ann", "pay", "regretted")

    def as_(caller, *args):
        return module_rig.run("calls", *args, "--url", bridge.base, "--token", caller)

    assert call_id in (await as_("ann"))[1] and call_id not in (await as_("bob"))[1]
    status, _, err = await as_("bob", "cancel", call_id)
    assert status == 1 and "no such call" in err
    async with http_client(headers=bearer("bob")) as http:
        assert (await http.post(f"{bridge.base}/own/calls/{call_id}/cancel")).status_code == 404
    assert not module_rig.journal(event="stopped", tag="regretted")
    status, out, _ = await as_("ann", "cancel", call_id[-8:])
    assert status == 0 and "may have taken effect" in out
    assert module_rig.journal(event="stopped", tag="regretted")


async def test_a_repeat_is_counted_and_audited_as_one_call(bridge, module_rig):
    other = await module_rig.bridge(token="root").offers("pay")
    arguments, call_id = await abandon(module_rig, bridge, "bob", "brief", "counted")
    repeat = other.begin("brief", arguments, headers=bearer("bob"))
    await module_rig.noted(event="caller back", tag="counted")
    module_rig.write("counted", "")
    await repeat
    await other.stop()

    async def counted():
        lines = (await bridge.get("/metrics")).text.splitlines()
        return [e for e in lines if e.startswith("toolbus_calls_total") and 'tool="brief"' in e]

    async def successes():
        return sum(float(e.rpartition(" ")[2]) for e in await counted() if "success" in e)

    assert await wait_for(successes) == 1
    finished = (await bridge.get("/admin/calls?tool=brief")).json()["finished"]
    assert [(each["id"], each["state"]) for each in finished] == [(call_id, "succeeded")]


@pytest.mark.parametrize(
    ("tool", "meta"), [("pay", {}), ("read", {}), ("pay", {"toolbus/idempotency-key": "k"})]
)
async def test_answer_within_lets_a_host_follow_a_longer_call(bridge, module_rig, tool, meta):
    tag = f"long-{tool}-{len(meta)}"

    async def call():
        return await bridge.call(tool, {"tag": tag, "gate": True}, meta, bearer("host"))

    told = [await call() for _ in range(3)]
    assert {error_kind(each) for each in told} == {"still_running"}
    assert told[0]["isError"] and "send the same call again" in text(told[0])
    assert "no harm" not in text(told[0])
    module_rig.write(tag, "")
    while error_kind(result := await call()) == "still_running":
        pass
    assert {info(each)["id"] for each in told} == {info(result)["id"]}
    assert [each["event"] for each in module_rig.journal(tag=tag)] == ["charge", "receipt"]


async def test_without_a_window_no_repeat_is_invited(bridge):
    result = await bridge.call("forgetful", {"tag": "t", "seconds": 1}, headers=bearer("host"))
    assert text(result).startswith("paid")


async def test_a_replay_waits_longer_than_its_first_caller_would(rig):
    rig.config(f'{CONFIG}[tools.pay]\nmax_wait = "2s"')
    worker = rig.worker("paying_tools.py")
    bridge = await rig.bridge(token="root").offers("pay")
    await worker.stop()
    await bridge.sees_workers(0)
    call = ("pay", {"tag": "t", "seconds": 1}, None, bearer("host"))
    while error_kind(failed := await bridge.call(*call)) == "still_running":
        pass
    worker.start()
    await bridge.sees_workers(1)
    async with http_client(headers=bridge.headers) as http:
        replayed = await http.post(f"{bridge.base}/admin/dead/{info(failed)['id']}/replay")
    assert text(replayed.json()).startswith("paid")


async def test_with_encryption_a_records_name_gives_no_arguments_away(rig):
    rig.config(f'[encryption]\nkeys = ["{"ab" * 32}"]')
    rig.worker("paying_tools.py")
    bridges = [await rig.bridge().offers("pay") for _ in range(2)]
    arguments, call_id = await abandon(rig, bridges[0], None, "pay", "4711")
    rig.write("4711", "")
    assert info(await bridges[1].call("pay", arguments))["id"] == call_id
    async with rig.broker.jetstream() as js:
        names = await (await js.key_value(f"{rig.namespace}_keys")).keys()
    (name,) = [each for each in names if each.startswith("repeat.")]
    assert fingerprint(["anonymous", arguments]) not in name


async def test_on_a_full_disk_a_repeat_is_not_told_that_it_did_not_run(tmp_path):
    broker = Broker(tmp_path / "broker", jetstream="max_file_store: 3MB")
    with Rig(tmp_path, broker) as rig:
        rig.adopt(broker)
        rig.worker("paying_tools.py")
        bridges = [await rig.bridge().offers("pay") for _ in range(2)]
        arguments, _ = await abandon(rig, bridges[0], None, "pay", "full")
        async with broker.jetstream() as js:
            await js.add_stream(name="filler", subjects=["filler"])
            for size in (100_000, 1000, 10):
                with pytest.raises(Exception, match="resource"):
                    for _ in range(200):
                        await js.publish("filler", bytes(size))
        for bridge in bridges:
            assert error_kind(await bridge.call("pay", arguments)) == "outcome_unknown"


async def test_a_hanging_read_gives_way_to_its_fallback_without_a_retry(rig):
    rig.config('[tools.read]\nidempotent = true\nfallback = ["spare"]\nfallback_after = "300ms"')
    rig.worker(FIXTURES / "scripted.py", env={"TOOLS": "read spare"})
    bridge = await rig.bridge().offers("read", "spare")
    hangs, blinks = await asyncio.gather(
        bridge.call("read", {"tag": "hangs", "script": {"read": ["sleep 99"]}}),
        bridge.call("read", {"tag": "blinks", "script": {"read": ["transient", "ok"]}}),
    )
    assert (text(hangs), info(hangs)["attempts"]) == ("spare did hangs", 2)
    assert text(blinks) == "read did blinks"
