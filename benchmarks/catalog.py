"""What a catalog of 10, 100 and 1,000 tools costs.

A fleet is two bridges and two workers. Each worker serves all the tools: the echo tools, a small
mount, and a large one whose definitions are those of real servers, repeated under other names.

A start lasts from launching the first process until both bridges see both workers on every tool,
so it includes Python's own start. A restart is the same on a broker that has kept its data. A new
tool is timed from asking a mounted server to add it until both bridges have answered a call of it;
that includes the 50 ms for which a mount waits for more changes. Its bytes are all that is written
to the catalog meanwhile, keys and routine heartbeats included. Memory is the largest resident size
of each kind of process. These figures are taken while no other fleet runs.

For the speed of calls the three fleets run at once and take turns, with fewer processes: one bridge
and one worker each. CPU per call includes what a fleet's idle tools cost.
"""

import asyncio
import itertools
import json
import subprocess
import sys
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from statistics import mean

import httpx2
import nats
import psutil
from nats.aio.msg import Msg

from benchmarks.compression import real_listings
from benchmarks.harness.client import MODERN, MODERN_META, Scenario, WrongReplyError
from benchmarks.harness.rounds import compare
from benchmarks.harness.setups import PROGRAMS, Setup, running
from benchmarks.harness.table import FIGURES, cells, print_head, print_row

SIZES = (10, 100, 1000)
NEW_TOOLS = 10
IDLE_SECONDS = 4
_OWN_TOOLS = 5
"""Three that echo, and each mount's `grow`."""
_PATIENCE = 120


class Fleet:
    def __init__(self, setup: Setup, size: int, broker: str) -> None:
        self.setup, self.size = setup, size
        self._bridges: list[str] = []
        real = itertools.cycle(each for tools in real_listings().values() for each in tools)
        large = [next(real) | {"name": f"tool_{number}"} for number in range(size - _OWN_TOOLS)]
        servers = {}
        for name, tools in {"small": [], "large": large}.items():
            (setup.folder / name).write_text(json.dumps(tools))
            args = [str(PROGRAMS / "growing_server.py"), name]
            servers[name] = {"command": sys.executable, "args": args}
        (setup.folder / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
        setup.start_broker(broker)

    async def start(self, copies: int) -> float:
        """Start bridges and workers. Returns the seconds until all is served."""
        began, self._bridges = time.perf_counter(), []
        for _ in range(copies):
            self.setup.start_worker(PROGRAMS / "echo_tools.py", "mcp.json")
        for _ in range(copies):
            self.setup.start_bridge()
            self._bridges.append(f"http://127.0.0.1:{self.setup.port}")
        async with asyncio.timeout(_PATIENCE), httpx2.AsyncClient(trust_env=False) as http:
            for bridge in self._bridges:
                while await _served_by(copies, http, bridge) < self.size:
                    await asyncio.sleep(0.1)
        return time.perf_counter() - began

    def stop(self) -> None:
        """Stop all but the broker."""
        while len(self.setup.processes) > 1:
            self.setup.stop_last()

    @asynccontextmanager
    async def writes(self) -> AsyncIterator[list[tuple[str, int]]]:
        """The key and the size of each write to the catalog."""
        seen: list[tuple[str, int]] = []

        async def note(message: Msg) -> None:
            key = message.subject.split(".", 2)[2]
            seen.append((key, len(message.subject) + len(message.data)))

        async with await nats.connect(self.setup.nats) as client:
            await client.subscribe("$KV.toolbus_catalog.>", cb=note)
            await client.flush()
            yield seen

    async def add_tools(self, mount: str) -> tuple[float, float]:
        """The mean seconds until a new tool is callable on both bridges, and the mean bytes."""
        seconds, sizes = [], []
        async with (
            asyncio.timeout(_PATIENCE),
            httpx2.AsyncClient(trust_env=False) as http,
            self.writes() as writes,
        ):
            for number in range(NEW_TOOLS):
                await asyncio.sleep(0.2)
                count, name = await _count(http, self._bridges[0]), f"new_{number}"
                writes.clear()
                began = time.perf_counter()
                await _call(http, self._bridges[0], f"{mount}_grow", name)
                for bridge in self._bridges:
                    while await _count(http, bridge) == count:
                        await asyncio.sleep(0.005)
                    await _call(http, bridge, f"{mount}_{name}", "hello")
                seconds.append(time.perf_counter() - began)
                sizes.append(sum(size for _, size in writes))
        return mean(seconds), mean(sizes)


async def _count(http: httpx2.AsyncClient, bridge: str) -> int:
    return (await http.get(f"{bridge}/healthz")).json()["tools"]


async def _served_by(workers: int, http: httpx2.AsyncClient, bridge: str) -> int:
    for route in ("readyz", "admin/versions"):
        if (response := await http.get(f"{bridge}/{route}")).status_code == 503:
            return 0  # The bridge is starting, or the broker is too busy to answer it.
    versions = response.raise_for_status().json()["versions"]
    return sum(each["workers"] == workers for each in versions)


async def _call(http: httpx2.AsyncClient, bridge: str, tool: str, text: str) -> None:
    params = {"name": tool, "arguments": {"text": text}, "_meta": MODERN_META}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    headers = {
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": MODERN,
        "Mcp-Method": "tools/call",
        "Mcp-Name": tool,
    }
    reply = (await http.post(f"{bridge}/mcp", json=request, headers=headers)).json()
    if reply.get("result", {}).get("content") != [{"type": "text", "text": text}]:
        raise WrongReplyError(f"expected {text!r}, got {reply}")


def _mebibytes(processes: list[psutil.Popen]) -> float:
    return max(each.memory_info().rss for each in processes) / 2**20


async def measure_costs(fleet: Fleet) -> dict[str, float]:
    setup = fleet.setup
    costs = {"First start, s": await fleet.start(2), "First start, CPU s": setup.cpu_seconds()}
    fleet.stop()
    async with fleet.writes() as writes:
        spent = setup.cpu_seconds()
        costs["Restart, s"] = await fleet.start(2)
        costs["Restart, CPU s"] = setup.cpu_seconds() - spent
        costs["Restart, definitions written"] = sum(key.startswith("tool.") for key, _ in writes)
        costs["Restart, KiB written"] = sum(size for _, size in writes) / 1024
        await asyncio.sleep(1)
        writes.clear()
        spent = setup.cpu_seconds()
        await asyncio.sleep(IDLE_SECONDS)
        costs["Idle, CPU ms/s"] = (setup.cpu_seconds() - spent) / IDLE_SECONDS * 1e3
        costs["Idle, bytes written/s"] = sum(size for _, size in writes) / IDLE_SECONDS
    for mount in ("small", "large"):
        seconds, size = await fleet.add_tools(mount)
        costs[f"New tool in the {mount} mount, ms"] = seconds * 1e3
        costs[f"New tool in the {mount} mount, bytes"] = size
    kinds = {"Broker": slice(1), "Worker": slice(1, 3), "Bridge": slice(3, 5)}
    return costs | {f"{kind}, MiB": _mebibytes(setup.processes[at]) for kind, at in kinds.items()}


def report(rounds: int, seconds: float, broker: str = "nats-server") -> None:
    version = subprocess.check_output([broker, "--version"], text=True).split()[-1]
    costs = []
    for size in SIZES:
        with running("nothing") as setup:
            costs.append(asyncio.run(measure_costs(Fleet(setup, size, broker))))
    heads = [f"{size:,} tools" for size in SIZES]
    print_head([f"On nats-server {version}"], [*heads, f"{SIZES[-1]:,} to {SIZES[-2]:,}"])
    for name in costs[0]:
        *_, before, last = figures = [each[name] for each in costs]
        shown = (f"{each:,.{1 if each % 1 and each < 20 else 0}f}" for each in figures)
        print_row(name, *shown, f"{last / before:.1f}" if before else "")

    with ExitStack() as stack:
        entrants = {}
        for size, name in zip(SIZES, heads, strict=True):
            fleet = Fleet(stack.enter_context(running("nothing")), size, broker)
            asyncio.run(fleet.start(1))
            entrants[name] = (fleet.setup, Scenario(name))
        results = compare(entrants, rounds, seconds)
    print_head(["Catalog"], ["Calls/s", f"To {heads[0]}", *FIGURES])
    for name, each in results.items():
        print_row(name, *cells(each, results[heads[0]]))
