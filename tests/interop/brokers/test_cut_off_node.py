"""A cluster node that has lost its peers still answers its clients' pings."""

import asyncio

import pytest

from tests.rig import error_kind, text, wait_for
from tests.rig.proxy import Wire
from tests.rig.setups.confinement import CONFIG, PASSWORDS, as_, written_users
from tests.rig.setups.partitions import cluster_rig

MOVING = "cannot store"


async def served(bridge, tool):
    async def succeeds():
        return not (await bridge.call(tool, {"tag": "after"}))["isError"]

    await wait_for(succeeds, 30)


@pytest.mark.parametrize("fault", ["cut", "stall"])
async def test_a_bridge_and_a_confined_worker_move_to_a_node_that_they_discovered(tmp_path, fault):
    async with cluster_rig(tmp_path, written_users(tmp_path), PASSWORDS) as rig:
        rig.namespace = "bus"
        rig.config(f"{CONFIG}\n[bus]\nreplicas = 3")
        worker = rig.worker("scripted.py", env=as_("bank", TOOLS="bank_pay"))
        bridge = rig.bridge(env=as_("bridge"))
        await wait_for(bridge.is_ready, 60)
        await bridge.offers("bank_pay")
        held = bridge.begin("bank_pay", {"tag": "held", "script": {"bank_pay": ["until go"]}})
        await rig.noted(event="start")

        for wire in rig.cluster.wires_of(0):
            getattr(wire, fault)()
        sent_meanwhile = bridge.begin("bank_pay", {"tag": "meanwhile"})
        rig.write("go", "")

        await served(bridge, "bank_pay")
        assert text(await held) == "bank_pay did held"
        assert error_kind(await sent_meanwhile) is None
        assert len(rig.journal(tag="held")) == len(rig.journal(tag="meanwhile")) == 2
        await wait_for(bridge.is_ready)
        assert [each.log.count(MOVING) for each in (bridge, worker)] == [1, 1]


async def test_a_process_that_starts_on_a_cut_off_node_moves_and_does_not_come_back(tmp_path):
    async with cluster_rig(tmp_path) as rig:
        bad, good, other = rig.cluster.nodes
        rig.nats = good.url
        bridge = rig.bridge()
        await wait_for(bridge.is_ready, 60)
        for wire in rig.cluster.wires_of(0):
            wire.cut()
        # The worker can choose only the bad node, since the way to the other is not there yet.
        detour = Wire(other.port)
        rig.nats = f"{bad.url},{detour.url}"
        worker = rig.worker("scripted.py", env={"TOOLS": "write"})
        await asyncio.sleep(3)
        async with detour:
            await worker.logged(MOVING)
            await bridge.offers("write")
            await served(bridge, "write")
        await worker.logged("Reconnected", 2)
        await served(bridge, "write")
        assert worker.log.count(MOVING) == 1 and MOVING not in bridge.log


async def test_nobody_moves_for_an_election_or_while_no_node_has_a_quorum(tmp_path):
    async with cluster_rig(tmp_path) as rig:
        bridge = rig.bridge()
        await wait_for(bridge.is_ready, 60)
        worker = rig.worker("scripted.py", env={"TOOLS": "write"})
        await bridge.offers("write")

        for wire in rig.cluster.wires.values():
            wire.stall()
        await asyncio.sleep(12)  # Long enough for several looks at the other nodes.
        assert not await bridge.is_ready() and (await bridge.health())["status"] == "degraded"
        for wire in rig.cluster.wires.values():
            await wire.mend()
        await served(bridge, "write")

        rig.cluster.nodes[1].kill()
        await served(bridge, "write")
        assert "Lost NATS" not in bridge.log + worker.log
