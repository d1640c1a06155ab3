"""An idle queue's pull lasts an hour here, so only a bridge's nudge can replace it."""

import asyncio
import json

import pytest

from tests.rig import text, wait_for
from toolbus.broker.signals import Nudge
from toolbus.broker.stream import NANOSECONDS
from toolbus.bus import Bus
from toolbus.concurrency.background import Background
from toolbus.config.config_file import Config
from toolbus.model.names import lane_of, tool_scope
from toolbus.stores.queues import pulling
from toolbus_workers import Toolset
from toolbus_workers.runtime.worker import Worker
from toolbus_workers.sources.python.function_source import Functions

tools = Toolset()


@tools.tool
async def ping() -> str:
    """Answers."""
    return "pong"


class Wire:
    """Notes for how long each pull asks, and can lose the long ones."""

    def __init__(self, publish):
        self._publish, self.seconds, self.loses = publish, [], False

    def publish(self, subject, data, reply=""):
        if ".MSG.NEXT." in subject:
            self.seconds.append(json.loads(data)["expires"] / NANOSECONDS)
            if self.loses and self.is_idle():
                return
        self._publish(subject, data, reply)

    def is_idle(self):
        return self.seconds and self.seconds[-1] > 60


@pytest.fixture
async def bus(rig, monkeypatch):
    monkeypatch.setattr(pulling, "_EXPIRES", 0.3)
    monkeypatch.setattr(pulling, "_IDLE_EXPIRES", 3600)
    monkeypatch.setattr(pulling, "_RENEWALS_A_SECOND", 1 / 3600)
    monkeypatch.setattr(pulling, "_IN_TRANSIT", 0)
    bus, background = Bus(rig.nats, rig.namespace, Config(), "worker"), Background()
    await bus.open(apply_settings=False)
    bus.wire = Wire(bus.connection.publish)
    bus.connection.publish = bus.wire.publish
    policies = Config().policies()
    background.spawn(Worker(bus, [Functions([tools], policies)], policies, 4).run(asyncio.Event()))
    yield bus
    await background.cancel()
    await bus.close()


async def test_a_call_finds_a_worker_whose_idle_pull_was_lost(rig, bus):
    bus.wire.loses = True
    bridge = await rig.bridge().offers("ping")
    await wait_for(bus.wire.is_idle)
    assert text(await bridge.call("ping")) == "pong"


async def test_a_needless_nudge_leaves_no_second_pull(bus):
    await wait_for(bus.wire.is_idle)
    before = len(bus.wire.seconds)
    await bus.signals.send(tool_scope("ping"), Nudge("ping.0_0_0.any"))
    await wait_for(lambda: len(bus.wire.seconds) > before and bus.wire.is_idle())

    async def open_pulls():
        stream = bus.queue.stream_of(lane_of("", "ping")).name
        state = await bus.connection.api(f"CONSUMER.INFO.{stream}.ping~0_0_0~any")
        return state["num_waiting"]

    assert await wait_for(open_pulls) == 1
