"""A bus with the tools of tests/fixtures/cached_tools.py, and two bridges."""

from tests.rig import info, wait_for
from tests.rig.clients import bearer, http_client

KEY = "toolbus/idempotency-key"
CONFIG = """
[bridge]
task_after = "100ms"
[encryption]
keys = ["AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA="]
[roles.agent]
tools = ["*"]
max_risk = 3
[roles.narrow]
tools = ["own"]
[callers]
ops = { tokens = ["ops"], roles = ["operator"] }
ada = { tokens = ["ada"], roles = ["agent"] }
bob = { tokens = ["bob"], roles = ["agent"] }
cy = { tokens = ["cy"], roles = ["narrow"] }
metered = { tokens = ["metered"], roles = ["agent"], rate = "1/h", budget = "1/day" }
slow = { tokens = ["slow"], roles = ["agent"], rate = "1/25s" }
spent = { tokens = ["spent"], roles = ["agent"], budget = "1/day" }
restless = { tokens = ["restless"], roles = ["agent"], answer_within = "1s" }
"""


async def cached_bus(rig, more=""):
    rig.config(CONFIG + more)
    rig.server_of_tools = rig.worker("cached_tools.py")
    rig.bridges = [rig.bridge(token="ops") for _ in range(2)]
    for bridge in rig.bridges:
        await bridge.offers("own", "shared", "write", "configured")
    return rig


def read(bridge, tool, tag, caller="ada", meta=None, **arguments):
    return bridge.begin(tool, {"tag": tag, **arguments}, meta, bearer(caller))


def is_hit(result):
    return info(result).get("cached", False)


def runs(rig, tag):
    return len(rig.journal(event="start", tag=tag))


async def admin(bridge, method, path, caller="ops", **options):
    async with http_client(headers=bearer(caller)) as http:
        return await http.request(method, f"{bridge.base}/admin/{path}", **options)


async def stored(rig):
    """The keys of the cache's records."""
    async with rig.broker.jetstream() as js:
        subjects = f"$KV.{rig.namespace}_keys.cache.>"
        state = (await js.stream_info(f"KV_{rig.namespace}_keys", subjects_filter=subjects)).state
    return set(state.subjects or ())


async def policy_is(bridge, tool, key, value):
    async def is_so():
        policy = (await bridge.get(f"/admin/tools/{tool}")).json()["policy"]
        return any((each["key"], each["value"]) == (key, value) for each in policy)

    await wait_for(is_so)
