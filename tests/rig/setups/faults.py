"""A bus with five faults at once, for tests of what operators are told."""

import asyncio
from dataclasses import dataclass

from tests.rig.clients import TASKS, error_kind, info, text
from tests.rig.processes import wait_for
from tests.rig.rig import Bridge
from tests.rig.tracebacks import SCRIPTED_BUG, expect_traceback

NO_WORKER, THROTTLED, CRASHING = "invoice", "geocode", "crm_lookup"
OPEN_BREAKER, FULL_QUEUE, HEALTHY = "weather", "render", "search"
MAX_QUEUED = 5
CONFIG = f"""
[bus]
max_queued = {MAX_QUEUED}
[bridge]
keep_listed = "unlimited"
task_after = "0.2s"
trace_url = "http://127.0.0.1:16686/trace/{{trace_id}}"
[limits.maps]
rate = "6/h"
[tools]
{NO_WORKER} = {{ deadline = "1h" }}
{THROTTLED} = {{ limit = "maps", deadline = "1h" }}
{CRASHING} = {{ breaker_failures = 100 }}
{OPEN_BREAKER} = {{ breaker_failures = 2, breaker_cooldown = "1h" }}
{FULL_QUEUE} = {{ concurrency = 1, timeout = "1h" }}
"""


@dataclass
class Faults:
    bridge: Bridge
    calls: dict[str, str]
    """For each faulty tool, the id of a call that waits or failed because of the fault."""


async def stage_faults(rig, toml="", tools="", token=None):
    """Start a bridge and workers. The faults last for ten minutes at least.

    `toml` continues the `[tools]` table, and `tools` names further tools of scripted.py.
    """
    expect_traceback(SCRIPTED_BUG)
    rig.config(CONFIG + toml)
    served = [THROTTLED, OPEN_BREAKER, FULL_QUEUE, HEALTHY, *tools.split()]
    servers = rig.write("crm.json", {"mcpServers": {"crm": rig.server("crashing_server.py")}})
    rig.worker("scripted.py", servers, env={"TOOLS": " ".join(served)})
    leaving = rig.worker("scripted.py", env={"TOOLS": NO_WORKER})
    bridge = await rig.bridge(token=token).offers(NO_WORKER, CRASHING, *served)

    def call(tool, step="ok", meta=None):
        return bridge.call(tool, {"tag": "staged", "script": {tool: [step]}}, meta)

    async def no_worker():
        await leaving.stop()
        await bridge.sees_workers(1)
        return (await call(NO_WORKER, meta=TASKS))["taskId"]

    async def throttled():
        await call(THROTTLED)
        return (await call(THROTTLED, meta=TASKS))["taskId"]

    async def crashing():
        for _ in range(3):
            # While its server restarts, a call waits.
            result = await call(CRASHING)
            assert error_kind(result) == "outcome_unknown", result
        await wait_for(has_restarted)
        return info(result)["id"]

    async def has_restarted():
        return (await bridge.get(f"/admin/tools/{CRASHING}")).json()["health"] == "failing"

    async def open_breaker():
        results = [await call(OPEN_BREAKER, "bug") for _ in range(3)]
        assert "breaker" in text(results[-1])
        return info(results[-1])["id"]

    async def full_queue():
        first = await call(FULL_QUEUE, "sleep 3000", TASKS)
        await wait_for(lambda: rig.journal(tool=FULL_QUEUE))
        others = [call(FULL_QUEUE, "sleep 3000", TASKS) for _ in range(MAX_QUEUED - 1)]
        assert all("taskId" in each for each in (first, *await asyncio.gather(*others)))
        refused = await call(FULL_QUEUE)
        assert "no room" in text(refused)
        return info(refused)["id"]

    ids = await asyncio.gather(no_worker(), throttled(), crashing(), open_breaker(), full_queue())
    faulty = (NO_WORKER, THROTTLED, CRASHING, OPEN_BREAKER, FULL_QUEUE)
    return Faults(bridge, dict(zip(faulty, ids, strict=True)))
