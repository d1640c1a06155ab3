"""Before 2.9.15, nats-server lets a consumer be made on a stream that is not ready for one."""

import pytest

from tests.rig import Broker, Rig
from toolbus.bus import Bus
from toolbus.config.config_file import Config
from toolbus.model.envelopes import Link
from toolbus.model.errors import BrokerError
from toolbus.model.policy import Policy


async def test_a_queue_is_opened_only_once_its_stream_answers(tmp_path):
    broker = Broker(tmp_path / "broker", "nats-server-oldest")
    with Rig(tmp_path, broker) as rig:
        rig.adopt(broker)
        bus = Bus(rig.nats, rig.namespace, Config(), "worker")
        await bus.open(apply_settings=True)
        link = Link("read", "1.0.0", Policy())
        stream = bus.queue.stream_of(link.lane)
        await stream.ensure(update=False)
        config, update = (await stream.info())["config"], f"STREAM.UPDATE.{stream.name}"

        # The real gap is too short to meet at will. This stream, too, exists but gives no answer.
        await bus.connection.api(update, config | {"no_ack": True})
        with pytest.raises(BrokerError):
            await bus.queue.open(link)
        too_early = await stream.state()

        await bus.connection.api(update, config)
        await bus.queue.open(link)
        ready = await stream.state()
        await bus.close()
    assert too_early["consumer_count"] == 0
    assert (ready["consumer_count"], ready["last_seq"]) == (1, 0)
