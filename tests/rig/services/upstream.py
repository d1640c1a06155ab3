"""An MCP server behind a URL, for a worker to mount."""

import sys

from tests.rig import FIXTURES, Process, free_port, wait_for
from tests.rig.clients import http_client


class Upstream(Process):
    def __init__(self, rig, port=None):
        self.port = port or free_port()
        self.base = f"http://127.0.0.1:{self.port}"
        command = [sys.executable, FIXTURES / "servers/http_server.py", self.port]
        super().__init__(command, rig.folder / f"upstream-{self.port}.log", rig.env)
        rig.adopt(self)

    def entry(self, path, **more):
        return {"url": f"{self.base}/{path}", **more}


async def problem(bridge, name):
    async def found():
        problems = (await bridge.health())["problems"]
        return [each for each in problems if f"'{name}'" in each]

    return (await wait_for(found))[0]


async def refuse(upstream, key, status, after, method="tools/call", **more):
    order = {"key": key, "status": status, "after": after, "method": method, **more}
    async with http_client() as http:
        await http.post(f"{upstream.base}/refuse", json=order)
