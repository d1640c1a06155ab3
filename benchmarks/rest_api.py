"""A GET through an OpenAPI entry, beside the same through FastMCP's OpenAPI server."""

import json
import sys
from collections.abc import Iterator

from benchmarks.harness.client import Scenario
from benchmarks.harness.rounds import compare_closely
from benchmarks.harness.setups import PROGRAMS, Setup, fastmcp_python, running
from benchmarks.harness.targets import Row

DOCUMENT = PROGRAMS / "echo_api.json"
GET = Scenario("A GET through an OpenAPI entry", answer='{"text":"%s"}')
TARGET = 2


def _start_api(setup: Setup) -> str:
    """Returns its URL. Each side has a copy, so that the copy's CPU time counts with that side."""
    setup.start_script("server", sys.executable, "echo_api.py")
    return f"http://127.0.0.1:{setup.port}"


def start_fastmcp(setup: Setup) -> None:
    url = _start_api(setup)
    setup.start_script("proxy", fastmcp_python(), "fastmcp_openapi.py", DOCUMENT, url)


def start_bus(setup: Setup) -> None:
    entry = {"openapi": str(DOCUMENT), "url": _start_api(setup), "prefix": ""}
    (setup.folder / "mcp.json").write_text(json.dumps({"mcpServers": {"echo": entry}}))
    setup.start_broker()
    setup.start_bridge()
    setup.start_worker("mcp.json")


def get(rounds: int, seconds: float) -> Iterator[Row]:
    with running("nothing") as proxy, running("nothing") as bus:
        start_fastmcp(proxy)
        start_bus(bus)
        sides = compare_closely({"bus": (bus, GET), "FastMCP": (proxy, GET)}, rounds, seconds)
    ratio = sides["bus"].calls_per_second / sides["FastMCP"].calls_per_second
    wanted = f"at least {TARGET}× the calls/s"
    note = "For the GET, the CPU of both sides includes that of the API, which is their server."
    yield Row(GET.name, wanted, f"{ratio:.2f}×", ratio >= TARGET, sides, note, is_charted=True)
