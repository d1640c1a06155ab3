"""The table of error kinds: what is retried, what falls back, and what the agent is told."""

import itertools
import secrets

import pytest

from tests.rig import SCRIPTED_BUG, error_kind, expect_traceback, info, text

CONFIG = """
[tools."*"]
backoff = "20ms"
retries = 2
timeout = "1s"
breaker_failures = 0

[tools."read*"]
idempotent = true
retry_if_error_matches = ["overloaded"]

[tools."*_backed"]
fallback = ["spare"]

[tools.read_slowly]
backoff = "400ms"

[tools.read_hurried]
timeout = "4s"
deadline = "4s"
fallback = ["spare"]
"""


@pytest.fixture(scope="module")
async def run(module_rig):
    rig = module_rig
    rig.config(CONFIG)
    tools = "read write read_backed write_backed read_slowly read_hurried"
    rig.worker("scripted.py", env={"TOOLS": tools})
    rig.worker("scripted.py", env={"TOOLS": "spare"})
    bridge = await rig.bridge().offers("read", "spare")

    async def run(tool, *steps, meta=None, **others):
        tag = secrets.token_hex(4)
        result = await bridge.call(tool, {"tag": tag, "script": {tool: steps, **others}}, meta)
        return result, rig.journal(tag=tag, event="start")

    return run


async def test_a_tool_that_fails_twice_succeeds_on_its_third_attempt(run):
    result, starts = await run("read_slowly", "transient", "transient", "ok")
    assert not result["isError"] and info(result)["attempts"] == len(starts) == 3
    first, second = (b["at"] - a["at"] for a, b in itertools.pairwise(starts))
    assert first >= 0.2 and second >= 0.4


@pytest.mark.parametrize(
    ("tool", "step", "kind", "attempts", "falls_back"),
    [
        ("read", "transient", "transient", 3, True),
        ("read", "reset", "transient", 3, True),
        ("read", "overloaded", "transient", 3, True),
        ("read", "sleep 30", "timeout", 3, True),
        ("read", "bug", "failed", 1, True),
        ("read", "exit", "failed", 1, True),
        ("read", "denied", "permission", 1, False),
        ("write", "missing", "not_found", 1, True),
        ("write", "harmless", "transient", 3, True),
        ("write", "throttled", "rate_limit", 3, True),
        ("write", "bug", "failed", 1, False),
        ("write", "transient", "outcome_unknown", 1, False),
        ("write", "reset", "outcome_unknown", 1, False),
        ("write", "sleep 30", "outcome_unknown", 1, False),
    ],
)
async def test_kinds(run, tool, step, kind, attempts, falls_back):
    expect_traceback(SCRIPTED_BUG)
    expect_traceback("SystemExit: 3")
    result, starts = await run(tool, step)
    assert (result["isError"], error_kind(result), len(starts)) == (True, kind, attempts)
    is_unsafe = tool == "write" and not falls_back
    assert ("may have taken effect" in text(result)) == is_unsafe
    assert "did not run" not in text(result) and "secret" not in text(result)

    result, starts = await run(f"{tool}_backed", step)
    expected = [f"{tool}_backed"] * attempts + ["spare"] * falls_back
    assert [start["tool"] for start in starts] == expected
    assert info(result)["served_by"] == expected[-1] and info(result)["attempts"] == len(expected)
    assert error_kind(result) == (None if falls_back else kind)
    assert len({start["pid"] for start in starts}) == 1 + falls_back


async def test_a_tools_own_error_is_an_answer(run):
    result, starts = await run("read_backed", "no")
    assert result["content"] == [{"type": "text", "text": "there is no such city"}]
    assert (result["isError"], error_kind(result), len(starts)) == (True, None, 1)


async def test_a_rate_limit_error_is_retried_after_its_time(run):
    result, (first, second) = await run("write", "throttled", "ok")
    assert not result["isError"] and second["at"] - first["at"] >= 0.4


async def test_progress_restarts_the_timeout(run):
    result, starts = await run("write", "progress 8")
    assert not result["isError"] and len(starts) == 1


async def test_the_caller_can_shorten_the_deadline(run):
    result, starts = await run("read", "progress 100", meta={"toolbus/deadline-seconds": 1.5})
    assert (error_kind(result), len(starts)) == ("timeout", 1)


async def test_an_early_link_leaves_time_for_the_later_ones(run):
    result, _ = await run("read_hurried", "sleep 30")
    assert info(result)["served_by"] == "spare" and not result["isError"]


async def test_a_chain_that_fails_names_every_link(run):
    expect_traceback(SCRIPTED_BUG)
    result, _ = await run("read_backed", "bug", spare=["transient"])
    assert error_kind(result) == "outcome_unknown"
    assert "read_backed failed" in text(result) and "its fallback spare" in text(result)
