"""What `toolbus dev` keeps from one run to the next, and what it starts afresh."""

import json
import subprocess

import pytest

from tests.rig import (
    SCRIPTED_BUG,
    error_kind,
    expect_traceback,
    free_port,
    info,
    program,
    rpc,
    text,
    wait_for,
)
from tests.rig.clients import TASKS
from tests.rig.setups.dev import dev, scripted

KEY = {"toolbus/idempotency-key": "once"}
TOOL = """
@tools.tool({options})
def {name}({parameter}: str = "") -> str:
    "A tool."
    {body}
"""


async def command(rig, bus, *args):
    status, out, err = await rig.run(*args, "--url", bus.base)
    assert status == 0, err
    return out


def write_tools(rig, *tools):
    usual = {"options": "", "parameter": "a", "body": "return 'fine'"}
    head = "from toolbus import *\nfrom toolbus_workers import Toolset\ntools = Toolset()\n"
    rig.write("tools.py", head + "".join(TOOL.format(**usual | each) for each in tools))


async def test_keys_tasks_dead_letters_and_the_audit_log_outlive_it(rig):
    expect_traceback(SCRIPTED_BUG)
    rig.config('[bridge]\ntask_after = "100ms"')
    subprocess.run([program("git"), "init", "-q"], cwd=rig.folder, check=True)
    first = await scripted(rig)
    paid = await first.call("write", {"tag": "paid"}, KEY)
    failed = await first.call("write", {"tag": "failed", "script": {"write": ["bug"]}})
    await command(rig, first, "pause", "queued")
    task = await first.call("queued", {"tag": "later"}, TASKS)
    assert await first.stop() == 0

    second = await scripted(rig)
    assert text(await second.call("write", {"tag": "paid"}, KEY)) == text(paid)
    assert len(rig.journal(tag="paid", event="start")) == 1
    assert info(failed)["id"] in await command(rig, second, "dead", "list", "--json")
    assert info(failed)["id"] in await command(rig, second, "audit", "--json")
    await command(rig, second, "resume", "queued")

    async def result():
        asked = {"taskId": task["taskId"], "_meta": TASKS}
        return (await rpc(second.url, "tasks/get", asked))["result"].get("result")

    assert text(await wait_for(result)) == "queued did later"
    assert (rig.folder / ".toolbus").stat().st_mode & 0o777 == 0o700
    untracked = subprocess.check_output([program("git"), "status", "-suall"], cwd=rig.folder)
    assert b"toolbus.toml" in untracked and b".toolbus" not in untracked


@pytest.mark.parametrize("how", ["terminate", "kill"])
async def test_each_run_serves_the_tools_as_they_are_now(rig, how):
    broken = {"name": "mended", "options": "read_only=True, retries=0, breaker_failures=1"}
    shaped = {"name": "shaped", "options": "version='1.0.0'"}
    write_tools(rig, {"name": "old"}, shaped, broken | {"body": "raise TransientError"})
    first = await dev(rig, "tools.py")
    assert error_kind(await first.call("mended")) == "transient"
    assert "breaker is open" in text(await first.call("mended"))
    getattr(first.popen, how)()
    await first.ended()

    write_tools(rig, {"name": "renamed"}, shaped | {"parameter": "b"}, broken)
    second = await dev(rig, "tools.py")
    assert set(await second.tools()) == {"renamed", "shaped", "mended"}
    assert text(await second.call("shaped", {"b": "x"})) == "fine"
    assert text(await second.call("mended")) == "fine"
    health = await second.health()
    assert (health["workers"], health["problems"]) == (1, [])


async def test_a_folder_that_is_named_remembers_versions_and_may_hold_other_files(rig):
    shaped = {"name": "shaped", "options": "version='1.0.0'"}
    write_tools(rig, {"name": "old"}, shaped)
    rig.folder.chmod(0o755)
    assert await (await dev(rig, "tools.py", "--data", ".")).stop() == 0
    write_tools(rig, {"name": "renamed"}, shaped | {"parameter": "b"})
    second = await dev(rig, "tools.py", "--data", ".")
    assert set(await second.tools()) == {"renamed"}
    assert "breaks calls" in json.dumps(await second.health())
    assert rig.folder.stat().st_mode & 0o777 == 0o755 and not (rig.folder / ".gitignore").exists()
    assert (rig.folder / "jetstream").stat().st_mode & 0o777 == 0o700


async def test_a_second_one_is_told_what_to_do_and_a_throwaway_one_leaves_nothing(rig):
    throwaway = await scripted(rig, "--no-data")
    assert not (rig.folder / ".toolbus").exists()
    first = await scripted(rig)
    status, _, said = await rig.run("dev", "--port", first.port, "--nats-port", free_port())
    assert status == 1 and len(said.splitlines()) == 1
    assert all(words in said for words in (str(first.pid), "--no-data", "--data", "--port"))
    for each in (first, throwaway):
        assert text(await each.call("write", {"tag": "on"})) == "write did on"


@pytest.mark.parametrize(
    ("args", "words"),
    [(["--data", "a", "--no-data"], "not both"), (["--data", "journal"], "--no-data")],
)
async def test_a_folder_that_cannot_be_used_is_named(rig, args, words):
    status, _, said = await rig.run("dev", *args, "--port", free_port(), "--nats-port", free_port())
    assert status and words in said and "Traceback" not in said


async def test_the_file_tools_keep_out_of_it(rig):
    rig.config('[builtin.files]\nroots = ["."]\n[tools."*"]\nrisk = 1')
    bus = await dev(rig, "builtin")
    assert error_kind(await bus.call("read_file", {"path": "journal"})) is None
    assert error_kind(await bus.call("read_file", {"path": ".toolbus/.gitignore"})) == "permission"
