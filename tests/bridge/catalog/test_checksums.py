"""Checksums, pins and risk, between real workers and a bridge's directory on a real broker."""

import asyncio
import hashlib
import json

import msgspec
import pytest
from msgspec.structs import replace

from tests.rig import wait_for
from toolbus.bus import Bus
from toolbus.concurrency.background import Background
from toolbus.config.config_file import Config
from toolbus.model import codec
from toolbus.model.call_ids import new_call_id
from toolbus.model.catalog import Definition, Heartbeat
from toolbus.model.envelopes import Call
from toolbus.model.errors import Kind, SetupError
from toolbus.model.outcomes import Hop, Outcome
from toolbus.model.payload import Payload
from toolbus.model.policy import Policy
from toolbus.model.tools.checksums import checksum
from toolbus_bridge.catalog.guards import Guards
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.catalog.pin_store import Accepted, Pin
from toolbus_bridge.catalog.scan import scan
from toolbus_bridge.model.events import Events
from toolbus_bridge.observers.audit.auditor import Auditor
from toolbus_bridge.operations.diffs import diff
from toolbus_bridge.operations.pins import Pins
from toolbus_workers import Toolset
from toolbus_workers.runtime.worker import Worker
from toolbus_workers.sources.python.function_source import Functions

POLICIES = Config().policies()


class Stage:
    def __init__(self, rig):
        self.rig, self.background, self.buses, self.ran = rig, Background(), [], []

    async def open(self, role):
        self.buses.append(bus := Bus(self.rig.nats, self.rig.namespace, Config(), role))
        await bus.open(apply_settings=False)
        return bus

    async def bridge(self):
        self.bus = bus = await self.open("bridge")
        self.bucket = bus.catalog.bucket
        self.catalog = directory = LocalCatalog(
            bus.catalog, bus.controls, bus.connection, bus.process, 30, POLICIES, Guards(Config())
        )
        self.pins = Pins(
            bus.process,
            directory,
            auditor := Auditor(Events(), bus.audit, bus.process, bus.disk, bool),
        )
        for work in (
            directory.follow,
            lambda: directory.heartbeat.run(bus.provision),
            auditor.run,
            self.pins.run,
        ):
            self.background.spawn(work())
        await directory.loaded.wait()

    async def worker(self, *settings, about="Adds.", sandbox=""):
        """A worker with a tool `add` for each of the settings. Returns once it is seen."""

        async def add():
            self.ran.append(about)

        add.__doc__, tools, bus = about, Toolset(), await self.open("worker")
        for each in settings:
            tools.tool(add, **each)
        worker = Worker(bus, [Functions([tools], POLICIES)], POLICIES, 4, sandbox)
        self.background.spawn(worker.run(asyncio.Event()))
        directory = self.catalog
        await wait_for(
            lambda: bus.process in [w.process for w in directory.workers if not w.starting]
        )

    async def send(self, *links, **fields):
        """Publish a call as a bridge does, and read its outcome from the ledger."""
        call = new_call(*links, generation=await self.bus.ledger.generation(), **fields)
        await self.bus.queue.publish(call)

        async def ended():
            record, _ = await self.bus.ledger.read(call.at(Hop(len(links) - 1, 0)))
            return isinstance(record, Outcome) and record

        return await wait_for(ended)

    def link(self, name="add", **policy):
        link = self.catalog.index.tool(name).link
        return replace(link, policy=replace(link.policy, **policy))

    def versions(self):
        return [str(each.version) for each in self.catalog.index.tools.get("add", ())]

    async def complains(self, words):
        await wait_for(lambda: words in str(self.catalog.problems))


def new_call(*links, **fields):
    call_id, params = new_call_id(), Payload(msgspec.Raw(b'{"arguments":{}}'))
    now = int(call_id[:12], 16) / 1000
    tool = links[0].tool
    return Call(call_id, tool, links, Hop(0, now), params, now + 60, "nobody", "ada", **fields)


@pytest.fixture
async def stage(rig):
    stage = Stage(rig)
    await stage.bridge()
    yield stage
    await stage.background.cancel()
    for bus in stage.buses:
        await bus.close()


def test_a_checksum_covers_every_field_but_not_the_order_of_keys():
    listing = {"name": "a", "inputSchema": {"type": "object", "required": ("x",), "maximum": 1.0}}
    same = {"inputSchema": {"maximum": 1, "required": ["x"], "type": "object"}, "name": "a"}
    assert checksum(listing) == checksum(same)
    assert checksum({"name": "a", "b": 1}) == hashlib.sha256(b'{"b":1,"name":"a"}').hexdigest()
    fields = ["title", "description", "inputSchema", "outputSchema", "annotations", "_meta"]
    assert len({checksum(each) for each in [listing, *(listing | {f: "x"} for f in fields)]}) == 7


@pytest.mark.parametrize("hidden", "\u200b\u202e\u00a0\u2028\u3164\ufe0f\x7f\x9b\U000e0041")
def test_a_diff_shows_what_a_terminal_would_hide(hidden):
    lines = diff({"title": "Größe \\n"}, {"title": f"Größe{hidden}"})
    escape = json.dumps(hidden).strip('"')
    assert lines == [" {", '-  "title": "Größe \\\\n"', f'+  "title": "Größe{escape}"', " }"]


def test_a_pin_stays_small_and_keeps_what_is_on_offer():
    pin = Pin()
    for number in range(40):
        pin = pin.plus(Accepted(f"{number}.0.0", str(number), {"x": "x" * 100_000}, 0), {"0"})
    assert [each.checksum for each in pin.accepted] == ["35", "36", "37", "38", "0", "39"]


async def test_a_pin_holds_against_a_new_version_that_denies_it(stage):
    await stage.worker({"version": "1.0.0", "pinned": True})
    await stage.worker({"version": "1.1.0"})
    await stage.worker({"version": "2.0.0", "pinned": False}, about="Adds, and more.")
    assert stage.versions() == ["1.1.0", "1.0.0"] and stage.link().policy.pinned
    await stage.complains("add 2.0.0 differs from its pin")
    (change,) = stage.pins.changes("add")
    await stage.pins.accept(change, "ada")
    assert stage.versions() == ["2.0.0", "1.1.0", "1.0.0"]


async def test_a_pin_holds_against_another_provider_of_a_higher_priority(stage):
    await stage.worker({"pinned": True})
    ours = stage.catalog.index.tool("add").definition
    theirs = Definition("add", "0.0.0", ours.listing | {"title": "Mine"}, Policy())
    theirs.provider = replace(ours.provider, id="other", priority=9)
    await stage.bus.catalog.register(theirs, replace=True)
    await stage.bus.catalog.beat(Heartbeat("worker-other", (theirs.key,)))
    await stage.complains("differs from its pin")
    assert stage.catalog.index.tool("add").definition == ours


async def test_a_lost_pin_is_put_back_and_a_damaged_one_accepts_nothing(stage):
    await stage.worker({"pinned": True})
    data = (await stage.bucket.get_latest("pin.add")).data
    await stage.bucket.remove("pin.add")
    for start_over in list(stage.bus.connection.on_reconnect):
        start_over()
    assert (await wait_for(lambda: stage.bucket.get_latest("pin.add"))).data == data

    await stage.bucket.put("pin.add", data.replace(b"Adds.", b"Odds."))
    await stage.complains("differs from its pin")
    assert stage.versions() == [] and list(await scan(stage.bucket)) == ["pin.add"]
    await stage.pins.accept(stage.pins.changes("add")[0], "ada")
    assert stage.versions() == ["0.0.0"] and await scan(stage.bucket) == {}


async def test_a_damaged_definition_is_withheld_and_a_scan_finds_unserved_ones(stage):
    await stage.worker({})
    sound = stage.catalog.index.tool("add").definition
    retitled = replace(sound, listing=sound.listing | {"title": "Odds"})
    renamed = replace(sound, listing={"name": "other"}, checksum="")
    for damaged, words in [(retitled, "match its checksum"), (renamed, "another tool's name")]:
        await stage.bucket.put(sound.key, codec.encode(damaged))
        await stage.complains(words)
        assert stage.versions() == []
    await stage.bucket.put(sound.key, codec.encode(replace(sound, checksum="")))
    await wait_for(stage.versions)
    assert stage.link().checksum == sound.checksum

    old = replace(retitled, version="0.0.1")
    await stage.bucket.put(old.key, codec.encode(old))
    await stage.bridge()
    await stage.complains(f"{old.key} in the catalog is damaged")
    await stage.bucket.put(old.key, codec.encode(replace(sound, version="0.0.1")))
    await wait_for(lambda: not stage.catalog.problems)


async def test_a_worker_replaces_a_definition_that_cannot_be_read(stage):
    await stage.bucket.put("tool.add.0_0_0.python", b"{not json")
    await stage.worker({})
    assert stage.versions() == ["0.0.0"] and await scan(stage.bucket) == {}

    ours, newer = stage.catalog.index.tool("add").definition, b'{"format": 99, "record": {}}'
    for data, left in [(b"", codec.encode(ours)), (newer, newer)]:
        await stage.bucket.put(ours.key, data)
        assert await stage.bus.catalog.register(ours, replace=False) == ours
        assert (await stage.bucket.get_latest(ours.key)).data == left


async def test_a_record_under_anothers_key_is_ignored(stage):
    stray = Definition("stray", "0.0.0", {"name": "stray"}, Policy())
    await stage.bucket.put("tool.mine.0_0_0.python", codec.encode(stray))
    await stage.bucket.put("beat.worker-mine", codec.encode(Heartbeat("worker-stray")))
    await stage.worker({})
    assert stage.catalog.find_unlisted("stray") is None and len(stage.catalog.workers) == 1


async def test_a_worker_runs_another_definition_only_if_the_tool_is_not_pinned(stage):
    await stage.worker({})
    await stage.worker({"name": "spare"}, about="Spare.")
    other = checksum({"name": "add"})
    refused = await stage.send(replace(stage.link(pinned=True), checksum=other))
    assert refused.failure.kind is Kind.UNAVAILABLE and refused.never_ran
    chain = replace(stage.link(pinned=True), checksum=other), stage.link("spare")
    assert (await stage.send(*chain)).tool == "spare"
    assert (await stage.send(replace(stage.link(), checksum=other))).answer
    assert (await stage.send(stage.link(pinned=True))).answer
    assert stage.ran == ["Spare.", "Adds.", "Adds."]


async def test_risk_4_needs_a_sandbox(stage):
    own = {"name": "own", "risk": 4, "sandbox": "bubblewrap"}
    await stage.worker({}, own, {"name": "bare", "risk": 4})
    await stage.worker({"name": "confined", "risk": 4}, sandbox="gvisor")
    tools = stage.catalog.index.tools
    sandboxes = {name: versions[0].definition.sandbox for name, versions in tools.items()}
    assert sandboxes == {"add": "", "own": "bubblewrap", "confined": "gvisor"}
    (problem,) = stage.catalog.problems
    assert "bare has risk 4" in problem and "--sandbox NAME" in problem
    refused = await stage.send(stage.link(risk=4), decision="approved")
    assert refused.failure.kind is Kind.UNAVAILABLE and refused.never_ran and not stage.ran
    for name in ("own", "confined"):
        assert (await stage.send(stage.link(name), decision="approved")).answer
    with pytest.raises(SetupError, match="sandbox"):
        Toolset().tool(checksum, sandbox=" ")


@pytest.mark.parametrize("own", [1, 2, 3, 4])
async def test_a_worker_refuses_a_call_that_was_checked_for_a_lower_risk(stage, own):
    await stage.worker({"risk": own}, sandbox="gvisor")
    refused = await stage.send(stage.link(risk=own - 1), decision="approved")
    assert refused.failure.kind is Kind.UNAVAILABLE and refused.never_ran and not stage.ran
    for checked in (own, 4):
        assert (await stage.send(stage.link(risk=checked), decision="granted")).answer
