"""An outcome that finds the broker full reaches the ledger once there is room."""

import asyncio

from tests.rig import error_kind, text
from tests.rig.setups.limited import limited_rig
from tests.rig.setups.outages import NEIGHBOUR, TWO_ACCOUNTS, empty_broker, fill_broker

TAGS = ("first", "second", "third")


async def test_a_repeat_gets_an_outcome_that_had_to_wait_for_room(tmp_path, nats_server):
    async with limited_rig(tmp_path, nats_server, TWO_ACCOUNTS, "max_file_store: 16MB") as rig:
        worker = rig.worker("paying_tools.py")
        bridge = await rig.bridge().offers("pay")

        def pay(tag):
            arguments = {"tag": tag, "gate": True, "padding": 5000}
            return bridge.begin("pay", arguments, {"toolbus/idempotency-key": tag})

        calls = [pay(tag) for tag in TAGS]
        await rig.noted(len(TAGS), event="charge")
        await fill_broker(rig, **NEIGHBOUR)
        for tag in TAGS:
            rig.write(tag, "")
        results = await asyncio.gather(*calls)
        assert not any(map(error_kind, results))
        await worker.logged("the outcome of pay is not kept now")
        await empty_broker(rig, **NEIGHBOUR)
        repeats = await asyncio.gather(*map(pay, TAGS))
        assert [text(each) for each in repeats] == [text(each) for each in results]
        assert len(rig.journal(event="charge")) == len(TAGS)
