"""The commands, in a Python that lacks what Windows lacks."""

import asyncio
import json

import pytest

from tests.rig.setups.windows import AWKWARD, run
from toolbus_cli import main
from toolbus_cli.commands.windows import NEED_UNIX


@pytest.fixture(scope="module")
def bridge(module_rig):
    module_rig.config('workers.some.tools = ["other"]')
    module_rig.worker("shapes.py")
    return asyncio.run(module_rig.bridge().offers("echo"))


def test_every_other_command_works_and_text_stays_as_it_is(bridge, module_rig):
    lines = """tools, versions, status, calls list, check, export anthropic, dead list, audit,
        approvals list, pins list, pause echo, resume echo, limit echo --rate 9/s, controls,
        reset-breaker echo, empty-cache echo,
        callers, storage, credentials list, drain --help, forget --help,
        batch calls.jsonl, tasks"""
    module_rig.write("calls.jsonl", {"tool": "echo", "arguments": {"text": AWKWARD}})
    commands = [["call", "echo", json.dumps({"text": AWKWARD})], *map(str.split, lines.split(","))]
    commands = [*([*each, "--url", bridge.url] for each in commands), ["nats-config"]]
    assert {each[0] for each in commands} == main.commands.keys() - {*NEED_UNIX, "connect"}

    printed, said = run(module_rig.folder, *commands)
    assert printed.startswith(f"{AWKWARD}\n")
    endings = [line for line in said.splitlines() if " ended with " in line]
    # `check` finds no examples to run.
    assert endings == [f"{n} ended with {2 if n == 'check' else 0}" for n, *_ in commands], said


def test_a_command_that_needs_unix_says_so_and_still_has_help(tmp_path):
    commands = [[name] if name in ("demo", "bridge") else [name, "x"] for name in NEED_UNIX]
    printed, said = run(tmp_path, *commands, ["dev", "--help"])
    lines = said.splitlines()
    for name, error, ending in zip(NEED_UNIX, lines[:-1:2], lines[1::2], strict=True):
        assert error.startswith(f"Error: `toolbus {name}` needs Linux, macOS or WSL")
        assert ending == f"{name} ended with 1"
    assert "--nats-port" in printed and not list(tmp_path.iterdir())
