"""Callers, and a server that keeps state for each of them."""

import os
import signal

import psutil

from tests.rig import as_repeat, info, rpc, text, wait_for
from tests.rig.clients import TASKS
from tests.rig.setups.affinity import is_told

CONFIG = "".join(
    f'[callers.{name}]\ntokens = ["{name}-old", "${{SUFFIX}}{name}"]\n' for name in "abc"
)
CONFIG += '[callers.root]\ntokens = ["root"]\nroles = ["operator"]\n'
ENV = {"SUFFIX": "token-"}


def as_(caller):
    return {"Authorization": f"Bearer token-{caller}"}


async def stateful(rig, workers, **entry):
    rig.config(CONFIG)
    server = rig.server("raw_server.py", "notes", prefix="", stateful=True, **entry)
    file = rig.write("mcp.json", {"mcpServers": {"notes": server}})
    started = [rig.worker(file) for _ in range(workers)]
    bridges = [rig.bridge(env=ENV, token="root"), rig.bridge(env=ENV, token="root")]
    for worker in started:
        await worker.logged("Serving")
    for bridge in bridges:
        await bridge.sees_workers(workers)
    return file, started, bridges


async def notes(bridge, caller, add=None):
    return await bridge.call("notes", {"add": add} if add else {}, headers=as_(caller))


def instance(rig):
    return psutil.Process(rig.journal(tool="notes")[-1]["pid"])


async def test_each_caller_keeps_its_own_state_until_its_worker_dies(rig):
    file, workers, bridges = await stateful(rig, 2)
    await notes(bridges[0], "a", "mine")
    home = instance(rig).ppid()
    for _ in range(2):
        await rig.worker(file).logged("Serving")
    for bridge in bridges * 3:
        assert [text(await notes(bridge, caller)) for caller in "ab"] == ["mine", ""]

    keyed = ("notes", {}, {"toolbus/idempotency-key": "k"}, as_("a"))
    before = await bridges[0].call(*keyed)
    next(worker for worker in workers if worker.pid == home).kill()
    await bridges[0].sees_workers(3)
    assert await bridges[0].call(*keyed) == as_repeat(before)
    told = await notes(bridges[1], "a", "anew")
    assert text(told) == "anew" and is_told(told)
    assert not is_told(await notes(bridges[0], "a"))

    os.kill(instance(rig).pid, signal.SIGKILL)
    await wait_for(lambda: any("for a: it exited" in each.log for each in rig.processes))
    told = await notes(bridges[0], "a")
    assert text(told) == "" and is_told(told)


async def test_instances_are_bounded_and_closed_when_idle(rig):
    _, _, (bridge, _) = await stateful(rig, 1, maxInstances=1, idleTimeout="2s")
    await notes(bridge, "a", "mine")
    process = instance(rig)
    assert text(await notes(bridge, "b", "yours")) == "yours" and not process.is_running()
    process = instance(rig)
    await wait_for(lambda: not process.is_running())
    told = await notes(bridge, "b")
    assert text(told) == "" and is_told(told)


async def test_the_longest_names_still_fit_a_consumers_name(rig):
    server = rig.server("raw_server.py", "notes", "long-version", stateful=True)
    rig.worker(rig.write("mcp.json", {"mcpServers": {"n" * 300: server}}))
    bridge = await rig.bridge().offers()
    (name,) = await wait_for(bridge.tools)
    result = await bridge.call(name, {"add": "kept"})
    assert text(result) == "kept" and len(name) == len(info(result)["version"]) == 64


async def test_keys_and_tasks_belong_to_their_caller(rig):
    rig.config(CONFIG + '[bridge]\ntask_after = "0s"')
    await rig.worker("shapes.py").logged("Serving")
    bridge = rig.bridge(env=ENV, token="root")
    await bridge.sees_workers(1)
    for headers in ({}, as_("nobody"), {"Authorization": "Basic token-a"}):
        assert "bearer token" in (await rpc(bridge.url, "tools/list", {}, headers))["error"]
    bridge.headers = {}
    assert (await bridge.get("/admin/dead")).status_code == 401
    assert "--token" in (await rig.run("tools", "--url", bridge.base))[2]

    callers = [as_("a"), {"Authorization": "bearer a-old"}, as_("b")]
    key = {"toolbus/idempotency-key": "k"}
    first, rotated, other = [await bridge.call("about", {}, key, each) for each in callers]
    assert as_repeat(first) == rotated and info(other)["id"] != info(first)["id"]
    assert [each["structuredContent"]["caller"] for each in (first, other)] == ["a", "b"]

    task = await bridge.call("blocking", {"tag": "t"}, TASKS, as_("a"))
    params = {"taskId": task["taskId"], "_meta": TASKS}
    assert "result" in await rpc(bridge.url, "tasks/get", params, as_("a"))
    assert "error" in await rpc(bridge.url, "tasks/get", params, as_("b"))
