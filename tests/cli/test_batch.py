"""`toolbus batch`: its results, and starting it again."""

import json
import os
import pty
import resource
import shlex
import signal
import stat
import subprocess

import pytest

from tests.rig import TOOLBUS, free_port, text, wait_for
from tests.rig.docs import blocks
from tests.rig.processes import clean_environment
from tests.rig.setups.batches import Batch, line

CONFIG = """
[approval]
by = ["operator"]
[roles]
agent = { tools = ["*"], max_risk = 3 }
operator = {}
[callers]
root = { tokens = ["root"], roles = ["operator"] }
ada = { tokens = ["ada"], roles = ["agent"] }
bob = { tokens = ["bob"], roles = ["agent"] }
poor = { tokens = ["poor"], roles = ["agent"], budget = "3/day" }
[tools]
once.risk = 2
each.risk = 3
"""


@pytest.fixture(scope="module")
async def bridge(module_rig):
    module_rig.config(CONFIG)
    module_rig.worker("scripted.py", env={"TOOLS": "write once each"})
    return await module_rig.bridge(token="ada").offers("write", "once", "each")


@pytest.fixture
def batch(module_rig, bridge, request):
    return Batch(module_rig, bridge, request.node.name[5:45], "ada")


async def as_operator(batch, *command):
    status, out, err = await batch.rig.run(*command, "--url", batch.bridge.url, "--token", "root")
    assert status == 0, err
    return out


async def test_the_example_in_the_guide(rig):
    page = "docs/guides/batches.md"
    rig.write("tools.py", blocks("README.md", "python")[0])
    rig.write("calls.jsonl", blocks(page, "jsonl")[0])
    dev = rig.start("dev", "tools.py", "--port", port := free_port(), "--nats-port", free_port())
    await dev.logged("is ready")
    command, printed = blocks(page, "console")[0].split("\n", 1)
    assert await rig.run(*shlex.split(command)[2:], "--url", f"127.0.0.1:{port}") == (
        0,
        printed,
        "",
    )
    first = json.loads((rig.folder / "calls.results.jsonl").read_text().splitlines()[0])
    shown = json.loads(blocks(page, "json")[0])
    assert first.keys() == shown.keys() and text(first["result"]) == text(shown["result"])


async def test_each_line_gets_its_result_and_a_finished_batch_does_nothing(batch):
    twice = line("write", f"{batch.name} twice")
    batch.write(
        [
            line("write", f"{batch.name} keyed", id="first", key="my own"),
            twice,
            twice,
            line("write", f"{batch.name} says no", "no"),
            line("write", 7),
            line("write", f"{batch.name} in doubt", "transient"),
        ]
    )
    status, said = await batch.run()
    assert (
        status == 1
        and "3 of 6 succeeded, 1 failed, 1 failed but may have taken effect, 1 with" in said
    )
    assert batch.kinds == [None, None, None, "tool_error", "validation", "outcome_unknown"]
    first, _, _, refused, *_ = results = batch.results
    assert (first["id"], first["tool"]) == ("first", "write")
    assert refused["error"]["message"] == text(refused["result"]) == "there is no such city"
    assert batch.rig.journal(tag=f"{batch.name} keyed")[0]["key"] == "my own"
    assert {stat.S_IMODE(each.stat().st_mode) for each in (batch.output, batch.state)} == {0o600}
    effects = batch.effects
    assert sorted(effects.values()) == [1, 1, 1, 2]

    status, said = await batch.run()
    assert status == 1 and "has finished, so nothing was sent" in said
    assert json.loads((await batch.run("--json"))[1])["unknown"] == 1
    assert (batch.results, batch.effects) == (results, effects)

    batch.output.unlink()
    assert (await batch.run())[0] == 1
    assert batch.effects == effects and batch.kinds[5] == "outcome_unknown"

    batch.state.unlink()
    status, said = await batch.run()
    assert status == 2 and "may have run already" in said and batch.effects == effects
    batch.output.unlink()
    await batch.run()
    assert batch.effects[f"{batch.name} twice"] == 4


async def test_a_bad_file_sends_nothing_and_leaves_nothing(batch):
    for bad, cause in (({"tool": "wrote"}, "Did you mean 'write'?"), ([], "it is an array")):
        status, said = await batch.write([*batch.lines("write", 2), bad]).run()
        assert status == 2 and "line 3: " in said and cause in said
    batch.write(batch.lines("write", 2))
    for output in (batch.calls, batch.state, os.devnull):
        status, said = await batch.run("--output", output)
        assert status == 2 and "Name another --output" in said
    assert not (batch.effects or batch.state.exists() or batch.output.exists())


async def test_lines_can_be_moved_added_and_mended_but_one_that_ran_must_stay(batch):
    one, two, three, mended = batch.lines("write", 4)
    assert (await batch.write([one, line("write", 3), two]).run())[0] == 1
    reworded = dict(reversed(two.items()))
    status, said = await batch.write([three, reworded, mended, one]).run()
    assert status == 0 and "4 of 4 succeeded" in said
    assert list(batch.effects.values()) == [1] * 4

    status, said = await batch.write([three, two, mended, one | {"id": 1}]).run()
    assert status == 2 and "1 line that may have taken effect, numbered 1 " in said
    assert batch.effects.total() == 4


async def test_results_that_a_power_loss_took_are_fetched_again(batch):
    await batch.write(batch.lines("write", 20)).run()
    whole = batch.output.read_bytes()
    batch.output.write_bytes(whole[: len(whole) // 2 + 7] + bytes(100))
    assert (await batch.run("--output", batch.rig.write("notes", "mine")))[0] == 2
    # A wrong clock here must not make the keys seem old.
    assert (await batch.run(env={"FORK_CLOCK_AHEAD": "999999"}))[0] == 0
    batch.assert_each_ran_once(20)


async def test_only_one_process_and_one_caller_can_go_on(batch):
    gate = batch.rig.folder / "gate"
    running = batch.write(batch.lines("write", 3, f"until {gate}")).start()
    await wait_for(lambda: batch.effects)
    status, said = await batch.run()
    assert status == 2 and "This batch is running" in said

    running.popen.send_signal(signal.SIGINT)
    await running.logged("Ctrl-C again")
    running.popen.send_signal(signal.SIGINT)
    assert await running.ended() == 3
    gate.touch()
    status, said = await batch.run("--token", "bob")
    assert status == 2 and "begun by the caller ada, and you are bob" in said
    assert (await batch.run())[0] == 0
    batch.assert_each_ran_once(3)


async def test_a_full_disk_is_a_clean_stop(batch):
    batch.write(line("write", f"{batch.name} {n} {'x' * 20_000}") for n in range(20))
    done = subprocess.run(
        [*TOOLBUS, *batch.command()],
        cwd=batch.rig.folder,
        env=clean_environment(),
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000)),
    )
    assert done.returncode == 3 and f"Cannot write {batch.output.name}" in done.stderr
    assert batch.output.read_bytes().endswith(b"\n") and 0 < len(batch.results) < 20
    assert (await batch.run())[0] == 0
    batch.assert_each_ran_once(20)


def test_a_terminal_gets_a_bar(batch):
    ours, theirs = pty.openpty()
    command = [*TOOLBUS, *batch.write(batch.lines("write", 4)).command()]
    subprocess.run(
        command, cwd=batch.rig.folder, env=clean_environment(), stderr=theirs, check=True
    )
    shown = os.read(ours, 65536).decode()
    os.close(ours)
    os.close(theirs)
    assert "50%" in shown and "2 of 4 succeeded, 2 left" in shown


async def test_a_spent_budget_stops_it_and_leaves_the_rest(batch):
    batch.token = "poor"
    status, said = await batch.write(batch.lines("write", 30, "cost 1 ok")).run()
    assert status == 3 and "your budget of 3 is spent" in said
    assert batch.kinds == [None] * batch.effects.total() and len(batch.kinds) < 30


async def test_a_tool_that_needs_approval_gets_one_request_and_the_others_go_on(batch):
    batch.write([*batch.lines("once", 30), *batch.lines("write", 5, first=30)])
    status, said = await batch.run()
    assert status == 3 and "5 of 35 succeeded, 30 left" in said
    (asked,) = json.loads(await as_operator(batch, "approvals", "list", "--json"))
    assert f"approvals approve {asked['id']}" in said
    await as_operator(batch, "approvals", "approve", asked["id"])
    assert (await batch.run())[0] == 0
    batch.assert_each_ran_once(35)


async def test_it_can_wait_for_each_decision(batch):
    running = batch.write(batch.lines("each", 2)).start("--wait")

    async def open_requests():
        return json.loads(await as_operator(batch, "approvals", "list", "--json"))

    for decision in ("deny", "approve"):
        (asked,) = await wait_for(open_requests)
        await as_operator(batch, "approvals", decision, asked["id"])
    assert await running.ended() == 1
    assert batch.kinds == ["permission", None]


async def test_a_servers_own_error_and_a_question_end_their_lines(rig):
    rig.worker(rig.write("mcp.json", {"mcpServers": {"raw": rig.server("raw_server.py")}}))
    rig.worker("asking_tools.py")
    batch = Batch(rig, await rig.bridge().offers("raw_answer", "own_ask"), "calls")
    error = {"code": -32602, "message": "No.", "data": [1]}
    batch.write([{"tool": "raw_answer", "arguments": {"error": error}}, line("own_ask", "who")])
    assert (await batch.run())[0] == 1
    refused, asked = (each["error"] for each in batch.results)
    assert refused.items() >= (error | {"kind": "tool_error"}).items()
    assert "elicitation" in json.dumps(asked)
