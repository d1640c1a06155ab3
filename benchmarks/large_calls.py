"""Many large calls at once: the memory that they take, and what they cost a small call."""

import asyncio
import time
from collections.abc import Awaitable
from statistics import median, quantiles

import msgspec
import uvloop

from benchmarks.harness.client import Client, Scenario
from benchmarks.harness.rounds import wait_for_answer
from benchmarks.harness.setups import PROGRAMS, Setup, running
from benchmarks.harness.table import print_head, print_row

SIZE = 20_000_000
SMALL = Scenario("Small", connections=1)
ROLES = ("bridge", "worker")
SETTLE_SECONDS = 6
"""Bridges and workers give memory back every 5 s."""
_PART = 1 << 18


def request(tool: str, **arguments: object) -> bytes:
    params = {"name": tool, "arguments": arguments}
    body = msgspec.json.encode(
        {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    )
    head = (
        "POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        f"Connection: close\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    return head.encode() + body


async def succeeds(port: int, data: bytes) -> bool:
    """It keeps neither a copy of the request nor the answer, so that the client stays small."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    for start in range(0, len(data), _PART):
        writer.write(memoryview(data)[start : start + _PART])
        await writer.drain()
    end = b""
    while part := await reader.read(_PART):
        end = (end + part[-1024:])[-1024:]
    writer.close()
    return b'"isError":false' in end


async def small_calls(port: int, during: Awaitable[object]) -> list[float]:
    """The milliseconds of a small call that is made every 10 ms."""
    client, work, took = await Client.connect(port, SMALL), asyncio.ensure_future(during), []
    while not work.done():
        began = time.perf_counter()
        await client.call()
        took.append((time.perf_counter() - began) * 1000)
        await asyncio.sleep(0.01)
    client.vanish()
    return took


async def burst(bus: Setup, data: bytes, count: int) -> list[str]:
    processes = [bus.process(role) for role in ROLES]
    alone = await small_calls(bus.port, asyncio.sleep(0.5))
    peaks = idle = [each.memory_info().rss for each in processes]
    calls = asyncio.gather(*(succeeds(bus.port, data) for _ in range(count)))
    beside = asyncio.create_task(small_calls(bus.port, calls))
    while not beside.done():
        now = (each.memory_info().rss for each in processes)
        peaks = [*map(max, peaks, now)]
        await asyncio.sleep(0.005)
    await asyncio.sleep(SETTLE_SECONDS)
    after = [each.memory_info().rss for each in processes]
    sizes = zip(idle, peaks, after, strict=True)
    return [
        f"{sum(calls.result())}",
        *(" / ".join(f"{size / 1e6:,.0f}" for size in each) for each in sizes),
        f"{median(alone):.1f}",
        f"{median(beside.result()):.1f}",
        f"{quantiles(beside.result(), n=100, method='inclusive')[-1]:.0f}",
    ]


def report(rounds: int, seconds: float) -> None:
    memory = (f"{role.title()} MB: idle / peak / after" for role in ROLES)
    small = ("Small call alone, p50 ms", "Beside, p50 ms", "Beside, p99 ms")
    print_head(["At once"], ["Succeeded", *memory, *small])
    for what, data in (
        ("arguments", request("swallow", text="x" * SIZE)),
        ("results", request("produce", size=SIZE)),
    ):
        for count in (16, 50):
            with running("bridge") as bus:
                bus.start_worker(PROGRAMS / "large_tools.py")
                wait_for_answer(bus, SMALL)
                figures = uvloop.run(burst(bus, data, count))
            print_row(f"{count} {what} of {SIZE // 10**6} MB", *figures)
