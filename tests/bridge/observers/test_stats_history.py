"""What the broker's history does with old times, doubtful writes, and too many names."""

import time

import pytest

from toolbus.bus import Bus
from toolbus.config.config_file import Config
from toolbus.model.catalog import Heartbeat
from toolbus.model.errors import BrokerError, FullError, SetupError
from toolbus.stores.dead_letters import Extent
from toolbus_bridge.observers.stats.histograms import Durations
from toolbus_bridge.observers.stats.history import DAY, HOUR, History
from toolbus_bridge.observers.stats.tallies import Registrations, Summary
from toolbus_bridge.observers.stats.uptime import UptimeLog, between
from toolbus_bridge.operations.metrics import alerts, pushing
from toolbus_bridge.operations.metrics.gauges import Gauges


@pytest.fixture
async def bus(rig):
    bus = Bus(rig.nats, rig.namespace, Config.load(None), "bridge")
    await bus.open(apply_settings=True)
    yield bus
    await bus.close()


def one_call_each(*tools):
    summary = Summary()
    for name in tools:
        summary.tool(name).outcomes["success"] = summary.tool(name).calls + 1
    return summary


async def test_a_window_holds_only_its_own_time_though_keys_are_reused(bus):
    history, now = History(bus.history, bus.process), time.time()
    ages = {"gone": 32 * DAY, "weeks": 29 * DAY, "hours": 122 * 60, "minutes": 600, "now": 0}
    for name, age in ages.items():
        history.add(one_call_each(name), now - age)
        await history.store()
    for window, count in ((60, 1), (2 * HOUR, 2), (DAY, 3), (30 * DAY, 4)):
        assert (await History(bus.history, bus.process).read(window)).summary.tools.keys() == {
            *list(ages)[-count:]
        }


async def test_a_write_that_was_stored_but_not_confirmed_counts_once(bus, monkeypatch):
    history, swap = History(bus.history, bus.process), bus.history.swap

    async def unconfirmed(*arguments):
        await swap(*arguments)
        raise BrokerError("timed out")

    history.add(one_call_each("a"), time.time())
    with monkeypatch.context() as patch, pytest.raises(BrokerError):
        patch.setattr(bus.history, "swap", unconfirmed)
        await history.store()
    history.add(one_call_each("a"), time.time())
    await history.store()
    assert [(await history.read(each)).summary.tools["a"].calls for each in (60, DAY)] == [2, 2]


async def test_what_a_full_broker_refuses_is_still_read_here_and_only_once(bus, monkeypatch):
    history = History(bus.history, bus.process)

    async def full(*_):
        raise FullError("no room")

    with monkeypatch.context() as patch:
        patch.setattr(bus.history, "swap", full)
        for _ in range(2):
            history.add(one_call_each("a"), time.time())
            with pytest.raises(FullError):
                await history.store()
        assert [(await history.read(e)).summary.tools["a"].calls for e in (60, DAY)] == [2, 2]
    await history.store()
    assert [(await history.read(e)).summary.tools["a"].calls for e in (60, DAY)] == [2, 2]


async def test_the_detail_of_many_tools_leaves_their_record_readable(bus):
    history, summary = History(bus.history, bus.process), Summary()
    for number in range(2000):
        tool = summary.tool(f"tool_{number}".ljust(128, "x"))
        for step in range(110):
            tool.durations.observe(0.0005 * 1.19**step)
        tool.outcomes["success"] = 110
    history.add(summary, time.time())
    await history.store()
    tools = (await History(bus.history, bus.process).read(60)).summary.tools.values()
    assert [each.durations.count for each in tools] == [110] * 2000
    assert {each.durations.is_rough for each in tools} == {True, False}


async def test_names_are_bounded_and_no_call_is_lost(bus):
    history = History(bus.history, bus.process)
    for batch in range(2):
        history.add(one_call_each(*(f"tool_{batch}_{n}" for n in range(1500))), time.time())
        await history.store()
    summary = (await history.read(60)).summary
    assert (len(summary.tools), summary.all_tools().calls) == (2001, 3000)


async def test_a_gap_is_a_silence_that_any_bridge_watched(bus):
    midnight = time.time() // DAY * DAY - 28 * DAY
    silent = {*range(-9, 10), *range(41, 60)}
    for watch in (range(-30, 1), range(-5, 41), range(58, 90)):
        book = UptimeLog(bus.history)
        for second in watch:
            book.watched(midnight + second)
            if second % 2 == 0 and second not in silent:
                book.heard(Heartbeat("worker-a"), midnight + second)
        await book.store()
    found = await book.read(time.time() - 30 * DAY, time.time())

    def seconds(spans):
        return [(start - midnight, end - midnight) for start, end in spans]

    spans = found.workers["worker-a"].spans
    assert seconds(spans) == [(-30, -10), (10, 40), (60, 88)]
    assert [seconds(found.silences(each)) for each in between(spans)] == [[(-10, 10)], []]
    assert seconds(found.unwatched(midnight - 30, midnight + 90)) == [(40, 58)]


@pytest.mark.parametrize(("failed", "slow", "fires"), [(6, 2, True), (5, 2, False), (6, 1, False)])
def test_failing_registrations_need_slow_discovery_too(failed, slow, fires):
    recent = Summary(discovery={"catalog": Durations()})
    for seconds in [0.01] * (100 - slow) + [2] * slow:
        recent.discovery["catalog"].observe(seconds)
    for _bridge in range(2):
        recent.note_registrations("worker-a", Registrations((7, 7), (107 - failed, 7 + failed)))
    firing = [each.name for each in alerts.firing(Gauges({}, Extent(0, 0, 0)), recent)]
    assert firing == ["registrations-failing"] * fires


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("OTEL_METRICS_EXPORTER", "statsd"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "1m"),
        ("OTEL_EXPORTER_OTLP_METRICS_PROTOCOL", "thrift"),
    ],
)
def test_a_bad_variable_is_named(monkeypatch, variable, value):
    monkeypatch.setenv("OTEL_METRICS_EXPORTER", "otlp")
    assert pushing.interval() == 60
    monkeypatch.setenv(variable, value)
    with pytest.raises(SetupError, match=variable):
        pushing.interval()
