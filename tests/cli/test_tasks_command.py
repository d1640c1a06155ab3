"""`toolbus tasks`."""

import json

import pytest

from tests.rig import wait_for
from tests.rig.clients import TASKS, bearer

CONFIG = """
bridge.task_after = "0s"
approval.by = ["operator"]
roles = { agent = { tools = ["*"], max_risk = 3 }, operator = {} }
tools = { read.idempotent = true, risky.risk = 3 }
[callers]
root = { tokens = ["root"], roles = ["operator"] }
ada = { tokens = ["ada"], roles = ["agent"] }
bob = { tokens = ["bob"], roles = ["agent"] }
"""


@pytest.fixture
async def bridge(rig):
    rig.config(CONFIG)
    rig.worker("scripted.py", env={"TOOLS": "read risky"})
    return await rig.bridge(token="ada").offers("read", "risky")


async def test_a_caller_lists_shows_and_cancels_its_own_tasks_and_no_others(rig, bridge):
    async def start(tool, step, token="ada"):
        arguments = {"tag": token, "script": {tool: [step]}}
        return (await bridge.call(tool, arguments, TASKS, bearer(token)))["taskId"]

    async def run(*words, token="ada"):
        return await rig.run(*words, "--url", bridge.url, "--token", token)

    async def listed(*options, token="ada"):
        return json.loads((await run("tasks", "--json", *options, token=token))[1])

    async def stand(*expected):
        async def as_expected():
            found = (await listed())["tasks"]
            return [(e["id"], e["tool"], e["status"], e["detail"]) for e in found] == [*expected]

        await wait_for(as_expected)

    assert await run("tasks") == (0, "You have no tasks.\n", "")
    done, slow = await start("read", "until gate"), await start("read", "until never")
    held, bobs = await start("risky", "ok"), await start("read", "until never", "bob")
    rig.write("gate", "")
    has_ended = (done, "read", "completed", None)
    await stand((held, "risky", "working", "approval"), (slow, "read", "working", None), has_ended)
    head, newest, *_ = (await run("tasks"))[1].splitlines()
    assert head.split() == ["ID", "TOOL", "STATUS", "AGE"]
    assert newest.split()[:4] == [held, "risky", "working", "(approval)"]

    first = await listed("--limit", 2)
    rest = await listed("--cursor", first["cursor"])
    assert [each["id"] for each in first["tasks"] + rest["tasks"]] == [held, slow, done]
    assert rest["cursor"] is None

    assert [each["id"] for each in (await listed(token="bob"))["tasks"]] == [bobs]
    for verb in ("show", "cancel"):
        status, _, said = await run("tasks", verb, slow, token="bob")
        assert status == 1 and "no such task" in said

    assert await run("tasks", done) == (0, "read did ada\n", "")
    assert (await run("tasks", slow))[:2] == (3, "Its status is working.\n")
    assert (await run("tasks", "cancel", slow))[0] == 0
    await run("approvals", "approve", held, token="root")
    await stand((held, "risky", "completed", None), (slow, "read", "cancelled", None), has_ended)
    assert await run("tasks", held) == (0, "risky did ada\n", "")
    assert (await run("tasks", slow))[0] == 1
