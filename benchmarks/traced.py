"""The bus with every call traced and exported, beside the same bus without tracing."""

from collections.abc import Iterator

import httpx2

from benchmarks.harness.client import Scenario
from benchmarks.harness.rounds import compare_closely
from benchmarks.harness.setups import running
from benchmarks.harness.targets import Row

READ_ONLY = Scenario("Read-only, traced and exported")
SPANS_OF_A_CALL = ("tools/call", "send", "process", "execute_tool")
TARGET = 0.8


def traced(rounds: int, seconds: float) -> Iterator[Row]:
    with running("sink") as sink, running("bus") as untraced:
        url = f"http://127.0.0.1:{sink.port}/v1/traces"
        spent = sink.cpu_seconds()
        with running("bus", OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=url) as bus:
            entrants = {"traced": (bus, READ_ONLY), "untraced": (untraced, READ_ONLY)}
            sides = compare_closely(entrants, rounds, seconds)
        # The bridge and the worker have sent their last spans as they stopped.
        counts = httpx2.get(url, trust_env=False).json()
        sink_us = (sink.cpu_seconds() - spent) / bus.answered * 1e6
    ratio = sides["traced"].calls_per_second / sides["untraced"].calls_per_second
    arrived = sum(min(counts.get(name, 0), bus.answered) for name in SPANS_OF_A_CALL)
    expected = bus.answered * len(SPANS_OF_A_CALL)
    yield Row(
        READ_ONLY.name,
        f"at least {TARGET:g}× the calls/s, no span lost",
        # Rounded down, so that only all of them read as 100%.
        f"{ratio:.2f}×, {arrived * 1000 // expected / 10:g}% of spans",
        ratio >= TARGET and arrived == expected,
        sides,
        note=f"{arrived:,} of {expected:,} spans arrived, {len(SPANS_OF_A_CALL)} to a call. "
        f"Their sink took {sink_us:.0f} µs of CPU per call, which is not counted.",
    )
