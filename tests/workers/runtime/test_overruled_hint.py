"""`idempotent = false` makes a tool a write everywhere, whatever its server says of it."""

from tests.rig import error_kind, text

CONFIG = """
[tools.stdio_get]
idempotent = false
timeout = "300ms"
concurrency = 1
max_wait = "2s"
"""


async def test_it_keeps_its_place_while_it_runs_on_after_its_timeout(rig):
    rig.config(CONFIG)
    rig.worker(rig.write("mcp.json", {"mcpServers": {"stdio": rig.server("slow_writes.py")}}))
    bridge = await rig.bridge().offers("stdio_get")
    first = await bridge.call("stdio_get", {"tag": "a", "until": "go"})
    second = await bridge.call("stdio_get", {"tag": "b"})
    rig.write("go", "")
    assert error_kind(first) == "outcome_unknown"
    assert [each["event"] for each in rig.journal(tag="b")] == []
    assert error_kind(second) == "unavailable"
    assert text(await bridge.call("stdio_get", {"tag": "c"})) == "did c"
    assert [each["event"] for each in rig.journal()] == ["start", "end"] * 2
