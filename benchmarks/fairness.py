"""What one caller's backlog costs another, how callers split a limit, and what that costs."""

import asyncio
import contextlib
import sys
import time
from collections.abc import AsyncIterator, Iterator
from typing import NamedTuple

import uvloop

from benchmarks.harness.rounds import compare
from benchmarks.harness.setups import PROGRAMS, running
from benchmarks.harness.table import FIGURES, cells, print_head, print_row
from benchmarks.harness.timed_calls import Caller, Run, new_tag, start_worker
from benchmarks.speed import NOT_IDEMPOTENT, READ_ONLY

PER_SECOND = 20
"""What each limit allows, so that a turn is the same 50 ms in every row."""
BACKLOGS = (200, 5000)
PATIENCE = 10.0
"""A longer wait is only reported as being over this."""
LEAST_WINDOW = 3.0
SPLIT_SECONDS = 6.0
_AT_ONCE = 50


class Limit(NamedTuple):
    name: str
    config: str
    seconds: float
    """How long a call runs."""
    second_tool: str = "first"


LIMITS = (
    Limit('`rate = "20/s"`', 'tools.first.rate = "20/s"', 0.0),
    Limit("`concurrency = 4`, 200 ms a call", "tools.first.concurrency = 4", 0.2),
    Limit(
        "A named limit of `20/s`, two tools",
        'limits.both.rate = "20/s"\ntools.first.limit = "both"\ntools.second.limit = "both"',
        0.0,
        "second",
    ),
)
SPLITS = {
    "`share` 3 and 1": ("share = 3", "share = 1"),
    "`priority` high and low": ('priority = "high"', 'priority = "low"'),
}
TOOLS = ("first", "second")


@contextlib.contextmanager
def _bus(limit: Limit, settings: dict[str, str]) -> Iterator[list[dict[str, Caller]]]:
    """The callers with these settings, at each of two bridges."""
    tokens = {name: new_tag(name) * 2 for name in settings}
    tables = (f'[callers.{name}]\ntokens = ["{tokens[name]}"]\n{settings[name]}' for name in tokens)
    with running("bridge", "\n".join((limit.config, *tables))) as bus:
        start_worker(bus, TOOLS)
        ports = [bus.port]
        bus.start_bridge()
        ports.append(bus.port)
        bridges = [{name: Caller(port, tokens[name]) for name in tokens} for port in ports]
        for callers in bridges:
            uvloop.run(next(iter(callers.values())).wait_for(TOOLS))
        yield bridges


@contextlib.asynccontextmanager
async def _backlog(
    caller: Caller, tool: str, name: str, seconds: float, calls: int
) -> AsyncIterator[None]:
    """Enters once the bridge has taken the calls in. Those that are left are then cancelled."""
    waiting: list[asyncio.Task[object]] = []
    try:
        while len(waiting) < calls:
            for _ in range(_AT_ONCE):
                waiting.append(asyncio.create_task(caller.call(tool, new_tag(name), seconds)))
            await caller.runs(tool)  # This goes the same way, so it is answered about as late.
        yield
    finally:
        for each in waiting:
            each.cancel()
        ends = await asyncio.gather(*waiting, return_exceptions=True)
    if errors := [each for each in ends if isinstance(each, Exception)]:
        raise errors[0]


async def _runs(caller: Caller, since: float, until: float) -> list[Run]:
    await asyncio.sleep(0.5)  # An attempt is noted when it ends.
    runs = [run for tool in TOOLS for run in await caller.runs(tool)]
    return [run for run in runs if since <= run.started < until]


async def _wait_of(caller: Caller, limit: Limit) -> tuple[str, float]:
    """The call's tag, and when it was sent."""
    tag, sent = new_tag("second"), time.time()
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(caller.call(limit.second_tool, tag, limit.seconds), PATIENCE)
    return tag, sent


async def _behind(bridges: list[dict[str, Caller]], limit: Limit, calls: int) -> list[str]:
    here, there = bridges
    async with _backlog(here["batch"], "first", "batch", limit.seconds, calls):
        began = time.time()
        probes = await asyncio.gather(_wait_of(here["near"], limit), _wait_of(there["far"], limit))
        await asyncio.sleep(began + LEAST_WINDOW - time.time())
        runs = await _runs(there["far"], began, ended := time.time())
    waits, starts = [], {run.tag: run.started for run in runs}
    for tag, sent in probes:
        if tag in starts:
            ahead = sum(sent <= run.started < starts[tag] for run in runs)
            waits += [f"{starts[tag] - sent:.2f}", str(ahead)]
        else:
            waits += [f"over {PATIENCE:g}, or refused", ""]
    # A short backlog can run out, and the limit is not to blame for that.
    seconds = min(ended - began, LEAST_WINDOW)
    used = sum(run.started < began + seconds for run in runs) / (PER_SECOND * seconds)
    return [*waits, f"{used:.0%}"]


async def _split(bridges: list[dict[str, Caller]], limit: Limit) -> list[str]:
    here, there = bridges
    calls = 2 * int(PER_SECOND * SPLIT_SECONDS)
    async with (
        _backlog(here["less"], "first", "less", limit.seconds, calls),
        _backlog(there["more"], limit.second_tool, "more", limit.seconds, calls),
    ):
        # Turns that were booked before the second caller came are left out.
        began = time.time() + 1
        await asyncio.sleep(1 + SPLIT_SECONDS)
        runs = await _runs(here["less"], began, began + SPLIT_SECONDS)
    more = sum(run.tag.startswith("more") for run in runs)
    return [str(more), str(len(runs) - more), f"{len(runs) / (PER_SECOND * SPLIT_SECONDS):.0%}"]


def report(_rounds: int, _seconds: float) -> None:
    waits = ["Same bridge: s", "Turns", "Other bridge: s", "Turns"]
    print_head(["Limit"], ["Behind", *waits, "Limit used"])
    for limit in LIMITS:
        for calls in BACKLOGS:
            with _bus(limit, dict.fromkeys(("batch", "near", "far"), "")) as bridges:
                print_row(limit.name, f"{calls:,}", *uvloop.run(_behind(bridges, limit, calls)))


def report_shares(_rounds: int, _seconds: float) -> None:
    print_head(["Limit", "Callers"], ["Turns of the first", "Of the second", "Limit used"])
    for limit in LIMITS:
        for name, (more, less) in SPLITS.items():
            with _bus(limit, {"more": more, "less": less}) as bridges:
                print_row(limit.name, name, *uvloop.run(_split(bridges, limit)))


def report_cost(rounds: int, seconds: float) -> None:
    """With no backlog, beside a bridge that keeps no lines."""
    print_head(["Calls", "Fair turns"], ["Calls/s", "To off", *FIGURES])
    with running("nothing") as off, running("bus") as on:
        off.start_broker()
        off.start_script("bridge", sys.executable, "bridge_without_lines.py", off.nats)
        off.start_worker(PROGRAMS / "echo_tools.py")
        for scenario in (READ_ONLY, NOT_IDEMPOTENT):
            results = compare({"off": (off, scenario), "on": (on, scenario)}, rounds, seconds)
            for name, figures in results.items():
                print_row(scenario.name, name, *cells(figures, results["off"]))
