"""A bus whose callers have terms of their own, and a history as an older bridge leaves it."""

import time

from toolbus.bus import Bus
from toolbus.config.config_file import Config
from toolbus_bridge.observers.stats.histograms import Durations
from toolbus_bridge.observers.stats.history import History
from toolbus_bridge.observers.stats.tallies import Summary, Traffic

KEY = "toolbus/idempotency-key"
CONFIG = """
[bridge]
task_after = "0s"
[tools]
single = { concurrency = 1, idempotent = true }
lookup = { risk = 1 }
[roles]
agent = { tools = ["*"] }
batch = { tools = ["*"], priority = "low", budget = "20/day", rate = "600/min", burst = 5 }
[callers]
root = { tokens = ["root"], roles = ["operator"] }
ada = { tokens = ["ada"], roles = ["agent"], share = 3, priority = "high", max_result = "1MB" }
nightly = { tokens = ["nightly"], roles = ["batch"] }
idle = { tokens = ["idle"], roles = ["batch"] }
"""
TOOLS = ("lookup", "pay", "single")


async def start(rig, more=""):
    rig.config(CONFIG + more)
    rig.worker("scripted.py", env={"TOOLS": " ".join(TOOLS)})
    rig.worker("observed/costly_tools.py")
    return await rig.bridge(token="root").offers(*TOOLS, "spend")


def doing(tool, step, tag="t"):
    return {"tag": tag, "script": {tool: [step]}}


async def store_as_an_older_bridge(rig, tool, caller, age):
    """Ten calls of 11 ms, of which two failed, `age` seconds ago."""
    summary, then = Summary(), time.time() - age
    summary.tool(tool).outcomes = {"success": 8, "failed": 2}
    summary.tool(tool).durations = took = Durations({3: 10}, 0.11)
    summary.caller(caller).calls = 10
    summary.traffic[int(then)] = Traffic(2, took)
    bus = Bus(rig.nats, rig.namespace, Config.load(None), "bridge")
    await bus.open(apply_settings=False)
    try:
        history = History(bus.history, bus.process)
        history.add(summary, then)
        await history.store()
    finally:
        await bus.close()
