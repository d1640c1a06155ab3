"""Servers behind a URL that ask for a pause."""

import time
from email.utils import formatdate

import pytest

from tests.rig import error_kind, info, text
from tests.rig.services.upstream import Upstream, problem, refuse

# A pause lasts, so each test has a mount of its own. Its name is also its X-Key.
PATHS = {"older": "older", "sse": "sse"} | dict.fromkeys(
    ("modern", "date", "greedy", "vague", "read", "wordy", "write", "down", "patient"), "modern"
)
CONFIG = """
[tools."*"]
retries = 0
max_wait = "3s"
[tools."*_sized"]
idempotent = true
[tools.patient_append]
retries = 1
backoff = "10ms"
"""


@pytest.fixture(scope="module")
async def upstream(module_rig):
    upstream = Upstream(module_rig)
    await upstream.logged("Uvicorn running")
    return upstream


@pytest.fixture(scope="module")
async def bridge(module_rig, upstream):
    module_rig.config(CONFIG)
    servers = {key: upstream.entry(path, headers={"X-Key": key}) for key, path in PATHS.items()}
    module_rig.worker(module_rig.write("mcp.json", {"mcpServers": servers}))
    return await module_rig.bridge().offers(*(f"{key}_append" for key in PATHS))


async def assert_paused(bridge, tool, arguments):
    result = await bridge.call(tool, arguments)
    assert error_kind(result) == "rate_limit" and info(result)["attempts"] == 0


@pytest.mark.parametrize("key", ["modern", "older", "sse"])
async def test_429_pauses_the_tool_and_tells_the_caller_for_how_long(bridge, upstream, key):
    await refuse(upstream, key, 429, "120", "tools/call" if key == "modern" else "POST")
    result = await bridge.call(f"{key}_append", {"tag": key})
    assert info(result)["error"] == {"kind": "rate_limit", "retry_after": 120}
    await assert_paused(bridge, f"{key}_append", {"tag": key})


@pytest.mark.parametrize("key", ["date", "greedy"])
async def test_a_pause_is_15_minutes_at_most(bridge, upstream, key):
    after = formatdate(time.time() + 86400, usegmt=True) if key == "date" else "86400"
    await refuse(upstream, key, 429, after)
    assert info(await bridge.call(f"{key}_append", {"tag": key}))["error"]["retry_after"] == 900


async def test_429_with_an_unreadable_time_is_still_a_rate_limit(bridge, upstream):
    await refuse(upstream, "vague", 429, "soon")
    assert info(await bridge.call("vague_append", {"tag": "t"}))["error"] == {"kind": "rate_limit"}


async def test_the_retry_comes_no_sooner_than_asked(bridge, upstream, module_rig):
    await refuse(upstream, "patient", 429, "1")
    assert text(await bridge.call("patient_append", {"tag": "patient"})) == "appended"
    (refused,), (ran,) = module_rig.journal(key="patient"), module_rig.journal(tag="patient")
    assert ran["at"] >= refused["at"] + 1


@pytest.mark.parametrize("key", ["read", "wordy"])
async def test_503_with_a_time_pauses_an_idempotent_tool(bridge, upstream, key):
    await refuse(upstream, key, 503, "120", code=-32000 if key == "wordy" else None)
    result = await bridge.call(f"{key}_sized", {"size": 1})
    assert info(result)["error"] == {"kind": "rate_limit", "retry_after": 120}
    assert "did not run" not in text(result)
    await assert_paused(bridge, f"{key}_sized", {"size": 1})


async def test_503_leaves_a_write_unknown_but_holds_back_the_next(bridge, upstream):
    await refuse(upstream, "write", 503, "120")
    assert error_kind(await bridge.call("write_append", {"tag": "t"})) == "outcome_unknown"
    await assert_paused(bridge, "write_append", {"tag": "t"})


async def test_503_without_a_time_is_a_fault_and_pauses_nothing(bridge, upstream):
    await refuse(upstream, "down", 503, None)
    assert error_kind(await bridge.call("down_sized", {"size": 1})) == "transient"
    assert text(await bridge.call("down_sized", {"size": 1})) == "x"


@pytest.mark.parametrize(("path", "method"), [("modern", "server/discover"), ("sse", "GET")])
async def test_a_refused_handshake_is_repeated_no_sooner_than_asked(
    rig, module_rig, upstream, path, method
):
    key = f"late-{path}"
    await refuse(upstream, key, 429, "3", method)
    bridge = await rig.bridge().offers()
    entry = upstream.entry(path, headers={"X-Key": key}, type="sse" if path == "sse" else "http")
    rig.worker(rig.write("mcp.json", {"mcpServers": {"late": entry}}))
    assert "HTTP 429, and asks for a pause of 3 s" in await problem(bridge, "late")
    await bridge.offers("late_header")
    assert time.time() >= module_rig.journal(key=key)[0]["at"] + 3
    version = text(await bridge.call("late_header", {"name": "mcp-protocol-version"}))
    assert (version == "2026-07-28") == (path == "modern")
