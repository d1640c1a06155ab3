"""What some callers cost the others: a flood on one tool, and clients that vanish."""

import asyncio
from statistics import median

import uvloop

from benchmarks.harness.client import LEGACY, Client, Scenario
from benchmarks.harness.load import apply_load
from benchmarks.harness.rounds import warm_up
from benchmarks.harness.setups import Setup, running

FLOOD = Scenario("Flood", tool="echo_paced", connections=100)
VANISHING = 50
WAVES = 40


async def speed_beside_a_flood(bus: Setup, rounds: int, seconds: float) -> float:
    """The echo tool's speed while calls queue for a rate-limited tool, to its speed alone."""

    async def speed() -> float:
        timings = await apply_load(bus.port, Scenario("Echo"), seconds)
        return len(timings.latencies) / timings.seconds

    ratios = []
    for _ in range(rounds):
        alone = await speed()
        flood = apply_load(bus.port, FLOOD, seconds)
        beside, _ = await asyncio.gather(speed(), flood)
        ratios.append(beside / alone)
    return median(ratios)


async def memory_after_vanishing_clients(bus: Setup) -> float:
    """The bridge's memory after many waves of older clients that never close, to that before."""

    async def come_and_vanish() -> None:
        client = await Client.connect(bus.port, Scenario("Vanishing", protocol=LEGACY))
        await client.call()
        await client.open_stream()
        client.vanish()

    bridge = bus.process("bridge")
    before = bridge.memory_info().rss
    for _ in range(WAVES):
        await asyncio.gather(*(come_and_vanish() for _ in range(VANISHING)))
    await asyncio.sleep(1)
    return bridge.memory_info().rss / before


def report(rounds: int, seconds: float) -> None:
    with running("bus") as bus:
        warm_up(bus, Scenario("Warm-up", protocol=LEGACY))
        # First, while the bridge has no room left over from a load to hide growth in.
        memory = uvloop.run(memory_after_vanishing_clients(bus))
        speed = uvloop.run(speed_beside_a_flood(bus, rounds, seconds))
    clients, waiting = VANISHING * WAVES, FLOOD.connections
    print(f"\nBeside {waiting} calls waiting for a 20/s tool: {speed:.2f} times the speed alone.")
    print(f"After {clients:,} older clients vanished: {memory:.2f} times the bridge's memory.")
