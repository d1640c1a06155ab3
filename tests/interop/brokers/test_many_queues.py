"""From 2.15, nats-server gives a stream at most 1,000 consumers unless it asks for more."""

import asyncio

from tests.rig import Broker, Rig
from toolbus.bus import Bus
from toolbus.config.config_file import Config
from toolbus.model.envelopes import Link
from toolbus.model.policy import Policy


async def test_a_current_broker_takes_over_a_thousand_queues(tmp_path):
    broker = Broker(tmp_path / "broker", "nats-server-current")
    with Rig(tmp_path, broker) as rig:
        rig.adopt(broker)
        bus = Bus(rig.nats, rig.namespace, Config(), "worker")
        await bus.open(apply_settings=True)
        for batch in range(101):
            links = (Link(f"t{batch}_{n}", "1.0.0", Policy(), group="one") for n in range(10))
            await asyncio.gather(*map(bus.queue.open, links))
        described = await bus.connection.api(f"STREAM.INFO.{bus.queue.stream_of('one').name}")
        await bus.close()
    assert described["state"]["consumer_count"] == 1010
