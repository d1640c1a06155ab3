"""The workers: what each holds, and what became of it."""

import re

import pytest
from playwright.async_api import expect

from tests.rig import wait_for
from tests.rig.clients import TASKS


async def busy_worker(rig, bridge, tool, calls=1):
    """The process, its id, the ids of its calls, and the file that lets them finish."""
    worker, gate = rig.worker("scripted.py", env={"TOOLS": tool}), rig.folder / tool
    await bridge.offers(tool)
    script = {tool: [f"until {gate}"]}
    ids = [
        (await bridge.call(tool, {"tag": str(n), "script": script}, TASKS))["taskId"]
        for n in range(calls)
    ]
    await rig.noted(calls, tool=tool)
    workers = (await bridge.get("/admin/workers")).json()["workers"]
    (name,) = (each["id"] for each in workers if each["tools"] == [tool])
    return worker, name, ids, gate


def row(console, card, name):
    return console.main.get_by_role("region", name=card).get_by_role("row").filter(has_text=name)


@pytest.mark.parametrize("how", ["console", "command", "sigterm"])
async def test_a_busy_worker_drains_with_its_calls(console, bridge, module_rig, how):
    worker, name, ids, gate = await busy_worker(module_rig, bridge, f"drained_by_{how}", calls=2)
    await console.open("workers")
    await expect(row(console, "Running", name)).to_contain_text(re.compile("Serving.*2 calls"))
    if how == "console":
        await console.act("Drain", row(console, "Running", name))
    elif how == "command":
        ran = await module_rig.run(
            "drain", name, "--url", bridge.base, env={"TOOLBUS_TOKEN": "root"}
        )
        assert ran[0] == 0, ran
    else:
        worker.popen.terminate()
    for card in ("Running", "Heartbeats"):
        await expect(row(console, card, name)).to_contain_text(re.compile("Draining.*2 calls"))
        for call_id in ids:
            link = row(console, card, name).get_by_role("link", name=call_id[-8:])
            await expect(link).to_have_attribute("href", f"#/calls/{call_id}")

    await console.follow("2 calls", row(console, "Heartbeats", name))
    await console.shows(f"Worker: {name}")
    await expect(console.main.get_by_role("row").filter(has_text="Running")).to_have_count(2)
    await console.go("Workers")
    await expect(row(console, "Heartbeats", name)).to_contain_text("Draining")
    gate.touch()
    assert await worker.ended() == 0
    await expect(row(console, "Heartbeats", name)).to_contain_text("Left")
    await expect(row(console, "Running", name)).to_have_count(0)


async def test_a_worker_that_dies_as_it_drains_is_silent_and_then_lost(console, bridge, module_rig):
    worker, name, _, _ = await busy_worker(module_rig, bridge, "doomed")
    worker.popen.terminate()
    await console.open("workers")
    await expect(row(console, "Running", name)).to_contain_text(re.compile("Draining.*1 call"))
    worker.kill()
    await expect(row(console, "Running", name)).to_contain_text("Did not answer")
    await expect(row(console, "Lost", name)).to_contain_text("doomed")
    await expect(row(console, "Heartbeats", name)).to_contain_text("Lost")

    async def lost():
        return (await bridge.get("/admin/heartbeats?limit=1")).json()["lost"]

    assert [each["worker"] for each in await wait_for(lost)] == [name]


async def test_a_search_holds_for_every_table(console):
    await console.open("workers")
    await console.page.get_by_label("Search workers").fill("METERED pac")
    for card in ("Running", "Heartbeats"):
        await expect(row(console, card, "worker-")).to_have_count(1)
    await console.page.get_by_label("Search workers").fill("nobody")
    await console.shows("Search: nobody", "No running worker matches", "No worker that matches")
    await expect(console.main.get_by_role("row")).to_have_count(0)
