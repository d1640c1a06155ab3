"""How much of a slow network to the broker large calls use, and whether they cost reconnects."""

import asyncio

from benchmarks.harness.client import Scenario
from benchmarks.harness.rounds import measure, wait_for_answer
from benchmarks.harness.setups import PROGRAMS, running
from benchmarks.harness.table import print_head, print_row
from tests.rig.proxy import Wire

RATE = 1e6
LARGE = Scenario("large", tool="echo_once", connections=40, calls=40, text_bytes=400_000)
"""Writes, whose text goes both ways. Any answer but the echo stops the benchmark."""


async def print_for(slow: str) -> None:
    with running("nothing") as setup:
        setup.start_broker()
        direct = setup.nats
        async with Wire(int(direct.rpartition(":")[2])) as wire:
            setup.nats = wire.url if slow == "bridge" else direct
            await asyncio.to_thread(setup.start_bridge)
            setup.nats = wire.url if slow == "worker" else direct
            setup.start_worker(PROGRAMS / "echo_tools.py")
            await asyncio.to_thread(wait_for_answer, setup, Scenario("small", tool=LARGE.tool))
            wire.rate = RATE
            figures = await asyncio.to_thread(measure, setup, LARGE, 0)
            used = figures.calls_per_second * LARGE.text_bytes / RATE
            reconnects = (setup.folder / "log").read_text().count("Lost NATS")
            print_row(slow, f"{figures.p50_ms / 1000:.1f}", f"{used:.2f}", str(reconnects))


def report(rounds: int, seconds: float) -> None:
    columns = ["Median, s", "Ratio to the network's speed", "Reconnects"]
    print_head(["Forty 400 kB calls, with 1 MB/s for the"], columns)
    for slow in ("bridge", "worker"):
        asyncio.run(print_for(slow))
