"""Closed-loop load: each connection sends its next call when the last is answered."""

import asyncio
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

from benchmarks.harness.client import Client, Scenario

PATIENCE_SECONDS = 30


@dataclass(frozen=True)
class Timings:
    seconds: float
    latencies: list[float]
    cpu_seconds: dict[str, float]
    client_cpu_seconds: float


async def apply_load(
    port: int, scenario: Scenario, seconds: float, cpu_clock: Callable[[], dict[str, float]] = dict
) -> Timings:
    """Call a loopback server back to back on each connection, at least once."""
    latencies: list[float] = []

    def again(latency: float) -> bool:
        latencies.append(latency)
        if scenario.calls is None:
            return time.perf_counter() - started < seconds
        return len(latencies) + scenario.connections <= scenario.calls

    with ExitStack() as connections:
        clients = []
        async with asyncio.timeout(PATIENCE_SECONDS):
            for _ in range(scenario.connections):
                clients.append(await Client.connect(port, scenario))
                connections.callback(clients[-1].vanish)
        # The clocks start here, so that connecting and handshakes are not charged to calls.
        before, own_before, started = cpu_clock(), time.process_time(), time.perf_counter()
        calling = {client.keep_calling(again) for client in clients}
        while calling:
            answered = len(latencies)
            done, calling = await asyncio.wait(
                calling, timeout=PATIENCE_SECONDS, return_when=asyncio.FIRST_EXCEPTION
            )
            if errors := [error for each in done if (error := each.exception())]:
                raise errors[0]
            if len(latencies) == answered:
                raise TimeoutError(f"{len(calling)} calls got no answer in {PATIENCE_SECONDS} s")
        elapsed, own = time.perf_counter() - started, time.process_time() - own_before
        spent = {role: now - before.get(role, 0) for role, now in cpu_clock().items()}
        return Timings(elapsed, latencies, spent, own)
