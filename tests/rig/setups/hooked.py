"""A bus with two bridges, whose hooks and tools a test steers through files named after a tag."""

import asyncio
import contextlib
import re

from tests.rig import FIXTURES, rpc, wait_for
from tests.rig.clients import TASKS, bearer, http_client

KEY = "toolbus/idempotency-key"
ADDRESS = "kim@example.com"
CONFIG = f"""
[bridge]
hooks = ["{FIXTURES}/hooked/scripted_hooks.py"]
task_after = "0s"
[roles]
agent = {{ tools = ["*"], max_risk = 3, grants = ["pay"] }}
[callers]
ann = {{ tokens = ["ann"], roles = ["agent"] }}
sue = {{ tokens = ["sue"], roles = ["agent"], search_mode = true }}
root = {{ tokens = ["root"], roles = ["operator"] }}
[tools]
pay_main = {{ fallback = ["pay_spare"] }}
plain_main = {{ fallback = ["pay_spare"] }}
pay_once = {{ risk = 2 }}
pay_secret = {{ sensitive = ["pin"] }}
"""


class Hooked:
    @classmethod
    async def on(cls, rig, env=None):
        self = cls()
        self.rig = rig
        rig.config(CONFIG)
        rig.worker("hooked/tools.py")
        bare = rig.server("../hooked/server.py", prefix="")
        rig.worker(rig.write("mcp.json", {"mcpServers": {"bare": bare}}))
        self.bridge, self.other = (rig.bridge(token="ann", env=env) for _ in range(2))
        await asyncio.gather(*(each.offers("pay", "bare") for each in (self.bridge, self.other)))
        return self

    def tell(self, tag, **orders):
        """Each keyword names a hook or a tool. `outer__pay` is that hook, for that tool alone."""
        for name, order in orders.items():
            self.rig.write(f"{tag}.{name.replace('__', '.')}", order)

    def runs(self, tag, field="tool"):
        return [each[field] for each in self.rig.journal(tag=tag)]

    def call(self, tag, tool="pay", meta=None, on=None, **arguments):
        return (on or self.bridge).call(tool, {"tag": tag, **arguments}, meta)

    async def abandon(self, tag, **arguments):
        """Leave a call while its tool runs, and then let the tool finish."""
        self.tell(tag, pay="wait")
        calling = asyncio.ensure_future(self.call(tag, **arguments))
        await self.rig.noted(tag=tag)
        calling.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await calling
        await wait_for((self.rig.folder / f"{tag}.closed").exists)
        self.tell(tag, pay="")

    async def task(self, tag, tool="pay", **arguments):
        """The id of a task whose tool waits to be told something else."""
        self.tell(tag, **{tool: "wait"})
        return (await self.call(tag, tool, TASKS, **arguments))["taskId"]

    async def result_of(self, task):
        """As the bridge that did not make the task gives it."""

        async def poll():
            params = {"taskId": task, "_meta": TASKS}
            polled = (await rpc(self.other.url, "tasks/get", params, bearer("ann")))["result"]
            return polled["status"] != "working" and polled

        return (await wait_for(poll))["result"]

    async def admin(self, path, method="GET", on=None):
        async with http_client(headers=bearer("root")) as http:
            response = await http.request(method, f"{(on or self.bridge).base}/admin/{path}")
        assert response.status_code == 200, response.text
        return response.json()

    def approve(self, approval):
        return self.admin(f"approvals/{approval}/approve", "POST")

    def replay(self, call_id):
        return self.admin(f"dead/{call_id}/replay", "POST")

    async def audit(self, call_id, kind):
        async def find():
            return (await self.admin(f"audit?call_id={call_id}&kind={kind}"))["records"]

        return await wait_for(find)

    def cli(self, *words):
        return self.rig.run(*words, "--url", self.bridge.base, "--token", "root")


def approval_in(result):
    return re.search(r"`toolbus approvals approve (\w+)`", result["content"][0]["text"])[1]


def marks(record):
    return [" ".join(each.values()) for each in record.get("hooks", ())]
