"""A stdio server behind the bus, beside the same server behind a FastMCP proxy."""

import subprocess
from collections.abc import Iterator

from benchmarks.harness.client import Scenario
from benchmarks.harness.rounds import Figures, compare_closely
from benchmarks.harness.setups import fastmcp_python, running
from benchmarks.harness.targets import Row

READ_ONLY = Scenario("Read-only")
TARGET = 3


def mounted(rounds: int, seconds: float) -> Iterator[Row]:
    ratio, sides = _compare("quick mount", "quick proxy", rounds, seconds)
    case = "A mounted server that is not itself the limit"
    wanted = f"at least {TARGET}× the calls/s"
    yield Row(case, wanted, f"{ratio:.2f}×", ratio >= TARGET, sides, _note(), is_charted=True)

    # This server is what limits the bus, so its row has no target.
    ratio, sides = _compare("mount", "proxy", rounds, seconds)
    yield Row("The SDK's stdio server, mounted", "none", f"{ratio:.2f}×", None, sides)


def _compare(
    ours: str, theirs: str, rounds: int, seconds: float
) -> tuple[float, dict[str, Figures]]:
    with running(theirs) as proxy, running(ours) as bus:
        sides = compare_closely(
            {"bus": (bus, READ_ONLY), "FastMCP": (proxy, READ_ONLY)}, rounds, seconds
        )
    return sides["bus"].calls_per_second / sides["FastMCP"].calls_per_second, sides


def _note() -> str:
    ask = "from importlib.metadata import version; print(version('fastmcp'))"
    version = subprocess.check_output([fastmcp_python(), "-c", ask], text=True).strip()
    return f"The proxy is FastMCP {version}. The CPU of both sides includes the mounted server's."
