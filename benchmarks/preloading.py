"""What preloading gains on a repeating workflow over lazy real servers, and wastes on a random one.

An agent calls git, time, filesystem and everything in turn, and thinks for THINK seconds before
each call. The servers stop after IDLE seconds, so each stops between its uses. Three laps without
thinking teach the order; they are not measured. The next `rounds` laps are, at most MAX_LAPS, on a
bus without preloading and then on one with it. A hit is a call whose server was started before it.

The same agents then pick servers at random, from one seed, while their habits still say otherwise.
These two runs go side by side, so they give no latency. A start is needless if its process gets no
call. Starts and seconds awake come from watching the servers' processes, not from the bus.
"""

import asyncio
import json
import random
import subprocess
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any

import psutil
from mcp import Client

from benchmarks.harness.setups import START_SECONDS, Setup, running
from benchmarks.harness.table import print_head, print_row

THINK = 1.0
IDLE = 1.5
MAX_LAPS = 3
RANDOM_STEPS = 20
SEED = 1
_NOTING_ITS_PID = 'echo "$0" $$ >> starts; exec "$@"'


@dataclass
class Life:
    """One process of a server."""

    server: str
    pid: int
    began: float
    last_seen: float
    is_over: bool = False
    calls: int = 0


@dataclass
class Run:
    latencies: list[float]
    hits: int
    lives: list[Life]


def workflow(folder: Path) -> dict[str, tuple[str, dict[str, Any]]]:
    """Each server's tool, and its arguments."""
    return {
        "git": ("git_status", {"repo_path": str(folder)}),
        "time": ("get_current_time", {"timezone": "UTC"}),
        "filesystem": ("list_directory", {"path": str(folder)}),
        "everything": ("echo", {"message": "hello"}),
    }


def mount(bus: Setup) -> None:
    subprocess.run(["git", "init", "--quiet", bus.folder], check=True)
    servers = {}
    for name in workflow(bus.folder):
        command = [f"mcp-server-{name}", *([str(bus.folder)] if name == "filesystem" else [])]
        entry = {"command": "sh", "args": ["-c", _NOTING_ITS_PID, name, *command]}
        servers[name] = entry | {"lazy": True, "idleTimeout": f"{IDLE}s"}
    (bus.folder / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    (bus.folder / "starts").touch()
    bus.start_worker("mcp.json")


class Agent:
    def __init__(self, folder: Path, client: Client) -> None:
        self._folder = folder
        self._client = client
        self._lives: list[Life] = []
        self.steps = workflow(folder)

    async def watch_processes(self) -> None:
        while True:
            self._look()
            await asyncio.sleep(0.02)

    def _look(self) -> None:
        now = time.perf_counter()
        for line in (self._folder / "starts").read_text().splitlines()[len(self._lives) :]:
            server, pid = line.split()
            self._lives.append(Life(server, int(pid), now, now))
        for life in self._lives:
            if not life.is_over:
                life.last_seen, life.is_over = now, not psutil.pid_exists(life.pid)

    async def wait_for_tools(self) -> None:
        wanted = {f"{server}_{tool}" for server, (tool, _) in self.steps.items()}
        async with asyncio.timeout(START_SECONDS):
            while wanted - {each.name for each in (await self._client.list_tools()).tools}:
                await asyncio.sleep(0.2)

    async def _let_all_stop(self) -> None:
        await asyncio.sleep(0.2)  # The last call may just have warmed one.
        while not all(life.is_over for life in self._lives):
            await asyncio.sleep(0.1)

    async def follow(self, servers: Sequence[str], think: float, lead_in: int = 0) -> Run:
        """Call each server in turn. The first `lead_in` calls are left out of the figures."""
        before, latencies, hits = len(self._lives), [], 0
        for number, server in enumerate(servers):
            await asyncio.sleep(think)
            tool, arguments = self.steps[server]
            sent = time.perf_counter()
            result = await self._client.call_tool(f"{server}_{tool}", arguments)
            latency = time.perf_counter() - sent
            if result.is_error:
                raise RuntimeError(f"{server} answered {result.content}")
            self._look()
            life = next(each for each in reversed(self._lives) if each.server == server)
            life.calls += 1
            if number >= lead_in:
                latencies.append(latency)
                hits += life.began < sent
        await self._let_all_stop()
        return Run(latencies, hits, self._lives[before:])


@asynccontextmanager
async def agent_on(bus: Setup) -> AsyncIterator[Agent]:
    async with Client(f"http://127.0.0.1:{bus.port}/mcp", cache=None) as client:
        agent = Agent(bus.folder, client)
        watching = asyncio.create_task(agent.watch_processes())
        try:
            await agent.wait_for_tools()
            yield agent
        finally:
            watching.cancel()


async def measure(off: Setup, on: Setup, laps: int) -> tuple[list[Run], list[Run]]:
    async with agent_on(off) as plain, agent_on(on) as preloaded:
        agents, lap = (plain, preloaded), list(plain.steps)
        await asyncio.gather(*(each.follow([*lap * 3, lap[0]], think=0) for each in agents))
        # Nothing comes before the first call of a run, so one call leads in.
        order = [lap[1], *(lap[2:] + lap[:2]) * laps]
        repeating = [await each.follow(order, THINK, lead_in=1) for each in agents]
        order = random.Random(SEED).choices(lap, k=RANDOM_STEPS)
        return repeating, await asyncio.gather(*(each.follow(order, THINK) for each in agents))


def report(rounds: int, seconds: float) -> None:
    with ExitStack() as stack:
        off = stack.enter_context(running("bridge"))
        on = stack.enter_context(running("bridge", "[bridge]\npreload = true\n"))
        mount(off)
        mount(on)
        repeating, at_random = asyncio.run(measure(off, on, min(rounds, MAX_LAPS)))
    print(
        f"\nFour lazy servers, {THINK:g} s of thought before each call, stopped after {IDLE:g} s."
    )
    print_head(["Repeating workflow"], ["Calls", "Mean ms", "To off", "Hit rate"])
    for name, run in zip(("Preloading off", "Preloading on"), repeating, strict=True):
        calls, latency = len(run.latencies), mean(run.latencies)
        ratio = latency / mean(repeating[0].latencies)
        print_row(
            name, str(calls), f"{latency * 1e3:,.0f}", f"{ratio:.2f}", f"{run.hits / calls:.0%}"
        )
    print_head(["Random workflow"], ["Calls", "Starts", "Needless starts", "Seconds awake"])
    for name, run in zip(("Preloading off", "Preloading on"), at_random, strict=True):
        needless = sum(not life.calls for life in run.lives)
        awake = sum(life.last_seen - life.began for life in run.lives)
        print_row(name, *map(str, (len(run.latencies), len(run.lives), needless)), f"{awake:.1f}")
