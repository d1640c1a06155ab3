"""A hub with the JetStream domain `hub`, and a leaf node whose link to it can be broken."""

import asyncio
import contextlib
import json
import re

from tests.rig import Broker, Rig, free_port, wait_for

CONFIG = '[nats]\ndomain = "${DOMAIN:-hub}"\n'


class LeafLink:
    """Carries a leaf node's connections to its hub."""

    def __init__(self, to):
        self.port, self._to = free_port(), to
        self._writers, self._flows = set(), asyncio.Event()

    async def mend(self):
        self._flows.set()
        self._server = await asyncio.start_server(self._carry, "127.0.0.1", self.port)

    def stall(self):
        """Neither server is told."""
        self._flows.clear()

    def cut(self):
        self._server.close()
        self._flows.set()
        while self._writers:
            self._writers.pop().transport.abort()

    async def _carry(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
            from_hub, to_hub = await asyncio.open_connection("127.0.0.1", self._to)
            self._writers |= {writer, to_hub}
            await asyncio.gather(self._pipe(reader, to_hub), self._pipe(from_hub, writer))

    async def _pipe(self, reader, writer):
        with contextlib.closing(writer):
            while (data := await reader.read(65536)) and await self._flows.wait():
                if not writer.is_closing():
                    writer.write(data)


@contextlib.asynccontextmanager
async def leaf_rig(folder, program, own_jetstream=True, users="", passwords=None):
    """Processes connect to the leaf. With `passwords`, it has an account for each of these users."""
    link = LeafLink(port := free_port())
    await link.mend()
    listening = f"leafnodes {{ listen: 127.0.0.1:{port} }}\n{users}"
    variables = {f"NATS_PASSWORD_{user.upper()}": each for user, each in (passwords or {}).items()}
    hub = Broker(folder / "hub", program, listening, "domain: hub", variables)
    address, accounts = f"127.0.0.1:{link.port}", {}
    remotes = [] if passwords else [{"url": f"nats://{address}"}]
    for user, password in (passwords or {}).items():
        accounts[user] = {"users": [{"user": user, "password": password}]}
        remotes.append({"url": f"nats://{user}:{password}@{address}", "account": user})
    config = f"leafnodes {{ remotes: {json.dumps(remotes)} }}\naccounts: {json.dumps(accounts)}"
    with Rig(folder, hub) as rig:
        await rig.adopt(hub).logged("Server is ready")
        jetstream = "domain: edge" if own_jetstream else None
        rig.leaf = rig.adopt(Broker(folder / "leaf", program, config, jetstream))
        rig.link, rig.nats = link, rig.leaf.url
        rig.config(CONFIG)
        linked = re.compile("JetStream (Not Extended|using domains)")
        await wait_for(lambda: len(linked.findall(rig.leaf.log)) >= len(remotes))
        try:
            yield rig
        finally:
            link.cut()
