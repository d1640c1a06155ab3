"""Streams on an account that limits bytes, streams or connections, or has tiers."""

import asyncio
import contextlib
import json
import random
import time

import nkeys
import pytest

from tests.bus.broker.test_login import jwt, new_key
from tests.rig import wait_for
from tests.rig.calls import new_call
from tests.rig.setups.doctor import doctor
from tests.rig.setups.limited import account, limited_rig, opened
from toolbus.broker.limits import LimitError
from toolbus.bus import Bus
from toolbus.config.config_file import Config
from toolbus.maintenance import backups
from toolbus.maintenance.backup_folder import BackupFolder
from toolbus.model.envelopes import Link
from toolbus.model.errors import Kind, SetupError
from toolbus.model.outcomes import Failure
from toolbus.model.policy import Policy
from toolbus.stores.ledger import Claim

LINK = Link("pay", "1.0.0", Policy())
LONG = "x" * 50_000


def sized(quota):
    return account(f"max_file: {quota}, max_bytes_required: true")


async def max_bytes(stream):
    return (await stream.info())["config"]["max_bytes"]


async def test_a_full_stream_refuses_and_never_evicts(tmp_path, nats_server):
    lengths = random.Random(1)
    async with limited_rig(tmp_path, nats_server, sized("2MB")) as rig, opened(rig) as bus:
        await bus.queue.open(LINK)
        calls, prefix = bus.subjects.calls(LINK.queue, LINK.lane), f"$KV.{rig.namespace}_"
        dead = next(each for each in bus.streams if each.name.endswith("_dead"))
        for stream, subject_of in [
            (bus.queue.stream_of(LINK.lane), lambda _: calls),
            (bus.audit.stream, lambda _: bus.subjects.audit()),
            (bus.clients.stream, lambda number: f"{prefix}clients.{number}"),
            (dead, lambda number: f"{prefix}dead.{number}"),
        ]:
            # Ever smaller messages come ever closer to the brim.
            stored = 0
            for length in [*(lengths.randrange(8000) for _ in range(100)), *range(900, 0, -15)]:
                with contextlib.suppress(LimitError):
                    await stream.append(subject_of(stored), b"x" * length)
                    stored += 1
            state = await stream.state()
            assert (state["first_seq"], state["messages"]) == (1, stored)
            assert state["bytes"] > await max_bytes(stream) - 1024
            said = f"{stream.name} has filled its max_bytes"
            assert any(
                said in each and "2.0 MiB" in each for each in bus.connection.problems.current
            )


async def test_streams_share_what_others_leave_and_grow_with_the_quota(tmp_path, nats_server):
    async with limited_rig(tmp_path, nats_server, sized("100MB")) as rig:
        async with rig.broker.jetstream() as js:
            await js.add_stream(name="theirs", max_bytes=50 << 20)
        async with opened(rig, "bridge") as bus:
            await bus.queue.open(LINK)
            assert await max_bytes(bus.audit.stream) == 1 << 20
            await rig.broker.reload(sized("150MB"))
            await bus._review_broker()
            assert await max_bytes(bus.audit.stream) == 2 << 20
            assert await max_bytes(bus.queue.stream_of(LINK.lane)) == 4 << 20
        async with opened(rig, "bridge", audit={"max_size": "5MiB"}) as bus:
            await rig.broker.reload(account())
            await bus._review_broker()
            audit = (await bus.audit.stream.info())["config"]
            assert (audit["max_bytes"], audit["discard"]) == (5 << 20, "old")
            assert await max_bytes(bus.clients.stream) == -1


async def fill_the_ledger(bus, most):
    """Record outcomes until a bridge can make no more room, or they take `most` bytes."""
    stored = 0
    while stored < most:
        await bus._review_broker()
        before = stored
        with contextlib.suppress(LimitError):
            while stored < most:
                ending = (call := new_call()).failed(Failure("pay", Kind.FAILED, LONG), [], 0)
                await bus.ledger.write(call, ending, 0)
                stored += len(LONG)
        if stored == before:
            break
    return stored


async def test_a_busy_stream_grows_into_what_the_others_do_not_use(tmp_path, nats_server):
    async with (
        limited_rig(tmp_path, nats_server, sized("10MB")) as rig,
        opened(rig, "bridge") as bus,
    ):
        await bus.queue.open(LINK)
        assert await fill_the_ledger(bus, 10 << 20) > 4 << 20
        await bus.queue.open(Link("pay", "1.0.0", Policy(), group="bank"))


async def test_without_max_file_a_stream_outgrows_the_assumed_quota(
    tmp_path, nats_server, monkeypatch
):
    monkeypatch.setattr("toolbus.broker.quota.ASSUMED", 2 << 20)
    config = account("max_bytes_required: true")
    async with limited_rig(tmp_path, nats_server, config) as rig, opened(rig, "bridge") as bus:
        assert await fill_the_ledger(bus, 4 << 20) >= 4 << 20


async def test_a_running_bus_is_sized_once_sizes_are_required(tmp_path, nats_server):
    """NATS would not load a stream without a size when it next starts."""
    async with limited_rig(tmp_path, nats_server, account()) as rig, opened(rig, "bridge") as bus:
        for number in range(3):
            await bus.consents.put(f"key{number}", b"x" * 500_000)
        await rig.broker.reload(sized("100MB"))
        await bus._review_broker()
        await rig.broker.stop()
        rig.broker.start()
        await wait_for(lambda: bus.connection.epoch and bus.connection.is_up)
        assert len(await bus.consents.keys()) == 3


@pytest.mark.parametrize("source", [account(), sized("900MB")], ids=["unsized", "larger"])
async def test_a_backup_is_restored_into_an_account_that_wants_sizes(tmp_path, nats_server, source):
    folder = BackupFolder(tmp_path / "backup")
    async with contextlib.AsyncExitStack() as stack:
        rig = await stack.enter_async_context(limited_rig(tmp_path / "source", nats_server, source))
        async with opened(rig) as bus:
            await bus.consents.put("ada", b"yes")
        target = await stack.enter_async_context(
            limited_rig(tmp_path / "target", nats_server, sized("100MB"))
        )
        target.namespace = rig.namespace
        for url, work in ((rig.nats, backups.back_up), (target.nats, backups.restore)):
            stack.push_async_callback((bus := Bus(url, rig.namespace, Config(), "backup")).close)
            await work(bus, folder)
        async with opened(target, "bridge") as bus:
            assert (await bus.consents.get("ada")).data == b"yes"
            assert await max_bytes(bus.audit.stream) == 2 << 20


async def test_a_full_account_keeps_a_claim_that_it_cannot_replace(tmp_path, nats_server):
    config = account("max_file: 64KB")
    async with limited_rig(tmp_path, nats_server, config) as rig, opened(rig) as bus:
        call = new_call()
        claim = Claim("worker-1", "token", time.time(), idempotent=False)
        revision = await bus.ledger.write(call, claim, 0)
        ending = call.failed(Failure("pay", Kind.FAILED, "x" * 70_000), [], time.time())
        with pytest.raises(LimitError, match=r"max_file = 0\.1 MiB, which is used up"):
            await bus.ledger.write(call, ending, revision)
        assert isinstance((await bus.ledger.read_latest(call)).record, Claim)


async def test_the_doctor_says_if_it_may_not_read_the_limits(tmp_path, nats_server):
    user = '{user: app, password: app, permissions: {publish: {deny: ["$JS.API.INFO"]}}}'
    config = f"authorization {{ users: [{user}] }}\nno_auth_user: app"
    async with limited_rig(tmp_path, nats_server, config) as rig, opened(rig):
        found = await doctor(rig)
        assert found.says("broker", "problem", "publish on $js.api.info"), found


async def test_too_few_streams_are_named_before_any_is_made(tmp_path, nats_server):
    async with limited_rig(tmp_path, nats_server, account("max_streams: 10")) as rig:
        with pytest.raises(SetupError, match=r"max_streams = 10.* raise it to 15"):
            async with opened(rig):
                pass
        async with rig.broker.jetstream() as js:
            assert (await js.account_info()).streams == 0


@pytest.mark.parametrize(
    "config", [account(connections="max_connections: 1"), "max_connections: 1"]
)
async def test_too_many_connections_are_named(tmp_path, nats_server, config):
    async with limited_rig(tmp_path, nats_server, config) as rig, opened(rig):
        second = Bus(rig.nats, rig.namespace, Config(), "worker")
        with pytest.raises(SetupError, match="max_connections"):
            await second.connect(patience=1)
        await second.close()


async def test_a_refused_subscription_is_named_and_made_once_there_is_room(
    tmp_path, nats_server, monkeypatch
):
    monkeypatch.setattr("toolbus.broker.transport.subscriptions._LOOK_FOR_ROOM_EVERY", 0.5)
    tight, heard = account(connections="max_subscriptions: 3"), asyncio.Queue()
    async with limited_rig(tmp_path, nats_server, tight) as rig, opened(rig) as bus:
        connection = bus.connection
        for subject in "abc":
            await connection.subscribe(subject, heard.put_nowait)
        await wait_for(lambda: "max_subscriptions" in connection.problems.current.values())
        assert await bus.audit.stream.info()
        await rig.broker.reload(account(connections="max_subscriptions: 30"))

        async def hears():
            connection.publish("c", b"")
            return not heard.empty()

        await wait_for(hears)


@pytest.mark.parametrize("tier", ["R1", "R3"])
async def test_tiered_limits(tmp_path, nats_server, tier):
    operator, user = new_key(nkeys.PREFIX_BYTE_OPERATOR), new_key(nkeys.PREFIX_BYTE_USER)
    system, ours = (new_key(nkeys.PREFIX_BYTE_ACCOUNT) for _ in range(2))
    unlimited = dict.fromkeys(("subs", "data", "payload"), -1)
    stores = {"disk_storage": 100 << 20, "streams": 16, "consumer": 9, "max_bytes_required": True}
    tiered = unlimited | {"conn": -1, "tiered_limits": {tier: stores}}
    accounts = {
        key.public_key.decode(): jwt(operator, key, type="account", limits=limits)
        for key, limits in [(system, {}), (ours, tiered)]
    }
    config = f"""
        operator: "{jwt(operator, operator, type="operator")}"
        system_account: {system.public_key.decode()}
        resolver: MEMORY
        resolver_preload: {json.dumps(accounts)}
    """
    parts = {"NATS USER JWT": jwt(ours, user, type="user", **unlimited)}
    parts["USER NKEY SEED"] = user.seed.decode()
    creds = tmp_path / "ada.creds"
    creds.write_text("".join(f"-----BEGIN {name}-----\n{each}\n" for name, each in parts.items()))
    async with limited_rig(tmp_path, nats_server, config) as rig:
        opening = opened(rig, nats={"credentials": str(creds)})
        if tier == "R3":
            with pytest.raises(SetupError, match="no storage in tier R1"):
                await opening.__aenter__()
            return
        async with opening as bus:
            for number in range(9):
                await bus.queue.open(Link(f"t{number}", "1.0.0", Policy()))
            assert len(await bus.queue.streams()) == 2
            assert await max_bytes(bus.audit.stream) == 2 << 20
