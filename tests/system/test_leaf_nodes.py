"""Bridges and workers on a leaf node, which use the JetStream of its hub."""

import pytest

from tests.rig import text, wait_for
from tests.rig.setups import confinement
from tests.rig.setups.doctor import doctor
from tests.rig.setups.leaves import CONFIG, leaf_rig
from tests.rig.setups.limited import opened
from toolbus.broker import second_bus
from toolbus.bus import Bus
from toolbus.config.config_file import Config
from toolbus.model.errors import SetupError

HUB = {"domain": "hub"}
KEY = {"toolbus/idempotency-key": "order-1"}


async def test_calls_doctor_backup_and_restore_go_to_the_hub(tmp_path, nats_server):
    async with leaf_rig(tmp_path, nats_server) as rig:
        worker, bridge = rig.worker("paying_tools.py"), await rig.bridge().offers("pay")
        large = await bridge.call("pay", {"tag": "a", "padding": 1_500_000}, KEY)
        assert len(text(large)) > 1_500_000
        found = await doctor(rig)
        assert found.status == 0 and found.says("broker", "ok", "domain 'hub'"), found
        assert (await rig.run("backup", "saved", *rig.options))[0] == 0

        for process in (worker, bridge, rig.broker):
            process.kill()
        rig.broker.wipe()
        rig.broker.start()
        status, _, said = await rig.run("restore", "saved", *rig.options)
        assert status == 0, said
        rig.worker("paying_tools.py")
        bridge = await rig.bridge().offers("pay")
        repeat = await bridge.call("pay", {"tag": "a", "padding": 1_500_000}, KEY)
        assert text(repeat) == text(large) and len(rig.journal(event="charge")) == 1
        async with rig.leaf.jetstream() as js:
            assert (await js.account_info()).streams == 0


async def refusal(url, namespace, **nats):
    bus = Bus(url, namespace, Config(sections={"nats": nats}), "worker")
    with pytest.raises(SetupError) as raised:
        await bus.open(apply_settings=False, patience=1)
    await bus.close()
    return str(raised.value)


async def test_a_missing_or_wrong_domain_is_named(tmp_path, nats_server):
    async with leaf_rig(tmp_path, nats_server) as rig:
        assert "in the domain 'hob'" in await refusal(rig.nats, "bus", domain="hob")
        assert 'or to "edge"' in await refusal(rig.nats, rig.namespace)
        async with opened(rig, nats=HUB) as bus:
            for nats in ({}, {"domain": "edge"}):
                said = await refusal(rig.nats, rig.namespace, **nats)
                assert "another JetStream domain that has the bus" in said
            assert await second_bus.find(bus.connection, bus.subjects) is None

            rig.link.cut()
            await wait_for(lambda: not bus.connection.is_up)
            assert "is a leaf node" in await refusal(rig.nats, rig.namespace)
            async with opened(rig, "bridge", nats={"domain": "edge"}) as second:
                await rig.link.mend()
                await wait_for(lambda: bus.connection.is_up)
                await second._review_broker()
                assert "Two linked JetStream domains" in "".join(second.connection.problems.current)
            assert (await doctor(rig)).says("broker", "problem", "Two linked JetStream domains")


@pytest.mark.parametrize("is_named", [True, False])
async def test_a_leaf_without_jetstream_asks_for_the_domain(tmp_path, nats_server, is_named):
    async with leaf_rig(tmp_path, nats_server, own_jetstream=False, is_named=is_named) as rig:
        assert "name its hub's JetStream domain" in await refusal(rig.nats, rig.namespace)


async def test_confined_workers_on_a_leaf_and_on_the_hub(tmp_path, nats_server):
    as_ = confinement.as_
    toml = confinement.CONFIG.replace("[nats]\n", CONFIG)
    users = confinement.written_users(tmp_path, toml)
    async with leaf_rig(tmp_path, nats_server, False, users, is_named=False) as rig:
        rig.namespace = "bus"
        rig.config(toml)
        bridge = rig.bridge(env=as_("bridge"))
        shop = as_("shop", TOOLS="shop_write", SIZED="shop_echo bank_echo")
        on_leaf = rig.worker("confined_tools.py", env=shop)
        rig.nats = rig.broker.url
        rig.worker("confined_tools.py", env=as_("bank", TOOLS="bank_pay", SIZED="bank_echo"))
        await bridge.offers("shop_echo", "bank_echo")
        for tool in ("shop_echo", "bank_echo"):
            result = await bridge.call(tool, {"text": confinement.LARGE})
            assert text(result) == f"{tool} {confinement.LARGE}"
        await on_leaf.logged("bank_echo is withheld")
