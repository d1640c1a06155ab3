"""Nothing overtakes a write that is still running after its timeout, by the tools' own record."""

import secrets
import sys

import pytest

from tests.rig import FIXTURES, Process, error_kind, free_port, info, text

CONFIG = """
[tools."*"]
timeout = "300ms"
backoff = "0s"
breaker_failures = 0
[tools."*_put_one"]
concurrency = 1
[tools."*_put_or_else"]
retries = 0
fallback = ["standby"]
[tools."*_put_briefly"]
timeout = "2s"
deadline = "3s"
fallback = ["standby"]
[tools."*_charge"]
concurrency = 1
max_wait = "2s"
[tools."*_get"]
retries = 0
fallback = ["standby"]
[tools.standby]
timeout = "10s"
"""
MOUNTS = ["stdio", "http"]
everywhere = pytest.mark.parametrize("source", [*MOUNTS, "thread"])
mounted = pytest.mark.parametrize("source", MOUNTS)


@pytest.fixture(scope="module")
async def bridge(module_rig):
    rig, port = module_rig, free_port()
    rig.config(CONFIG)
    command = [sys.executable, FIXTURES / "servers/slow_writes.py", port]
    rig.adopt(Process(command, rig.folder / "http.log", rig.env, rig.folder))
    servers = {
        "stdio": rig.server("slow_writes.py"),
        "http": {"url": f"http://127.0.0.1:{port}/mcp"},
    }
    rig.worker("servers/slow_writes.py", rig.write("mcp.json", {"mcpServers": servers}))
    return await rig.bridge().offers("stdio_put", "http_put", "thread_put")


@pytest.fixture
def tag():
    return secrets.token_hex(4)


@pytest.fixture
def events(module_rig, tag):
    return lambda: [each["event"] for each in module_rig.journal() if each["tag"].startswith(tag)]


@everywhere
async def test_a_late_answer_is_the_calls_answer(bridge, source, tag, events):
    result = await bridge.call(f"{source}_put", {"tag": tag, "seconds": 0.8})
    assert events() == ["start", "end"]
    assert (text(result), info(result)["attempts"]) == (f"did {tag}", 1)


@everywhere
async def test_the_retry_waits_for_an_attempt_that_fails_late(bridge, source, tag, events):
    result = await bridge.call(f"{source}_put", {"tag": tag, "seconds": 0.8, "fail_first": True})
    assert events() == ["start", "end"] * 2 and text(result) == f"did {tag}"


@everywhere
async def test_so_does_the_fallback(bridge, source, tag, events):
    arguments = {"tag": tag, "seconds": 0.8, "fail_first": True}
    await bridge.call(f"{source}_put_or_else", arguments)
    assert events() == ["start", "end", "standby"]


@mounted
async def test_it_keeps_its_place_under_concurrency(bridge, source, tag, events):
    calls = [bridge.begin(f"{source}_put_one", {"tag": tag + n, "seconds": 0.6}) for n in "ab"]
    assert [text(await call) for call in calls] == [f"did {tag}a", f"did {tag}b"]
    assert events() == ["start", "end"] * 2


@mounted
async def test_so_does_one_whose_outcome_is_unknown(bridge, module_rig, source, tag, events):
    first = await bridge.call(f"{source}_charge", {"tag": tag, "until": f"{tag}-go"})
    assert error_kind(first) == "outcome_unknown"
    second = await bridge.call(f"{source}_charge", {"tag": f"{tag}b"})
    assert error_kind(second) == "unavailable"
    module_rig.write(f"{tag}-go", "")
    assert text(await bridge.call(f"{source}_charge", {"tag": f"{tag}c"})) == f"did {tag}c"
    assert events() == ["start", "end"] * 2


@everywhere
async def test_at_the_deadline_it_is_given_up_with_no_fallback(
    bridge, module_rig, source, tag, events
):
    result = await bridge.call(f"{source}_put_briefly", {"tag": tag, "until": f"{tag}-go"})
    if source in MOUNTS:
        await module_rig.noted(event="cancelled", tag=tag)
    seen = events()
    module_rig.write(f"{tag}-go", "")
    assert error_kind(result) == "timeout"
    assert seen == ["start", *["cancelled"] * (source in MOUNTS)]


@mounted
async def test_a_caller_still_stops_an_idempotent_one(bridge, module_rig, source, tag):
    worker = next(each for each in module_rig.processes if "worker" in each.command)
    timeouts = worker.log.count(f"Attempt 1 of {source}_put timed out")
    call = bridge.begin(f"{source}_put", {"tag": tag, "until": f"{tag}-go"})
    await worker.logged(f"Attempt 1 of {source}_put timed out", timeouts + 1)
    assert not module_rig.journal(event="cancelled", tag=tag)
    call.cancel()
    await module_rig.noted(event="cancelled", tag=tag)
    module_rig.write(f"{tag}-go", "")


@everywhere
async def test_a_read_moves_on_at_once(bridge, module_rig, source, tag):
    result = await bridge.call(f"{source}_get", {"tag": tag, "until": f"{tag}-go"})
    if source in MOUNTS:
        await module_rig.noted(event="cancelled", tag=tag)
    module_rig.write(f"{tag}-go", "")
    assert info(result)["served_by"].startswith("standby")


async def test_a_worker_that_stops_lets_it_finish(rig):
    rig.config('[tools."*"]\ntimeout = "300ms"')
    servers = {"stdio": rig.server("slow_writes.py")}
    worker = rig.worker(rig.write("mcp.json", {"mcpServers": servers}))
    bridge = await rig.bridge().offers("stdio_charge")
    result = await bridge.call("stdio_charge", {"tag": "paid", "until": "go"})
    assert error_kind(result) == "outcome_unknown"
    worker.popen.terminate()
    await worker.logged("Stopping once the calls in hand have finished")
    rig.write("go", "")
    assert await worker.ended() == 0
    assert [each["event"] for each in rig.journal()] == ["start", "end"]
