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
        self.bus, self.superseded, self._connected = bus, asyncio.Event(), []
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

    def hang_up(self):
        """The client of the oldest request closes its connection."""
        del self._connected[0]

    async def ask(self, method, then=WaiterState.GONE):
        """The id of the call that a request gets. By default its client then gives up."""
        self._connected.append(me := object())
        client = Client(Caller("anonymous"), is_disconnected=lambda: me not in self._connected)
        request = Request(1, TOOLS_CALL, {"name": "write"}, client)
        call = await getattr(self._recognition, method)(request, new_call(), time.time() + 10)
        if request.waiter and then:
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
        second.hang_up()
        raise BrokerError("the broker did not answer")

    monkeypatch.setattr(second.bus.repeats, "write", unconfirmed)
    assert await second.ask("find") is None
    assert await write(*on_its_way[0])
    assert await third.ask(method) == call_id


def lose_a_confirmation(bridge, monkeypatch, calls=1):
    """The write that gives it `calls` sets the first event, and fails once the second is set."""
    write, is_stored, may_fail = bridge.bus.repeats.write, asyncio.Event(), asyncio.Event()

    async def unconfirmed(name, record, revision):
        revision = await write(name, record, revision)
        ours = sum(each.bridge == bridge.bus.process for each in record)
        if not revision or ours < calls or is_stored.is_set():
            return revision
        is_stored.set()
        await may_fail.wait()
        raise BrokerError("the broker did not answer")

    monkeypatch.setattr(bridge.bus.repeats, "write", unconfirmed)
    return is_stored, may_fail


@pytest.mark.parametrize("is_cancelled_late", [False, True])
async def test_a_repeat_takes_over_from_one_that_still_waits_for_the_broker(
    three, monkeypatch, is_cancelled_late
):
    first, second, _ = three
    call_id = await first.ask("begin")
    is_stored, may_fail = lose_a_confirmation(second, monkeypatch)
    earlier = asyncio.ensure_future(second.ask("begin", then=None))
    await is_stored.wait()
    if is_cancelled_late:
        await asyncio.sleep(1)
        earlier.add_done_callback(lambda _: second.hang_up())
    else:
        second.hang_up()
    later = asyncio.ensure_future(second.ask("begin"))
    may_fail.set()
    assert await later == call_id
    await asyncio.gather(earlier, return_exceptions=True)


async def test_a_repeat_keeps_the_call_that_an_unconfirmed_write_gave_it(three, monkeypatch):
    first, second, _ = three
    call_ids = await asyncio.gather(*(first.ask("begin", then=None) for _ in range(3)))
    for _ in call_ids:
        first.hang_up()
    is_stored, _ = lose_a_confirmation(second, monkeypatch, calls=3)
    # The first is placed alone. The second then writes for the third too, and is cancelled.
    repeats = [asyncio.ensure_future(second.ask("begin", then=None)) for _ in call_ids]
    await is_stored.wait()
    repeats[1].cancel()
    assert await repeats[2] in call_ids


async def test_a_call_that_was_answered_is_not_found(three):
    first, second, _ = three
    await first.ask("begin", then=WaiterState.CLOSED)
    assert await second.ask("find") is None
