"""A bridge finds the problem behind a tool by what the heartbeat says it is about."""

import asyncio
import json
from types import SimpleNamespace

from tests.rig import wait_for
from toolbus.bus import Bus
from toolbus.config.config_file import Config
from toolbus.model import catalog, codec
from toolbus.model.catalog import Definition, Heartbeat, Provider, Topic
from toolbus.model.policy import Policy
from toolbus_bridge.operations.diagnosis.waiting import problems_of
from toolbus_workers.runtime.worker import Worker
from toolbus_workers.targets import load

TOOLS = """
from toolbus_workers import Toolset

tools = Toolset()

@tools.tool(risk=4)
def wipe() -> str: ...

@tools.tool(version="{version}")
def find({parameter}: str) -> str: ...
"""


def problem(beat, tool, provider=""):
    link = Definition(tool, "0.0.0", {}, Policy(), Provider(provider)).link_on()
    return "".join(said for said, _ in problems_of(SimpleNamespace(workers=[beat]), link))


def test_the_topic_decides_and_the_wording_does_not():
    said = {
        "find is named here, and so server 'crm' is down.": Topic(),
        "One.": Topic("find"),
        "Two.": Topic(server="my-crm"),
    }
    beat = Heartbeat("worker", problems=tuple(said), topics=tuple(said.values()))
    assert problem(beat, "find") == "One."
    assert problem(beat, "lookup", "my-crm-1a2b3c") == "Two."
    assert problem(beat, "lookup", "crm-1a2b3c") == problem(beat, "lookup") == ""


def test_an_older_workers_heartbeat_is_read():
    beat = catalog.heartbeats.decode(codec.encode({"process": "old", "problems": ["One."]}))
    assert beat.problems == ("One.",) and problem(beat, "find") == ""


async def test_a_worker_says_what_each_problem_is_about(rig):
    config, stop, running = Config(), asyncio.Event(), {}

    async def first_beat(is_awaited, *targets):
        bus = Bus(rig.nats, rig.namespace, config, "worker")
        await bus.open(apply_settings=False)
        sources = load([str(each) for each in targets], config.policies(), config)
        running[bus] = asyncio.create_task(Worker(bus, sources, config.policies(), 1).run(stop))

        async def awaited():
            beat, _ = await bus.catalog.bucket.read(Heartbeat(bus.process).key, catalog.heartbeats)
            return beat if beat and is_awaited(beat) else None

        await wait_for(awaited)
        return await awaited()

    before = rig.write("topics_before.py", TOOLS.format(version="1.0.0", parameter="query"))
    after = rig.write("topics_after.py", TOOLS.format(version="1.1.0", parameter="words"))
    servers = {"my crm": {"command": "/no/such/program"}, "broken": {}}
    mounts = rig.write("mcp.json", json.dumps({"mcpServers": servers}))
    try:
        await first_beat(lambda beat: beat.serves, before)
        beat = await first_beat(lambda beat: len(beat.problems) == 4, after, mounts)
    finally:
        stop.set()
        for bus, worker in running.items():
            await worker
            await bus.close()
    assert "wipe has risk 4" in problem(beat, "wipe")
    assert "find 1.1.0 breaks calls" in problem(beat, "find")
    assert "server 'my crm' is down" in problem(beat, "crm_lookup", "my_crm-1a2b3c")
    assert problem(beat, "other") == problem(beat, "other", "broken-1a2b3c") == ""
