"""Workers that serve tests/fixtures/bad_neighbours.py."""

import json

from tests.rig.processes import wait_for


async def start(rig, workers, *options):
    """Returns a bridge and the workers, once each of those serves the tools."""
    started = [rig.worker("bad_neighbours.py", *options) for _ in range(workers)]
    bridge = await rig.bridge().offers("read", "plain")
    await served_by(bridge, "plain", workers)
    return bridge, started


async def served_by(bridge, tool, workers):
    async def has_them():
        return (await bridge.get(f"/admin/tools/{tool}")).json()["workers"] == workers

    await wait_for(has_them)


async def trouble_of(rig, bridge, tool):
    """What `toolbus status` says and advises, once it takes a tool for unhealthy."""

    async def is_unhealthy():
        return (await bridge.get(f"/admin/tools/{tool}")).json()["level"] == "error"

    await wait_for(is_unhealthy)
    status, out, _ = await rig.run("status", "--json", "--url", bridge.base)
    assert status == 3
    found = next(each for each in json.loads(out)["tools"] if each["name"] == tool)
    return f"{found['cause']} {found['advice']}"
