"""An outcome stays owed however the steps of two repeats, on two bridges, fall together."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from tests.rig.calls import new_call
from toolbus.broker.signals import BRIDGES
from toolbus.bus import Bus
from toolbus.concurrency.background import Background
from toolbus.config.config_file import Config
from toolbus.model.envelopes import TOOLS_CALL
from toolbus.model.errors import BrokerError
from toolbus_bridge.calls.delivered import DeliveredResults
from toolbus_bridge.calls.repeats.recognition import Recognition
from toolbus_bridge.calls.repeats.waiters import Waiters
from toolbus_bridge.model.caller import Caller
from toolbus_bridge.model.client import Client
from toolbus_bridge.model.request import Request
from toolbus_bridge.model.waiter import WaiterState


class Bridge:
    """The parts of a bridge that recognise a repeat, so that a test can come between two steps."""

    def __init__(self, bus):
        self.bus, self.superseded, self.has_left = bus, asyncio.Event(), False
        delivered = DeliveredResults(bus.ledger, bus.keys, bus.payloads)
        self.waiters = Waiters(
            bus.process, bus.repeats, delivered, bus.signals, lambda _: self.superseded.set()
        )
        followers = SimpleNamespace(recorded=bus.ledger.outcome, welcome_back=self._welcome_back)
        self._recognition = Recognition(
            bus.repeats, bus.payloads, bus.alarms, followers, self.waiters
        )

    async def _welcome_back(self, call):
        pass

    async def ask(self, method, then=WaiterState.GONE):
        """The id of the call that a request gets. By default its client then gives up."""
        self.has_left = False
        client = Client(Caller("anonymous"), is_disconnected=lambda: self.has_left)
        request = Request(1, TOOLS_CALL, {"name": "write"}, client)
        call = await getattr(self._recognition, method)(request, new_call(), time.time() + 10)
        if request.waiter:
            self.waiters.move(request.waiter, then)
        return call and call.id


@pytest.fixture
async def three(rig):
    buses = [Bus(rig.nats, rig.namespace, Config(), "bridge") for _ in range(3)]
    background, bridges = Background(), []
    for bus in buses:
        await bus.open(apply_settings=False)
        bridges.append(bridge := Bridge(bus))
        await bus.signals.join(BRIDGES)
        await bus.repeats.answer_with(bridge.waiters.standing, background)
    yield bridges
    await background.cancel()
    for bus in buses:
        await bus.close()


@pytest.mark.parametrize("method", ["begin", "find"])
async def test_a_call_that_is_taken_over_while_a_repeat_looks_is_found(three, monkeypatch, method):
    first, second, third = three
    call_id, standing = await first.ask("begin"), third.bus.repeats.standing

    async def after_the_second_has_taken_over(*question):
        if not first.superseded.is_set():
            assert await second.ask("begin") == call_id
            await first.superseded.wait()
        return await standing(*question)

    monkeypatch.setattr(third.bus.repeats, "standing", after_the_second_has_taken_over)
    assert await third.ask(method) == call_id


@pytest.mark.parametrize("method", ["begin", "find"])
async def test_a_call_is_found_if_its_taking_over_was_stored_late(three, monkeypatch, method):
    first, second, third = three
    call_id, write, on_its_way = await first.ask("begin"), second.bus.repeats.write, []

    async def unconfirmed(*record):
        on_its_way.append(record)
        second.has_left = True
        raise BrokerError("the broker did not answer")

    monkeypatch.setattr(second.bus.repeats, "write", unconfirmed)
    assert await second.ask("find") is None
    assert await write(*on_its_way[0])
    assert await third.ask(method) == call_id


async def test_a_call_that_was_answered_is_not_found(three):
    first, second, _ = three
    await first.ask("begin", then=WaiterState.CLOSED)
    assert await second.ask("find") is None
