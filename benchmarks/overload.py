"""What is left of a tool's capacity when it is offered more calls than it can take."""

import asyncio
import contextlib
import random
import time
from collections.abc import Callable, Sequence
from statistics import median
from typing import NamedTuple

import uvloop

from benchmarks.harness.setups import running
from benchmarks.harness.table import print_head, print_row
from benchmarks.harness.timed_calls import Answer, Caller, new_tag, start_worker

CAPACITY = 8
"""In calls a second, and so in calls at once, since a call takes a second on average."""
ALLOWED = 5.0
SECONDS = 45.0
SETTLING = 25.0
"""Capacity is measured after this, since a slight overload takes long to build its queue."""
TRIES = 3
SIDE_BY_SIDE = 5
"""More cases at once would overload a small machine, and not only their tools."""
DURATIONS: dict[str, Callable[[random.Random], float]] = {
    "1 s": lambda _: 1.0,
    "uniform, 0.2 to 1.8 s": lambda dice: dice.uniform(0.2, 1.8),
    "log-normal, sigma 0.5": lambda dice: dice.lognormvariate(-0.125, 0.5),
    "0.5 s, or 3 s for one in five": lambda dice: 3.0 if dice.random() < 0.2 else 0.5,
}
CONCURRENCY, RATE, SLOTS = f"concurrency = {CAPACITY}", f'rate = "{CAPACITY}/s"', ""


class Case(NamedTuple):
    load: float
    limit: str = CONCURRENCY
    durations: str = "1 s"
    is_read: bool = False
    sends_deadline: bool = True
    """If not, it times out, disconnects and calls again."""


CASES = [
    *(Case(load, limit) for limit in (CONCURRENCY, SLOTS, RATE) for load in (3, 1.25)),
    *(Case(3, durations=each) for each in list(DURATIONS)[1:]),
    Case(3, is_read=True),
    *(Case(load, sends_deadline=False) for load in (3, 1.25)),
    *(Case(load, is_read=True, sends_deadline=False) for load in (3, 1.25)),
]


async def _ask(caller: Caller, tool: str, case: Case, seconds: float) -> list[Answer]:
    """How each request for one piece of work ended."""
    tag, answers = new_tag(), []
    if case.sends_deadline:
        return [await caller.call(tool, tag, seconds, ALLOWED)]
    for _ in range(TRIES):
        sent = time.time()
        with contextlib.suppress(TimeoutError):
            return [*answers, await asyncio.wait_for(caller.call(tool, tag, seconds), ALLOWED)]
        answers.append(Answer(tag, "timed out", sent, time.time()))
    return answers


async def _offer(caller: Caller, tool: str, case: Case) -> list[str]:
    """Calls arrive at random, whatever becomes of the earlier ones. Returns the figures."""
    dice, asking = random.Random(1), []
    began = at = time.time()
    settled, end = began + SETTLING, began + SECONDS
    while (at := at + dice.expovariate(case.load * CAPACITY)) < end:
        await asyncio.sleep(at - time.time())
        seconds = DURATIONS[case.durations](dice)
        asking.append(asyncio.create_task(_ask(caller, tool, case, seconds)))
    answers = [each for tries in await asyncio.gather(*asking) for each in tries]
    runs = await caller.runs(tool)
    served = {each.tag: each for each in answers if not each.error}
    # An attempt is of use if its caller got the answer, even by calling again.
    last = {run.tag: run for run in runs if run.tag in served}
    useful = sum(run.seconds_within(settled, end) for run in last.values())
    busy = sum(run.seconds_within(settled, end) for run in runs)
    refused = [each for each in answers if each.error in ("unavailable", "rate_limit")]
    unknown = sum(each.error == "outcome_unknown" for each in answers)
    timed_out = sum(each.error in ("timed out", "timeout") for each in answers)
    return [
        f"{useful / (CAPACITY * (end - settled)):.0%}",
        f"{(busy - useful) / (CAPACITY * (end - settled)):.0%}",
        f"{unknown / len(runs):.1%}",
        f"{timed_out / len(answers):.1%}",
        f"{median(each.answered - each.sent for each in refused):.2f}" if refused else "",
    ]


async def _offer_all(caller: Caller, cases: dict[str, Case]) -> list[list[str]]:
    await caller.wait_for(cases)
    return await asyncio.gather(*(_offer(caller, tool, case) for tool, case in cases.items()))


def measure(cases: Sequence[Case]) -> None:
    """The cases run side by side, each on a tool that has never been called."""
    tools = {f"tool_{number}": case for number, case in enumerate(cases)}
    config = "".join(
        f"[tools.{tool}]\n{case.limit}\nidempotent = {str(case.is_read).lower()}\n"
        for tool, case in tools.items()
    )
    with running("bridge", config) as bus:
        start_worker(bus, (tool for tool in tools if tools[tool].limit))
        if by_slots := [tool for tool in tools if not tools[tool].limit]:
            start_worker(bus, by_slots, "--slots-per-tool", CAPACITY)
        figures = uvloop.run(_offer_all(Caller(bus.port), tools))
    for case, cells in zip(cases, figures, strict=True):
        print_row(
            "deadline" if case.sends_deadline else "timeout",
            f"{'read' if case.is_read else 'write'}, {case.durations}",
            f"`{case.limit}`" if case.limit else f"{CAPACITY} slots",
            f"{case.load:g} times",
            *cells,
        )


def report(_rounds: int, _seconds: float) -> None:
    print_head(
        [f"Callers' {ALLOWED:g} s", "Tool", "Limit", "Load"],
        ["Capacity that succeeds", "Wasted", "Unknown outcomes", "Timed out", "s to a refusal"],
    )
    for first in range(0, len(CASES), SIDE_BY_SIDE):
        measure(CASES[first : first + SIDE_BY_SIDE])
