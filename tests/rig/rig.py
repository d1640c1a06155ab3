import asyncio
import json
import secrets
import sys
import tempfile
from pathlib import Path

import httpx2
from mcp import StdioServerParameters

from tests.rig.broker import Broker
from tests.rig.clients import bearer, http_client, rpc
from tests.rig.processes import TOOLBUS, Process, clean_environment, free_port, launch, wait_for
from tests.rig.tracebacks import watch

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests/fixtures"


class Bridge(Process):
    headers = {}
    """What its methods send, unless they are given other headers."""

    def __init__(self, command, *rest):
        self.port = free_port()
        self.base = f"http://127.0.0.1:{self.port}"
        self.url = f"{self.base}/mcp"
        super().__init__([*command, "--port", self.port], *rest)

    async def get(self, path):
        async with http_client(headers=self.headers) as http:
            return await http.get(self.base + path)

    async def is_ready(self):
        assert self.is_running, self.log
        try:
            return (await self.get("/readyz")).status_code == 200
        except httpx2.TransportError:
            return False

    async def health(self):
        return (await self.get("/healthz")).json()

    async def tools(self):
        listed = (await rpc(self.url, "tools/list", {}, self.headers))["result"]["tools"]
        return {tool["name"]: tool for tool in listed}

    async def offers(self, *names):
        """Wait until the bridge is ready and lists these tools."""

        async def lists_them():
            return await self.is_ready() and set(names) <= set(await self.tools())

        await wait_for(lists_them)
        return self

    async def sees_workers(self, count):
        async def sees_them():
            return await self.is_ready() and (await self.health())["workers"] == count

        await wait_for(sees_them)

    async def call(self, tool, arguments=None, meta=None, headers=None):
        params = {"name": tool, "arguments": arguments or {}, "_meta": meta or {}}
        response = await rpc(
            self.url, "tools/call", params, self.headers if headers is None else headers
        )
        assert "result" in response, response
        return response["result"]

    def begin(self, *args, **kwargs):
        return asyncio.ensure_future(self.call(*args, **kwargs))


class Rig:
    """One bus in a namespace of its own. Its tools write what they did to a journal."""

    def __init__(self, folder, broker=None):
        self.folder = folder
        self.processes = []
        self.namespace = f"test-{secrets.token_hex(4)}"
        self.broker = broker or self.adopt(Broker(folder / "broker"))
        self.nats = self.broker.url
        self.env = {"JOURNAL": str(folder / "journal")}
        (folder / "journal").touch()

    def adopt(self, process):
        self.processes.append(process)
        return process

    def write(self, name, content):
        path = self.folder / name
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def config(self, toml):
        self.write("toolbus.toml", toml)

    @property
    def options(self):
        return ["--nats", self.nats, "--namespace", self.namespace]

    def start(self, *args, env=None, kind=Process):
        log = self.folder / f"{len(self.processes)}-{args[0]}.log"
        return self.adopt(kind([*TOOLBUS, *args], log, self.env | (env or {}), self.folder))

    def bridge(self, *args, env=None, token=None):
        bridge = self.start("bridge", *self.options, *args, env=env, kind=Bridge)
        bridge.headers = bearer(token)
        return bridge

    def worker(self, target, *args, env=None):
        """`target` is a path, or the name of a file in tests/fixtures."""
        return self.start("worker", FIXTURES / target, *self.options, *args, env=env)

    def server(self, script, *args, **entry):
        """An `mcpServers` entry for a script in tests/fixtures/servers."""
        command = {"command": sys.executable, "args": [str(FIXTURES / "servers" / script), *args]}
        return command | {"env": self.env} | entry

    def stdio(self, *args):
        """A command that an MCP client starts itself. Its stderr is watched like any log."""
        watch.add(log := self.folder / "stdio.log")
        args = ["-c", 'exec "$@" 2>>"$0"', str(log), *TOOLBUS, *args]
        return StdioServerParameters(command="sh", args=args, env=clean_environment())

    async def run(self, *args, env=None):
        """Run a command to its end. Returns its exit status, stdout and stderr."""
        with tempfile.TemporaryDirectory() as folder:
            out, err = Path(folder, "out"), Path(folder, "err")
            command = [*TOOLBUS, *map(str, args)]
            process = launch(command, self.env | (env or {}), self.folder, out, err)
            try:
                await wait_for(lambda: process.poll() is not None, 90)
            finally:
                process.kill()
                watch.close(Path(folder))
            return process.returncode, out.read_bytes().decode(), err.read_bytes().decode()

    def journal(self, **match):
        lines = (self.folder / "journal").read_text().split("\n")[:-1]
        return [entry for entry in map(json.loads, lines) if match.items() <= entry.items()]

    async def noted(self, count=1, **match):
        await wait_for(lambda: len(self.journal(**match)) >= count)
        return self.journal(**match)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in reversed(self.processes):
            process.kill()
            print(f"--- {' '.join(process.command[3:6])}\n{process.log[-6000:]}")
        watch.close(self.folder)
