"""The check for tracebacks finds each kind, blames the right test, and excuses what is named."""

import re
import subprocess
import sys
import textwrap

import pytest

from tests.rig import ROOT, Process, expect_traceback
from tests.rig.tracebacks import crashes_in, watch

FAIL = "def fail(): raise KeyError('a')\n"
IN_A_TASK = """
import asyncio
async def run(): fail()
async def main(): asyncio.create_task(run()); await asyncio.sleep(0)
asyncio.run(main())
"""


def logged_by(script):
    command = [sys.executable, "-c", FAIL + script]
    return subprocess.run(command, capture_output=True, text=True).stderr


@pytest.mark.parametrize(
    ("script", "summaries"),
    [
        ("import sys; print('ERROR: KeyError', file=sys.stderr)", []),
        ("fail()", ["KeyError: 'a'"]),
        ("import threading; threading.Thread(target=fail).start()", ["KeyError: 'a'"]),
        ("class A:\n def __del__(self): fail()\nA()", ["KeyError: 'a'"]),
        (IN_A_TASK, ["Task exception was never retrieved", "KeyError: 'a'"]),
        ("try: fail()\nexcept KeyError: raise OSError('b\\nc')", ["OSError: b"]),
        ("try: fail()\nexcept KeyError as a: raise OSError('b') from a", ["OSError: b"]),
        (
            "try: fail()\nexcept KeyError as a: raise ExceptionGroup('b', [a]) from None",
            ["ExceptionGroup: b (1 sub-exception)"],
        ),
    ],
)
def test_each_kind_is_found_also_where_a_worker_passes_it_on(script, summaries):
    log = logged_by(script)
    relayed = re.sub(r"(?m)^", "2026-01-01 12:00:00,000 INFO    worker: [raw] ", log.strip())
    relayed = re.sub(r"(?m)^.*\] \n", "", relayed).replace("\n", "\nThe worker's own line.\n")
    for each in (log, relayed):
        assert [crash.summary for crash in crashes_in(each)] == summaries
    assert [crash.summary for crash in crashes_in(log * 2)] == summaries * 2


def test_a_traceback_that_was_cut_off_counts():
    assert crashes_in('Traceback (most recent call last):\n  File "a.py", line 1')


async def test_a_restart_is_watched_and_nothing_is_reported_twice(tmp_path):
    process = Process([sys.executable, "-c", FAIL + "fail()"], tmp_path / "log")
    await process.ended()
    assert len(watch.unexpected()) == 1 and not watch.unexpected()
    process.start()
    await process.ended()
    assert len(watch.unexpected()) == 1


async def test_a_command_is_watched_though_its_output_is_not_kept(rig):
    rig.write("tools.py", FAIL + "import threading; threading.Thread(target=fail).run()")
    await rig.run("worker", "tools.py", "--log-level", "debug", *rig.options)
    (report,) = watch.unexpected()
    assert "KeyError: 'a'" in report


@pytest.mark.parametrize(
    ("expected", "script", "left"),
    [
        ("KeyError: 'a'", "fail()", 0),
        ("KeyError: ...", "fail()", 0),
        ("KeyError", "fail()", 1),
        ("KeyError: 'b'", "fail()", 1),
        ("KeyError: 'a'", "try: fail()\nfinally: 1 / 0", 1),
        ("KeyError: 'a'", IN_A_TASK, 1),
    ],
)
async def test_only_the_exception_that_is_named_is_excused(tmp_path, expected, script, left):
    expect_traceback(expected)
    await Process([sys.executable, "-c", FAIL + script], tmp_path / "log").ended()
    assert len(watch.unexpected()) == left


@pytest.mark.parametrize("blanket", ["", "...", "...Error: a"])
def test_there_is_no_blanket_allowance(blanket):
    with pytest.raises(AssertionError, match="name the exception"):
        expect_traceback(blanket)


def test_of_the_tests_that_share_a_worker_the_one_that_broke_it_fails(tmp_path):
    tests = """
        import pytest
        from tests.rig import expect_traceback

        BUG = ("write", {"tag": "", "script": {"write": ["bug"]}})

        @pytest.fixture(scope="module")
        async def bridge(module_rig):
            module_rig.worker("scripted.py", env={"TOOLS": "write"})
            return await module_rig.bridge().offers("write")

        async def test_expects(bridge):
            expect_traceback("KeyError: 'a secret detail'")
            await bridge.call(*BUG)

        async def test_breaks(bridge):
            await bridge.call(*BUG)

        async def test_is_innocent(bridge):
            await bridge.call("write", {"tag": ""})

        @pytest.fixture
        async def bad_ending(bridge):
            yield
            await bridge.call(*BUG)

        async def test_ends_badly(bad_ending):
            pass
    """
    (file := tmp_path / "test_shared.py").write_text(textwrap.dedent(tests))
    options = ["-c", ROOT / "pyproject.toml", "-p", "tests.conftest", "-p", "no:cacheprovider"]
    command = [sys.executable, "-m", "pytest", *options, "--basetemp", tmp_path / "temp", file]
    said = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    blamed = re.findall(r"(?m)^(FAILED|ERROR) \S*::(\w+)", said)
    assert blamed == [("FAILED", "test_breaks"), ("ERROR", "test_ends_badly")], said
    assert "3 passed" in said and "write raised an exception" in said
