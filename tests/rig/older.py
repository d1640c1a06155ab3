"""An older client's session, for tests that decide when each message is sent, and where."""

import asyncio
import itertools

from tests.rig.clients import ACCEPT, http_client, messages

OLDER = "2025-11-25"


class OlderClient:
    def __init__(self, headers):
        self.headers, self._numbers = headers, itertools.count(1)

    @classmethod
    async def of(cls, bridge, protocol=OLDER):
        client = cls(ACCEPT | bridge.headers | {"MCP-Protocol-Version": protocol})
        info = {"name": "test", "version": "1"}
        hello = {"protocolVersion": protocol, "capabilities": {}, "clientInfo": info}
        answer = await client.post(bridge, client.request("initialize", hello))
        client.headers["Mcp-Session-Id"] = answer.headers["mcp-session-id"]
        return client

    def request(self, method, params):
        return {"jsonrpc": "2.0", "id": next(self._numbers), "method": method, "params": params}

    async def post(self, bridge, body):
        async with http_client(headers=self.headers) as http:
            return await http.post(bridge.url, json=body)

    def begin(self, bridge, tool, arguments, meta=None):
        """The task that gives the call's result, or None if it gets none. It has the `id`."""
        params = {"name": tool, "arguments": arguments, "_meta": meta or {}}
        request = self.request("tools/call", params)

        async def result():
            return next((e["result"] for e in messages(await self.post(bridge, request))), None)

        task = asyncio.ensure_future(result())
        task.id = request["id"]
        return task

    async def cancel(self, bridge, call):
        notice = {"method": "notifications/cancelled", "params": {"requestId": call.id}}
        assert (await self.post(bridge, {"jsonrpc": "2.0", **notice})).status_code == 202
