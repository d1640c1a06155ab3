"""An `async` tool blocks its worker's event loop."""

import asyncio
import signal

import psutil
import pytest

from tests.rig import FIXTURES, error_kind, info, text, wait_for
from tests.rig.setups.confinement import as_, confined_rig
from tests.rig.setups.neighbours import start, trouble_of
from tests.rig.setups.partitions import cluster_rig
from toolbus.model.catalog import DEAD_AFTER
from toolbus.stores.ledger import OWNER_GRACE
from toolbus.stores.queues.queue import ACK_WAIT

SOURCE = (FIXTURES / "bad_neighbours.py").read_text()
LINE = f"bad_neighbours.py:{SOURCE[: SOURCE.index('# blocks')].count(chr(10)) + 1}"
BLOCKS = "blocks the event loop"
SPARE = """
from toolbus_workers import Toolset
tools = Toolset()

@tools.tool(read_only=True)
def spare(tag: str, how: str) -> str:
    'Stand in.'
    return tag
"""
BRIEF = """
import dataclasses, logging, threading, time
from toolbus_workers import Toolset
tools = Toolset()
noticed = threading.Semaphore(0)
watchdog = logging.getLogger("toolbus_workers.runtime.containment.watchdog")
watchdog.addFilter(lambda said: said.levelname != "WARNING" or not noticed.release())

@tools.tool(read_only=True)
async def brief(seconds: float) -> str:
    'Block until it is noticed, and for this much longer.'
    noticed.acquire()
    time.sleep(seconds)
    return "done"

@dataclasses.dataclass
class Slow:
    text: str
    def __post_init__(self):
        noticed.acquire()

@tools.tool(read_only=True)
async def innocent(argument: Slow) -> str:
    'Take an argument that is slow to read.'
    return argument.text
"""


async def test_the_worker_keeps_its_calls_and_the_others_go_on(rig):
    rig.config(f"[encryption]\nkeys = ['{'ab' * 32}']\n[tools.other_write]\ntimeout = '8s'")
    bridge, (blocked,) = await start(rig, 1)
    beside = [
        bridge.begin(tool, {"tag": tool, "how": "wait"}) for tool in ("other_read", "other_write")
    ]
    await rig.noted(2)
    blocking = bridge.begin("read", {"tag": "blocking", "how": "sleep", "spawn": True})
    await blocked.logged(BLOCKS)
    outlasted = asyncio.ensure_future(asyncio.sleep(OWNER_GRACE + ACK_WAIT))
    cause = await trouble_of(rig, bridge, "read")
    assert LINE in cause and BLOCKS in cause and "Await slow work" in cause

    await asyncio.sleep(DEAD_AFTER)
    assert (await bridge.health())["workers"] == 1 and "write" in await bridge.tools()
    other = rig.worker("bad_neighbours.py")
    assert text(await bridge.call("write", {"tag": "later"})) == "later open"
    await outlasted
    rig.write("unblock", "")
    rig.write("go", "")

    assert text(await blocking) == "blocking open"
    assert [text(await call) for call in beside] == ["other_read open", "other_write open"]
    assert [each["pid"] for each in rig.journal()] == [blocked.pid] * 3 + [other.pid]
    (said,) = [line for line in blocked.log.splitlines() if BLOCKS in line]
    assert " read " in said and LINE in said and info(await blocking)["id"] in said


async def test_calls_that_are_dealt_to_it_are_handed_back_and_never_run_there(rig):
    bridge, workers = await start(rig, 2)
    blocking = bridge.begin("write", {"tag": "blocking", "how": "spin"})
    (began,) = await rig.noted()
    (blocked,) = [each for each in workers if each.pid == began["pid"]]

    async def is_reported():
        return (await bridge.health())["problems"]

    await wait_for(is_reported)
    # Left to the broker, a call would come back only after its deadline.
    hurry = {"toolbus/deadline-seconds": ACK_WAIT - 0.1}
    calls = [bridge.call("other_read", {"tag": "later"}, hurry) for _ in range(6)]
    assert [text(each) for each in await asyncio.gather(*calls)] == ["later open"] * 6

    rig.write("unblock", "")
    assert text(await blocking) == "blocking open"

    async def serves_again():
        await bridge.call("other_read", {"tag": "again"})
        return rig.journal(tag="again", pid=blocked.pid)

    await wait_for(serves_again)
    assert len(rig.journal(tag="later")) == 6


async def test_calls_that_wait_in_a_bridge_fill_the_other_workers_slots(rig):
    bridge, _ = await start(rig, 2, "--slots-per-tool", 2)
    first = [bridge.begin("other_write", {"tag": f"{n}", "how": "wait"}) for n in range(4)]
    await rig.noted(4)
    blocking = bridge.begin("read", {"tag": "blocking", "how": "sleep"})
    (blocked,) = await rig.noted(tag="blocking")
    go, finished = rig.write("go", ""), asyncio.as_completed(first)
    await next(finished), await next(finished)
    go.unlink()

    later = [bridge.begin("other_write", {"tag": f"later {n}", "how": "wait"}) for n in range(8)]
    assert blocked["pid"] not in [each["pid"] for each in (await rig.noted(7))[5:]]
    go.touch()
    assert not any(map(error_kind, await asyncio.gather(*later)))
    rig.write("unblock", "")
    assert not any(map(error_kind, await asyncio.gather(blocking, *finished)))


@pytest.mark.interop
async def test_a_blockage_that_ends_while_the_second_connection_opens_leaves_nothing(rig):
    worker = rig.worker(rig.write("brief.py", BRIEF))
    bridge = await rig.bridge().offers("brief")
    for count in range(1, 21):
        assert text(await bridge.call("brief", {"seconds": count / 4000})) == "done"
        await worker.logged("runs again", count)
    await wait_for(lambda: len(psutil.Process(worker.pid).net_connections()) == 1)


async def test_a_tool_is_not_blamed_for_the_reading_of_its_arguments(rig):
    worker = rig.worker(rig.write("brief.py", BRIEF))
    bridge = await rig.bridge().offers("innocent")
    assert text(await bridge.call("innocent", {"argument": {"text": "read"}})) == "read"
    await worker.logged(f"Handling a call of innocent {BLOCKS}")
    assert "Await slow work" not in worker.log


async def test_a_tool_that_blocks_for_ever_is_stopped_at_its_timeout(rig):
    rig.config("[tools.read]\ntimeout = '2s'")
    bridge, _ = await start(rig, 1)
    result = await bridge.call("read", {"tag": "blocking", "how": "read"})
    assert error_kind(result) == "failed" and "event loop" in text(result)
    assert text(await bridge.call("read", {"tag": "next"})) == "next open"
    assert len(rig.journal(tag="blocking")) == 1


@pytest.mark.interop
async def test_one_that_cannot_be_stopped_gives_way_to_its_fallback_and_to_a_second_signal(rig):
    rig.config("[tools.read]\nfallback = ['spare']\ndeadline = '20s'")
    bridge, (blocked,) = await start(rig, 1)
    rig.worker(rig.write("spare.py", SPARE))
    await bridge.offers("spare")
    blocking = bridge.begin("read", {"tag": "blocking", "how": "deaf"})
    await blocked.logged(BLOCKS)
    rig.worker("bad_neighbours.py")
    assert not (await blocking)["isError"] and len(rig.journal(tool="read")) == 1
    blocked.popen.terminate()
    await blocked.logged("Stopping")
    blocked.popen.send_signal(signal.SIGINT)
    assert await blocked.ended() == 128 + signal.SIGINT


@pytest.mark.interop
@pytest.mark.parametrize(("how", "status"), [("read", 0), ("deaf", 128 + signal.SIGTERM)])
async def test_sigterm_ends_the_worker(rig, how, status):
    bridge, (blocked,) = await start(rig, 1)
    blocking = bridge.begin("read", {"tag": "blocking", "how": how})
    await blocked.logged(BLOCKS)
    assert await blocked.stop() == status
    blocking.cancel()


@pytest.mark.interop
async def test_it_keeps_its_claims_after_leaving_the_node_that_its_url_names(tmp_path):
    async with cluster_rig(tmp_path) as rig:
        blocked = rig.worker("bad_neighbours.py")
        rig.nats = rig.cluster.nodes[1].url
        bridge = rig.bridge()
        await wait_for(bridge.is_ready, 60)
        await bridge.offers("write")
        for wire in rig.cluster.wires_of(0):
            wire.cut()
        await blocked.logged("Reconnected")

        async def serves():
            return not error_kind(await bridge.call("write", {"tag": "after"}))

        await wait_for(serves, 60)
        blocking = bridge.begin("write", {"tag": "blocking", "how": "sleep"})
        await blocked.logged(BLOCKS)
        await asyncio.sleep(OWNER_GRACE + ACK_WAIT + 1)
        rig.write("unblock", "")
        assert text(await blocking) == "blocking open"


@pytest.mark.interop
async def test_a_confined_worker_keeps_its_claims_too(tmp_path, nats_server):
    with confined_rig(tmp_path, nats_server) as rig:
        blocked = rig.worker("bad_neighbours.py", env=as_("shop", PREFIX="shop_"))
        bridge = await rig.bridge(env=as_("bridge")).offers("shop_write", "shop_read")
        blocking = bridge.begin("shop_write", {"tag": "blocking", "how": "sleep"})
        await blocked.logged(BLOCKS)
        dealt = bridge.begin("shop_read", {"tag": "dealt"})
        await asyncio.sleep(OWNER_GRACE + ACK_WAIT + 1)
        assert BLOCKS in "".join((await bridge.health())["problems"])
        rig.write("unblock", "")
        assert (text(await blocking), text(await dealt)) == ("blocking open", "dealt open")
        assert len(rig.journal()) == 2 and "NATS denies" not in blocked.log
