"""How audit records get to the broker, and how long they stay."""

import contextlib
import time

import pytest

from tests.rig import wait_for
from toolbus.bus import Bus
from toolbus.config.config_file import Config
from toolbus.model.audit import AuditRecord
from toolbus.model.errors import BrokerError, SetupError
from toolbus.stores.audit_search import Filter, search
from toolbus_bridge.observers.audit.backlog import Backlog
from toolbus_bridge.observers.audit.floods import IN_ALL, MAX_COUNTS, Floods


@contextlib.asynccontextmanager
async def opened(rig, settings=""):
    config = Config.load(rig.write("toolbus.toml", f"[audit]\n{settings}"))
    async with contextlib.AsyncExitStack() as stack:
        bus = Bus(rig.nats, rig.namespace, config, "bridge")
        stack.push_async_callback(bus.close)
        await bus.open(apply_settings=True)
        yield bus


def entry(size=0):
    return AuditRecord(time.time(), "call", message="x" * size)


async def stored(bus):
    found, page = [], None
    while page is None or page.more:
        page = await search(bus.audit, Filter(), 1000, page and page.cursor, backwards=False)
        found += page.entries
    return found


async def test_records_go_in_batches(rig):
    async with opened(rig) as bus:
        backlog = Backlog(bus.audit, "b")
        for _ in range(2000):
            backlog.add(entry())
        await backlog.flush()
        assert [each.number for each in await stored(bus)] == list(range(1, 2001))
        assert len(await bus.audit.sequences()) <= 3


async def test_an_outage_keeps_what_fits_and_counts_the_rest(lone_rig):
    async with opened(lone_rig) as bus:
        backlog = Backlog(bus.audit, "b", max_bytes=11_000)
        bus.background.spawn(backlog.run())
        lone_rig.broker.kill()
        for _ in range(50):
            backlog.add(entry(1000))
        with pytest.raises(BrokerError):
            await backlog.store(entry())
        lone_rig.broker.start()

        async def has_caught_up():
            with contextlib.suppress(BrokerError):
                return len(found := await stored(bus)) > 10 and found

        *kept, gap = await wait_for(has_caught_up)
        assert [each.number for each in kept] == list(range(1, 11))
        assert (gap.kind, gap.count) == ("dropped", 40)
        backlog.add(entry(1000))
        await backlog.flush()
        assert (await stored(bus))[-1].kind == "call"


async def test_a_bridge_that_stops_stores_what_waits(rig):
    rig.worker("scripted.py", env={"TOOLS": "write"})
    bridge = await rig.bridge().offers("write")
    await bridge.call("write", {"tag": "last"})
    assert await bridge.stop() == 0
    async with opened(rig) as bus:
        assert [each.kind for each in await stored(bus)] == ["start", "call"]


async def test_a_batch_that_cannot_be_read_shows_under_any_filter(rig):
    async with opened(rig) as bus, rig.broker.jetstream() as js:
        await js.publish(f"{rig.namespace}.audit", b"not a batch")
        page = await search(bus.audit, Filter(caller="ann"), 10, None, backwards=True)
        assert [each.kind for each in page.entries] == ["unreadable"]


def test_a_flood_from_many_senders_leaves_few_records_and_a_true_count():
    recorded = []
    floods = Floods(recorded.append)
    for number in range(20_000):
        floods.note(f"sender {number}", f"GET /{number}" + "x" * 1000, "No token.")
    floods.flush()
    assert len(recorded) == IN_ALL + MAX_COUNTS + 1
    assert sum(each.count for each in recorded) == 20_000
    assert max(len(each.action) for each in recorded) <= 256


async def test_old_records_go(rig):
    async with opened(rig, 'keep = "1s"') as bus:
        await Backlog(bus.audit, "b").store(entry())

        async def is_empty():
            return not await stored(bus)

        await wait_for(is_empty)
        assert (await bus.audit.sequences()).start == 2


async def test_the_oldest_records_make_room(rig):
    async with opened(rig, 'max_size = "1MB"') as bus:
        backlog = Backlog(bus.audit, "b")
        for _ in range(500):
            backlog.add(entry(4000))
        await backlog.flush()
        numbers = [each.number for each in await stored(bus)]
        assert 200 < len(numbers) < 250 and numbers[-1] == 500


async def test_only_a_file_that_sets_retention_changes_it(rig):
    for settings, days, size in [
        ("", 30, -1),
        ('keep = "365d"\nmax_size = "2MiB"', 365, 2 << 20),
        ("", 365, 2 << 20),
        ('max_size = "unlimited"', 365, -1),
    ]:
        async with opened(rig, settings) as bus, rig.broker.jetstream() as js:
            config = (await js.stream_info(bus.audit.stream.name)).config
            assert (config.max_age, config.max_bytes) == (days * 86400, size)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ('max_size = "1000TB"', "no room for max_size"),
        ("max_size = 5", 'a size such as "500MB"'),
        ('keep = "forever"', "keep must be a duration"),
        ("keep = 90", "with its unit"),
        ('keep = "90"', "with its unit"),
    ],
)
async def test_bad_retention_is_named(rig, settings, words):
    with pytest.raises(SetupError, match=rf"toolbus.toml, \[audit\]: .*{words}"):
        async with opened(rig, settings):
            pass
