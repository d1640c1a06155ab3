"""The server of fixtures/servers/quirky_server.py behind a URL."""

import sys

from tests.rig import FIXTURES, Process, free_port
from tests.rig.clients import http_client


class Quirky(Process):
    def __init__(self, rig):
        self.port = free_port()
        command = [sys.executable, FIXTURES / "servers/quirky_server.py", self.port]
        super().__init__(command, rig.folder / "quirky.log", rig.env)
        rig.adopt(self)

    def entry(self, name, transport="json"):
        return {"url": f"http://127.0.0.1:{self.port}/{transport}/{name}", "stateful": False}

    async def rule(self, name, rules):
        await self.logged("Listening")
        async with http_client() as http:
            await http.post(f"http://127.0.0.1:{self.port}/rule/{name}", json=rules)
