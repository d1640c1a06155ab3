"""A leaf node that loses its hub, while its clients stay connected."""

import asyncio

import pytest

from tests.rig import text
from tests.rig.setups.leaves import leaf_rig
from tests.rig.setups.limited import opened

HUB = {"domain": "hub"}
LOST, BACK = "has lost the JetStream domain 'hub'", "Reached the JetStream domain 'hub' again"


@pytest.mark.parametrize("how", ["cut", "stall"])
async def test_a_write_outlasts_a_lost_link(tmp_path, nats_server, how):
    async with leaf_rig(tmp_path, nats_server, own_jetstream=False) as rig:
        workers = [rig.worker("paying_tools.py") for _ in range(2)]
        bridge = await rig.bridge().offers("pay")
        await bridge.sees_workers(2)
        call = bridge.begin("pay", {"tag": "a", "gate": True})
        await rig.noted(event="charge")
        getattr(rig.link, how)()
        for process in (*workers, bridge):
            await process.logged(LOST)
        # Longer than a claim or a worker may be silent.
        await asyncio.sleep(13 if how == "cut" else 0)
        health = await bridge.health()
        assert (health["status"], health["broker"], health["workers"]) == ("degraded", "away", 2)
        assert not await bridge.is_ready() and "pay" in await bridge.tools()

        rig.link.cut()
        await rig.link.mend()
        for process in (*workers, bridge):
            await process.logged(BACK)
        assert text(await bridge.call("pay", {"tag": "b"})).startswith("paid b")
        rig.write("a", "")
        assert text(await call).startswith("paid a")
        assert len(rig.journal(event="charge", tag="a")) == 1


async def test_a_hub_that_comes_back_empty_unseen_is_not_trusted(tmp_path, nats_server):
    async with leaf_rig(tmp_path, nats_server) as rig, opened(rig, nats=HUB) as bus:
        before = await bus.ledger.generation()
        await bus.connection.background.cancel()  # As if this process were frozen meanwhile.
        rig.broker.kill()
        rig.broker.wipe()
        rig.broker.start()
        async with opened(rig, nats=HUB) as other:
            assert await bus.ledger.generation() == await other.ledger.generation() != before
