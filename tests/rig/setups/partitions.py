"""Three servers whose routes go over wires, so that any of them can be cut off from the others."""

import contextlib
import itertools

from tests.rig import Broker, Rig, free_port
from tests.rig.proxy import Wire


class Cluster:
    def __init__(self):
        self.ports = [free_port() for _ in range(3)]
        pairs = itertools.permutations(range(3), 2)
        self.wires = {(near, far): Wire(self.ports[far]) for near, far in pairs}
        self.nodes = []

    def wires_of(self, node):
        return [wire for pair, wire in self.wires.items() if node in pair]

    def config_of(self, node):
        routes = ", ".join(wire.url for (near, _), wire in self.wires.items() if near == node)
        # Servers also dial what their peers advertise, which must not lead around the wires.
        own = f'listen: 127.0.0.1:{self.ports[node]}, advertise: "127.0.0.1:{free_port()}"'
        return f"server_name: s{node}\ncluster {{name: c, {own}, routes: [{routes}]}}\n"


@contextlib.asynccontextmanager
async def cluster_rig(folder, users="", env=None):
    cluster = Cluster()
    async with contextlib.AsyncExitStack() as stack:
        for wire in cluster.wires.values():
            await stack.enter_async_context(wire)
        for node in range(3):
            config = cluster.config_of(node) + users
            broker = Broker(folder / f"s{node}", "nats-server-current", config, env=env)
            stack.callback(broker.kill)
            cluster.nodes.append(broker)
        with Rig(folder, cluster.nodes[0]) as rig:
            rig.cluster = cluster
            rig.config("[bus]\nreplicas = 3")
            yield rig
