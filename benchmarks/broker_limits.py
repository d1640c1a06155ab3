"""How many writes a second each stream can take, when no bridge or worker holds it back.

A real bus makes the streams, and its messages are recorded. Then it stops, and a light client sends
those messages to one stream at a time. Set TMPDIR to choose the disk.
"""

import itertools
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from statistics import median
from typing import Any, NamedTuple

import msgspec
import nats
import uvloop

from benchmarks.harness.brokers import DEFAULT, DURABLE, Brokers, bus_on, describe_disk
from benchmarks.harness.load import PATIENCE_SECONDS
from benchmarks.harness.nats_load import Begin, keep_busy
from benchmarks.harness.replay import AUDIT, KEYS, LEDGER, WRITE, Replay
from benchmarks.harness.rounds import WARM_UP_SECONDS, wait_for_answer
from benchmarks.harness.setups import Setup
from benchmarks.harness.table import print_head, print_row

OLDEST = DEFAULT._replace(program="nats-server")
AT_ONCE = 256
"""Calls under way. With few, the broker spends more on waking up than on storing."""
MOST_CALLS = 400_000
"""In a round. The audit log would take gigabytes."""
HELD = 300_000
SPREAD = [f"{LEDGER}{number}" for number in range(4)]


class Case(NamedTuple):
    name: str
    begin: Begin
    emptied: tuple[str, ...] = ()
    """The streams that are purged before each round."""
    calls_at_a_time: int = 1
    drained: str = ""
    """The round lasts until this stream is empty. Acks have no answer, and can fall far behind."""


class Figures(NamedTuple):
    calls_per_second: float
    broker_us_per_call: float
    broker_cores: float
    client_cores: float


def ask(setup: Setup, method: str, body: object = None) -> dict[str, Any]:
    """A request to JetStream's API."""

    async def request() -> bytes:
        async with await nats.connect(setup.nats.split(",")) as client:
            data = msgspec.json.encode(body) if body else b""
            return (await client.request(f"$JS.API.{method}", data, PATIENCE_SECONDS)).data

    if "error" in (answer := msgspec.json.decode(uvloop.run(request()))):
        raise ValueError(f"{method}: {answer['error']}")
    return answer


def state_of(setup: Setup, stream: str) -> dict[str, Any]:
    return ask(setup, f"STREAM.INFO.{stream}")["state"]


@contextmanager
def streams_of_a_bus(brokers: Brokers) -> Iterator[tuple[Setup, Replay]]:
    with bus_on(brokers) as setup:
        wait_for_answer(setup, WRITE)
        replay = uvloop.run(Replay.record(setup))
        while len(setup.processes) > brokers.replicas:
            setup.stop_last()
        yield setup, replay


def measure(setup: Setup, case: Case, seconds: float, most: int = MOST_CALLS) -> Figures:
    for stream in case.emptied:
        ask(setup, f"STREAM.PURGE.{stream}")
    at_once, exchanges = (max(1, each // case.calls_at_a_time) for each in (AT_ONCE, most))
    clocks = (time.perf_counter, setup.cpu_seconds, time.process_time)
    before = [clock() for clock in clocks]
    calls = keep_busy(setup.nats, case.begin, at_once, seconds, exchanges)
    give_up = time.monotonic() + PATIENCE_SECONDS
    while case.drained and (left := state_of(setup, case.drained)["messages"]):
        if time.monotonic() > give_up:
            raise TimeoutError(f"{left} calls are still in the queue")
        time.sleep(0.02)
    elapsed, broker, client = (clock() - was for clock, was in zip(clocks, before, strict=True))
    return Figures(calls / elapsed, broker / calls * 1e6, broker / elapsed, client / elapsed)


def compare(label: str, sides: list[tuple[Setup, Case]], rounds: int, seconds: float) -> None:
    for side in sides:
        measure(*side, min(seconds, WARM_UP_SECONDS))
    measured = [[measure(*side, seconds) for side in sides] for _ in range(rounds)]
    for (_, case), own in zip(sides, zip(*measured, strict=True), strict=True):
        rate, cpu, broker, client = map(median, zip(*own, strict=True))
        print_row(label, case.name, f"{rate:,.0f}", f"{cpu:.1f}", f"{broker:.2f}", f"{client:.2f}")


def from_empty(setup: Setup, replay: Replay) -> list[Case]:
    config = ask(setup, f"STREAM.INFO.{LEDGER}")["config"]
    for name in SPREAD:
        subjects = [f"$KV.{name.removeprefix('KV_')}.>"]
        ask(setup, f"STREAM.CREATE.{name}", config | {"name": name, "subjects": subjects})
    turns = itertools.cycle(SPREAD)
    return [
        Case("Ledger", replay.ledger, (LEDGER,)),
        Case(f"{len(SPREAD)} ledgers", lambda to: replay.ledger(to, next(turns)), tuple(SPREAD)),
        Case("Records of repeats", replay.repeats, (KEYS,)),
        Case("One tool's queue", replay.queue, (), replay.calls_of_a_pull, replay.queue_stream),
        Case("Audit log", replay.audit, (AUDIT,), replay.calls_of_a_batch),
    ]


def from_filled(setup: Setup, replay: Replay) -> list[Case]:
    measure(setup, Case("Filling", replay.ledger, (LEDGER,)), 10 * PATIENCE_SECONDS, HELD)
    if (held := state_of(setup, LEDGER)["messages"]) != HELD:
        raise ValueError(f"the ledger holds {held} records after {HELD} calls")
    return [
        Case(f"Ledger of {HELD:,} records or more", replay.ledger),
        Case("The same, and each call removes one", replay.ledger_with_removal),
    ]


def report(rounds: int, seconds: float) -> None:
    print(f"\nOne stream at a time, {AT_ONCE} writes at once. {describe_disk()}")
    print("The client has one thread. It is no limit if the brokers' cores far exceed its own.")
    numbers = ["Calls/s", "Brokers' CPU µs/call", "Brokers' cores", "Client's cores"]
    print_head(["Brokers", "Stream"], numbers)
    for brokers in (OLDEST, DEFAULT, *DURABLE):
        version = subprocess.check_output([brokers.program, "--version"], text=True).split()[-1]
        with ExitStack() as stack:
            sides = []
            # Filling takes minutes when each write is synced. It gets a broker of its own, so that
            # its records do not weigh on the other streams.
            for cases_of in (from_empty,) if brokers in DURABLE else (from_empty, from_filled):
                setup, replay = stack.enter_context(streams_of_a_bus(brokers))
                sides += [(setup, case) for case in cases_of(setup, replay)]
            compare(f"{brokers.name}, {version}", sides, rounds, seconds)
