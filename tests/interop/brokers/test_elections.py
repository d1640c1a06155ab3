"""Each stream of a cluster elects its own leader, and one that was cut off goes on answering."""

import asyncio
import contextlib
import time

import pytest

from tests.rig import wait_for
from tests.rig.calls import new_call
from tests.rig.setups.limited import opened
from tests.rig.setups.partitions import cluster_rig
from toolbus.broker.connection import persist
from toolbus.model.errors import BrokerError, Kind
from toolbus.stores.lease import Lease
from toolbus.stores.ledger import OWNER_GRACE

REPLICATED = {"replicas": 3}
LEADS_ALL = "Self is new JetStream cluster metadata leader"


async def lead_from(node, bus, stream):
    async def leads():
        with contextlib.suppress(BrokerError):
            if (await stream.info())["cluster"].get("leader") == node:
                return True
            placement = {"placement": {"preferred": node}}
            await bus.connection.api(f"STREAM.LEADER.STEPDOWN.{stream.name}", placement)
        await asyncio.sleep(0.5)
        return False

    await wait_for(leads, 30)


async def test_a_leader_that_was_cut_off_cannot_deny_a_task_that_its_successor_has(tmp_path):
    async with cluster_rig(tmp_path) as rig, contextlib.AsyncExitStack() as stack:
        buses = []
        for node in rig.cluster.nodes:
            rig.nats = node.url
            buses.append(await stack.enter_async_context(opened(rig, bus=REPLICATED)))
        # Any other node stops answering once it misses the leader of the whole cluster.
        cut_off = [LEADS_ALL in node.log for node in rig.cluster.nodes].index(True)
        stuck, free = buses[cut_off], buses[cut_off - 1]
        await lead_from(f"s{cut_off}", stuck, stuck.keys.bucket.stream)
        await stuck.background.cancel()  # It would soon move to another node.
        for wire in rig.cluster.wires_of(cut_off):
            wire.stall()
        call = new_call()
        await persist(lambda: free.keys.keep_task(call), time.time() + 30)

        with pytest.raises(BrokerError):
            await stuck.keys.find_task(call.id)

        for wire in rig.cluster.wires_of(cut_off):
            await wire.mend()
        await wait_for(lambda: persist(lambda: stuck.keys.find_task(call.id)), 30)


async def test_no_write_is_given_up_while_its_worker_could_not_leave_a_cut_off_node(tmp_path):
    async with cluster_rig(tmp_path) as rig, opened(rig, bus=REPLICATED) as bus:
        call = new_call()
        owner, other = (Lease(bus.ledger, call, name, idempotent=False) for name in "ab")
        assert await owner.hold() is None
        # To those who write to it, a stream without a leader looks like one that is missing.
        await bus.catalog.bucket.stream.delete()
        waiting = asyncio.ensure_future(other.hold())
        await asyncio.sleep(OWNER_GRACE + 2)
        assert not waiting.done()

        await persist(bus.provision, time.time() + 30)
        assert (await waiting).failure.kind is Kind.OUTCOME_UNKNOWN
