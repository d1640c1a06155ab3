"""The bus beside the SDK's own server called directly, and beside a FastMCP proxy."""

import subprocess
from collections.abc import Iterator
from dataclasses import replace

import httpx2

from benchmarks.harness.client import LEGACY, MODERN, Scenario
from benchmarks.harness.rounds import Figures, compare
from benchmarks.harness.setups import fastmcp_python, running
from benchmarks.harness.targets import Row

READ_ONLY = Scenario(f"Read-only, {MODERN} client")
OLDER_CLIENT = Scenario(f"Read-only, {LEGACY} client", protocol=LEGACY)
NOT_IDEMPOTENT = Scenario("Not idempotent", tool="echo_once")
SPANS_OF_A_CALL = ("tools/call", "send", "process", "execute_tool")


def _faster(case: str, target: float, sides: dict[str, Figures]) -> Row:
    bus, baseline = sides.values()
    ratio = bus.calls_per_second / baseline.calls_per_second
    wanted = f"at least {target:g}× the calls/s"
    return Row(case, wanted, f"{ratio:.2f}×", ratio >= target, sides, is_charted=True)


def untraced(rounds: int, seconds: float) -> Iterator[Row]:
    with running("direct") as direct, running("bus") as bus:
        for scenario, target in {READ_ONLY: 2.5, OLDER_CLIENT: 2, NOT_IDEMPOTENT: 1.5}.items():
            entrants = {"bus": (bus, scenario), "direct": (direct, scenario)}
            yield _faster(scenario.name, target, compare(entrants, rounds, seconds))


def traced(rounds: int, seconds: float) -> Iterator[Row]:
    with running("sink") as sink, running("direct") as direct:
        url = f"http://127.0.0.1:{sink.port}/v1/traces"
        spent = sink.cpu_seconds()
        with running("bus", OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=url) as bus:
            entrants = {"bus": (bus, READ_ONLY), "direct": (direct, READ_ONLY)}
            row = _faster("Read-only, traced and exported", 1, compare(entrants, rounds, seconds))
        # The bridge and the worker have sent their last spans as they stopped.
        counts = httpx2.get(url, trust_env=False).json()
        sink_us = (sink.cpu_seconds() - spent) / bus.answered * 1e6
    arrived = sum(min(counts.get(name, 0), bus.answered) for name in SPANS_OF_A_CALL)
    expected = bus.answered * len(SPANS_OF_A_CALL)
    yield replace(
        row,
        target=f"{row.target}, no span lost",
        # Rounded down, so that only all of them read as 100%.
        measured=f"{row.measured}, {arrived * 1000 // expected / 10:g}% of spans",
        is_met=row.is_met and arrived == expected,
        note=f"{arrived:,} of {expected:,} spans arrived, {len(SPANS_OF_A_CALL)} to a call. "
        f"Their sink took {sink_us:.0f} µs of CPU per call, which is not counted.",
    )


def mounted(rounds: int, seconds: float) -> Iterator[Row]:
    ask = "from importlib.metadata import version; print(version('fastmcp'))"
    version = subprocess.check_output([fastmcp_python(), "-c", ask], text=True).strip()
    with running("proxy") as proxy, running("mount") as bus:
        sides = compare({"bus": (bus, READ_ONLY), "FastMCP": (proxy, READ_ONLY)}, rounds, seconds)
    note = f"The proxy is FastMCP {version}. The CPU of both sides includes the mounted server's."
    yield replace(_faster("A mounted stdio server", 3, sides), note=note)


def one_connection(rounds: int, seconds: float) -> Iterator[Row]:
    alone, target = Scenario("One connection", connections=1), 1.5
    with running("direct") as direct, running("bus") as bus:
        sides = compare({"bus": (bus, alone), "direct": (direct, alone)}, rounds, seconds)
    ours, theirs = (each.p50_ms for each in sides.values())
    measured = f"{ours / theirs:.2f}× ({ours:.2f} / {theirs:.2f} ms)"
    wanted = f"at most {target:g}× the median latency"
    yield Row(alone.name, wanted, measured, ours / theirs <= target, sides)
