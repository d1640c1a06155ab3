"""Compatibility and storms, between real workers and a bridge's directory on a real broker."""

import asyncio
import json
import time
from collections import Counter

import pytest
import zstandard

from tests.rig import text, wait_for
from toolbus.bus import Bus
from toolbus.concurrency.background import Background
from toolbus.config.config_file import Config
from toolbus.model import catalog, codec
from toolbus.model.catalog import Provider
from toolbus.model.codec import FormatError
from toolbus.stores.catalog import MAX_DELTA
from toolbus_bridge.catalog import feed
from toolbus_bridge.catalog.guards import Guards
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_workers.model.tool import Tool
from toolbus_workers.runtime.registration import backoff
from toolbus_workers.runtime.worker import Worker


class Shape(Tool):
    """A tool that is only ever listed."""

    def __init__(self, name, version="0.0.0", *parameters, about="", mount=""):
        schema = {"type": "object", "properties": {each: {"type": "string"} for each in parameters}}
        super().__init__(
            version, {"name": name, "description": about, "inputSchema": schema}, {}, "test"
        )
        self.provider = Provider(mount)

    def bind(self, params):
        raise AssertionError("nothing calls it")


class Shelf:
    def __init__(self, tools):
        self.tools = tools

    async def run(self, outlet):
        self.outlet = outlet
        outlet.offer(self.tools, [])


class Stage:
    def __init__(self, rig):
        self.rig, self.background, self.buses, self.writes = rig, Background(), [], []

    async def open(self, role, config):
        self.buses.append(bus := Bus(self.rig.nats, self.rig.namespace, config, role))
        await bus.open(apply_settings=False)
        return bus

    async def bridge(self):
        bus = await self.open("bridge", Config())
        directory = LocalCatalog(
            bus.catalog,
            bus.controls,
            bus.connection,
            bus.process,
            30,
            Config().policies(),
            Guards(Config()),
        )
        (
            self.background.spawn(directory.follow()),
            self.background.spawn(directory.heartbeat.run(bus.provision)),
        )
        await directory.loaded.wait()
        return directory

    async def start(self):
        self.catalog = await self.bridge()
        self.bucket = self.buses[0].catalog.bucket

        def note(message):
            self.writes.append((message.subject.split(".", 2)[2], message.data))

        await self.buses[0].connection.subscribe(f"$KV.{self.rig.namespace}_catalog.>", note)

    async def worker(self, *tools, **sections):
        """Returns its source, once the directory has seen it start."""
        bus = await self.open("worker", config := Config(sections=sections))
        worker = Worker(bus, [shelf := Shelf(tools)], config.policies(), 1)
        self.background.spawn(worker.run(asyncio.Event()))
        shelf.process, directory = bus.process, self.catalog
        await wait_for(
            lambda: any(w.process == bus.process for w in directory.workers if not w.starting)
        )
        return shelf

    def versions(self):
        return [str(each.version) for each in self.catalog.index.tools.get("find", ())]

    def written(self, prefix):
        return [data for key, data in self.writes if key.startswith(prefix)]


@pytest.fixture
async def stage(rig):
    await (stage := Stage(rig)).start()
    yield stage
    await stage.background.cancel()
    for bus in stage.buses:
        await bus.close()


def many(count, prefix="tool", **how):
    return [Shape(f"{prefix}_{number}", **how) for number in range(count)]


async def test_a_breaking_change_needs_a_new_major_version(stage, caplog):
    await stage.worker(Shape("find", "1.4.0", "query", "limit"))
    await stage.worker(Shape("find", "1.5.0", "query"), Shape("other"))
    await stage.worker(Shape("find", "1.4.0", "limit"))
    await stage.worker(Shape("find", "2.0.0", "words"))
    assert stage.versions() == ["2.0.0", "1.4.0"] and stage.catalog.index.tool("other")
    same, minor = stage.catalog.problems
    assert "find 1.4.0 breaks calls written for 1.4.0 (- query: was removed)" in same
    assert "1.5.0 breaks calls written for 1.4.0 (- limit: was removed)" in minor
    assert "Make it 2.0.0" in minor and minor in caplog.text
    assert list(stage.catalog.index.tools["find"][1].input_schema["properties"]) == [
        *("query", "limit")
    ]


async def test_a_version_is_held_only_to_the_stable_one_before_it(stage):
    await stage.worker(Shape("find", "1.4.0", "query"))
    await stage.worker(Shape("find", "1.5.0", "query", "limit"))
    await stage.worker(Shape("find", "1.4.0", "query", about="Reworded."))
    await stage.worker(Shape("find", "1.4.1", "query"))
    await stage.worker(Shape("find", "1.6.0-beta", "query", "limit", "experiment"))
    await stage.worker(Shape("find", "1.6.0", "query", "limit"))
    assert len(stage.versions()) == 5 and not stage.catalog.problems
    await stage.worker(Shape("find", "1.7.0-beta", "query"))
    assert "1.7.0-beta breaks calls written for 1.6.0" in str(stage.catalog.problems)


async def test_a_removed_version_is_no_baseline(stage):
    await stage.worker(Shape("find", "1.0.0", "query"))
    await stage.worker(Shape("find", "1.1.0", "query", "mistake"))
    tools = {"find@1.1.0": {"removed": True}}
    await stage.worker(Shape("find", "1.1.1"), tools=tools)
    await stage.worker(Shape("find", "1.1.2", "query"), tools=tools)
    assert stage.versions() == ["1.1.2", "1.1.0", "1.0.0"]
    assert "1.1.1 breaks calls written for 1.0.0" in str(stage.catalog.problems)


async def test_a_tool_without_a_version_of_its_own_is_reported(stage, caplog):
    await stage.worker(Shape("plain", "0.0.0", "a"), Shape("find", "1.0.0", "b", mount="m"))
    await stage.worker(Shape("plain"), Shape("find", "1.1.0", mount="m"))
    assert stage.catalog.warnings == [
        "find 1.1.0 breaks calls written for 1.0.0 (- b: was removed).",
        "plain 0.0.0 breaks calls written for 0.0.0 (- a: was removed).",
    ]
    assert all(each in caplog.text for each in stage.catalog.warnings)
    assert stage.versions() == ["1.1.0", "1.0.0"] and not stage.catalog.problems
    assert stage.catalog.index.tool("plain").input_schema["properties"] == {}


async def test_workers_share_one_token_bucket(stage):
    began, bus = time.monotonic(), {"registration_rate": "20/s"}
    await asyncio.gather(*(stage.worker(*many(20, name), bus=bus) for name in "abc"))
    # One worker's 20 would fit a bucket of its own. The other 40 have to wait.
    assert len(stage.catalog.index.tools) == 60 and time.monotonic() - began > 39 / 20


async def test_a_clock_that_was_a_day_ahead_keeps_no_worker_out(stage, bus):
    schedule = codec.encode({"registrations": time.time() + 86_400})
    await bus.limiter._bucket.put("registrations.turns", schedule)
    await stage.worker(*many(3))
    assert len(stage.catalog.index.tools) == 3


def test_backoff_grows_has_jitter_and_ends_before_the_next_heartbeat():
    first, late = ({backoff(setbacks) for _ in range(20)} for setbacks in (1, 10**6))
    assert len(first) > 1 and max(first) < min(late) <= max(late) <= catalog.BEAT_EVERY


async def test_only_what_changed_is_sent(stage):
    def served():
        return sum(len(stage.catalog.workers_of(each)) for each in stage.catalog.known)

    # Registering takes several passes on a busy machine, which leaves up to MAX_DELTA tools off the
    # roster. Dropping more than twice as many takes one pass, and leaves it exact.
    tools = many(40, version="1.0.0")
    shelf = await stage.worker(*tools, *many(2 * MAX_DELTA + 1, "spare"))
    shelf.outlet.offer(tools, [])
    await wait_for(lambda: served() == 40)
    stage.writes.clear()
    await stage.worker(*tools)
    assert not stage.written("tool.") and not stage.written("line.")

    stage.writes.clear()
    shelf.outlet.offer([Shape("find"), *tools[1:]], [])
    await wait_for(stage.versions)
    assert len(stage.written("tool.")) == 1 and not stage.written("roster.")
    beat = catalog.heartbeats.decode(stage.written(f"beat.{shelf.process}")[-1])
    assert len(beat.serves) == len(beat.no_longer) == 1
    for directory in (stage.catalog, await stage.bridge()):
        served_by = Counter(len(directory.workers_of(each)) for each in directory.known)
        assert served_by == {2: 39, 1: 2, 0: 2 * MAX_DELTA + 1}

    shelf.outlet.offer(tools[: -MAX_DELTA - 1], [])
    await wait_for(lambda: not stage.versions() and served() == 79 - MAX_DELTA)
    # A write that a stalled broker answers too late is sent again, so contents are counted.
    sent = map(catalog.rosters.decode, stage.written(f"roster.{shelf.process}"))
    assert len({roster.serves for roster in sent}) == 1


async def test_a_swept_worker_writes_its_roster_again(stage):
    shelf = await stage.worker(*many(50))
    for key in ("roster", "beat"):
        await stage.bucket.remove(f"{key}.{shelf.process}")
    await wait_for(lambda: stage.bucket.get(f"beat.{shelf.process}"))
    assert len((await stage.bridge()).index.tools) == 50


async def test_a_storm_of_changes_is_indexed_in_batches(stage):
    shelf, indexes = await stage.worker(*many(200)), []
    stage.catalog.on_change.append(indexes.append)
    shelf.outlet.offer(many(200, about="New."), [])

    def has_them_all():
        tools = stage.catalog.index.tools.values()
        return all(versions[0].definition.listing["description"] for versions in tools)

    await wait_for(has_them_all)
    assert len(indexes) < 50


async def test_the_catalog_is_read_again_only_after_a_gap(rig, stage, monkeypatch):
    monkeypatch.setattr(feed, "CHECK_EVERY", 0)
    await stage.worker(Shape("find"))
    bus, keys, checks = await stage.open("bridge", Config()), [], []

    async def checked():
        checks.append(None)

    following = feed.Feed(
        bus.catalog.bucket, bus.connection, lambda change: keys.append(change.key), checked
    )
    stage.background.spawn(following.follow())
    await wait_for(lambda: len(checks) > 2)
    assert keys.count("tool.find.0_0_0.python") == 1

    # The first write is gone before the broker can deliver it.
    async def is_read_again():
        await asyncio.gather(*(stage.bucket.put("overwritten", b"1") for _ in range(200)))
        return keys.count("tool.find.0_0_0.python") > 1

    await wait_for(is_read_again)


async def test_a_large_definition_is_stored_compressed(stage):
    await stage.worker(Shape("find", about=(about := "Finds it. " * 500)))
    (data,) = stage.written("tool.")
    assert len(data) < 500
    assert json.loads(zstandard.decompress(data))["record"]["listing"]["description"] == about
    definition = stage.catalog.index.tool("find").definition
    assert definition.listing["description"] == about

    definition.listing["description"] *= 1000
    for unreadable in (data[:-9], zstandard.compress(codec.encode(definition))):
        with pytest.raises(FormatError):
            catalog.definitions.decode(unreadable)


async def test_a_bridge_keeps_listing_while_the_broker_is_away(lone_rig):
    rig, names = lone_rig, [f"t{number}" for number in range(MAX_DELTA + 8)]
    rig.config('[bridge]\nkeep_listed = "0s"')
    rig.worker("scripted.py", env={"TOOLS": " ".join(names)})
    bridge = await rig.bridge().offers(*names)
    listed = await bridge.tools()
    rig.broker.kill()
    await asyncio.sleep(catalog.DEAD_AFTER + 1)
    assert await bridge.tools() == listed and not await bridge.is_ready()

    rig.broker.wipe()
    rig.broker.start()
    await rig.bridge().offers(*names)
    assert text(await bridge.call("t39", {"tag": "it"})) == "t39 did it"
