"""Brokers whose operators have set limits on consumers."""

import asyncio

import pytest

from tests.rig import Broker, Rig, text
from toolbus.model.names import lane_of

TOOLS = """
from toolbus_workers import Toolset

tools = Toolset()

async def echo(n: int) -> str:
    "Gives its number back."
    return str(n)
"""


@pytest.fixture
def rig(tmp_path):
    limits = "limits { max_request_batch: 4, max_ack_pending: 10 }"
    broker = Broker(tmp_path / "broker", jetstream=limits)
    with Rig(tmp_path, broker) as rig:
        rig.adopt(broker)
        yield rig


async def test_a_worker_with_more_slots_than_one_pull_may_ask_for(rig):
    rig.worker(rig.write("tools.py", TOOLS + "tools.tool(max_wait='15s')(echo)"))
    bridge = await rig.bridge().offers("echo")
    results = await asyncio.gather(*(bridge.call("echo", {"n": n}) for n in range(20)))
    assert [text(each) for each in results] == [str(n) for n in range(20)]


async def test_a_concurrency_over_the_brokers_limit_is_lowered_to_it(rig):
    worker = rig.worker(rig.write("tools.py", TOOLS + "tools.tool(concurrency=11)(echo)"))
    bridge = await rig.bridge().offers("echo")
    assert text(await bridge.call("echo", {"n": 1})) == "1"
    assert "concurrency of echo is lowered to 10" in worker.log
    async with rig.broker.jetstream() as js:
        (consumer,) = await js.consumers_info(f"{rig.namespace}_calls~{lane_of('', 'echo')}")
    assert consumer.config.max_ack_pending == 10
