"""A bus on which an operator looks at the inner calls of fixtures/orders.py."""

from tests.rig import info, wait_for
from tests.rig.clients import bearer
from tests.rig.setups.orders import STEPS, tell

CONFIG = """
[approval]
by = ["operator", "lead"]
[tools]
"*" = { backoff = "10ms" }
bank_pay = { risk = 3 }
look = { cache = "1m" }
[roles]
clerk = { tools = ["*"], max_risk = 3 }
lead = {}
[callers]
ann = { tokens = ["ann"], roles = ["clerk"] }
lead = { tokens = ["lead"], roles = ["lead"] }
root = { tokens = ["root"], roles = ["operator"] }
"""
ANN = bearer("ann")


async def start(rig):
    rig.config(CONFIG)
    rig.worker("orders.py")
    return await rig.bridge(token="root").offers("order", *STEPS)


async def asking_two_deep(bridge, tag):
    """A call of `attempt`, whose `order` has charged and waits for an approver, and the request."""
    order = {"tool": "order", "arguments": {"tag": tag, "steps": ["charge", "bank_pay", "mail"]}}
    call = bridge.begin("attempt", {"calls": [order]}, headers=ANN)

    async def request():
        listed = (await bridge.get("/admin/approvals")).json()["approvals"]
        return next((e for e in listed if e["waiting"] and e["arguments"]["tag"] == tag), None)

    return call, await wait_for(request)


async def half_done(rig, bridge, tag, tool="order", fault="no"):
    """The id of a call that has charged, and then met `fault` in `ship`."""
    tell(rig, tag, "ship", fault)
    return info(await bridge.begin(tool, {"tag": tag}, headers=ANN))["id"]
