"""Workers that mount a server with state, and the callers whose state it keeps."""

import os
import signal
import string

import psutil

from tests.rig import info, rpc, wait_for
from tests.rig.clients import bearer

CALLERS = string.ascii_lowercase
CONFIG = "".join(f'[callers.{name}]\ntokens = ["token-{name}"]\n' for name in CALLERS)
CONFIG += '[callers.root]\ntokens = ["root"]\nroles = ["operator"]\n'


def is_told(result):
    """Whether a tool's result says that its caller's state is gone, to models and to programs."""
    in_words = "state that it kept for you is gone" in result["content"][-1]["text"]
    assert in_words == info(result).get("state_lost", False), result
    return in_words


def as_(caller):
    return bearer(f"token-{caller}")


class Fleet:
    """Workers that mount one notebook, and bridges that take the calls in turn."""

    def __init__(self, rig, server, options):
        self.rig, self.workers, self.bridges = rig, [], []
        self._file = rig.write("mcp.json", {"mcpServers": {"notebook": server}})
        self._options = options

    async def add_workers(self, count):
        added = [self.rig.worker(self._file, *self._options) for _ in range(count)]
        self.workers += added
        for worker in added:
            await worker.logged("Serving")

    async def settle(self, workers, version="1.0.0"):
        async def is_seen():
            found = [(await each.get("/admin/tools/write")).json() for each in self.bridges]
            return all(
                (each.get("workers"), each.get("version")) == (workers, version) for each in found
            )

        for bridge in self.bridges:
            await bridge.offers()
        await wait_for(is_seen)

    @property
    def bridge(self):
        self.bridges.reverse()
        return self.bridges[0]

    async def read(self, caller, **arguments):
        return await self.bridge.call("read", arguments, headers=as_(caller))

    async def write(self, caller, text=None, **arguments):
        arguments |= {"text": text} if text else {}
        return await self.bridge.call("write", arguments, headers=as_(caller))

    async def ask(self, caller, method, **params):
        return (await rpc(self.bridge.url, method, params, as_(caller)))["result"]

    def worker_of(self, **match):
        pid = self.rig.journal(event="start", **match)[-1]["worker"]
        return next(each for each in self.workers if each.pid == pid)

    def process_of(self, **match):
        return psutil.Process(self.rig.journal(event="start", **match)[-1]["pid"])

    @property
    def launches(self):
        return len(self.rig.journal(event="launched"))


async def start(rig, workers, config="", *, bridges=1, args=(), options=(), **entry):
    rig.config(CONFIG + config)
    fleet = Fleet(rig, rig.server("notebook_server.py", *args, prefix="", **entry), options)
    fleet.bridges = [rig.bridge(token="root") for _ in range(bridges)]
    await fleet.add_workers(workers)
    await fleet.settle(workers)
    return fleet


def spread(rig, **match):
    return len({each["worker"] for each in rig.journal(event="start", **match)})


async def kill(process):
    os.kill(process.pid, signal.SIGKILL)
    await wait_for(lambda: not process.is_running())
