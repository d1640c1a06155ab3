"""A step that waits for an approver is seen to, and does not outlast its outer call."""

from tests.rig import wait_for
from tests.rig.clients import TASKS, http_client
from tests.rig.setups.orders import STEPS, count, mend, tell

CONFIG = """
[bridge]
hooks = ["asking.py"]
[approval]
by = ["operator"]
[roles.clerk]
tools = ["*"]
[callers.ann]
tokens = ["ann"]
roles = ["clerk"]
[callers.root]
tokens = ["root"]
roles = ["operator"]
"""
HOOKS = """
from toolbus_bridge import Hooks

hooks = Hooks()

@hooks.around("ship")
async def ask(call, proceed):
    return await proceed(call, approval="It goes abroad.")
"""


async def test_a_task_says_what_its_step_waits_for_and_a_cancel_withdraws_that(rig):
    rig.write("asking.py", HOOKS)
    rig.config(CONFIG)
    rig.worker("sagas.py")
    bridge = await rig.bridge(token="root").offers("order", "shipper", *STEPS)

    async def run(*command, token="ann"):
        _, out, err = await rig.run(*command, "--url", bridge.url, "--token", token)
        return " ".join((out + err).split())

    async def pending():
        return (await bridge.get("/admin/approvals")).json()["approvals"]

    async def says(task, words):
        return words in await run("tasks", task)

    async def waiting(tag, *steps):
        arguments, as_ann = {"tag": tag, "steps": steps}, {"Authorization": "Bearer ann"}
        task = (await bridge.call("order", arguments, TASKS, headers=as_ann))["taskId"]
        [approval] = await wait_for(pending)
        await wait_for(lambda: says(task, f"toolbus approvals approve {approval['id']}"))
        return task, approval["id"]

    task, approval = await waiting("cancelled", *STEPS)
    assert "a hook asked for it (It goes abroad)" in await run("calls", approval, token="root")
    assert "whole id" in await run("tasks", task[:8])
    await run("tasks", "cancel", task)
    await wait_for(lambda: says(task, "of its steps, charge ran;"))

    async def is_withdrawn():
        return not await pending()

    await wait_for(is_withdrawn)

    tell(rig, "nested", "ship", "hold")
    task, approval = await waiting("nested", "shipper")
    async with http_client(headers=bridge.headers) as http:
        await http.post(f"{bridge.base}/admin/approvals/{approval}/approve")
    await rig.noted(tag="nested", point="ship")

    async def is_only_working():
        return await run("tasks", task) == "Its status is working."

    await wait_for(is_only_working)
    mend(rig, "nested", "ship")
    await rig.noted(event="effect", tag="nested")
    assert count(rig, "cancelled") == {"charge": 1}
