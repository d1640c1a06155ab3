"""The processes of a run, each under a name such as `worker 2`, and the links between them."""

import os
import socket
from pathlib import Path

import psutil

from tests.chaos.history import CALLERS, DEADLINE, SHARED_LIMIT, secret_of
from tests.chaos.links import Links
from tests.rig import Broker, Rig, free_port

BRIDGES, WORKERS = 3, 4
BROKERS = {"single": 1, "cluster": 3}
_HERE = Path(__file__).parent
_CONFIG = f"""
[tools."*"]
deadline = "{DEADLINE:g}s"
timeout = "30s"
backoff = "100ms"

[limits.shared]
rate = "{SHARED_LIMIT.per_second}/s"
burst = {SHARED_LIMIT.burst}

[callers.operator]
tokens = ["{secret_of("operator")}"]
roles = ["operator"]
""" + "".join(f'[callers.{name}]\ntokens = ["{secret_of(name)}"]\n' for name in CALLERS)


class Fleet:
    def __init__(self, disk):
        """`disk` is each broker's max_file_store."""
        self.processes, self.links, self.disk = {}, Links(), disk
        self._store = f"max_file_store: {disk}"
        self._dead_end = socket.socket()
        self._route_ports = []

    def named(self, role):
        return {name: each for name, each in self.processes.items() if name.startswith(role)}

    async def start(self, folder, setup, options):
        (self._start_cluster if setup == "cluster" else self._start_single)(folder)
        brokers = list(self.named("broker").values())
        self.rig = rig = Rig(folder, brokers[0])
        window = "[tools.write]\nrepeat_window = 0" if options.without_recognition else ""
        rig.config(f"[bus]\nreplicas = {len(brokers)}\n{_CONFIG}{window}")
        paths = [os.environ.get("PYTHONPATH"), str(_HERE.parent.parent)]
        env = {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
        env["CHAOS_RUN"] = str(os.getpid())
        env["CHAOS_WITHOUT_CLAIM"] = "1" if options.without_claim else ""
        env["CHAOS_WITHOUT_STEP_KEYS"] = "1" if options.without_step_keys else ""
        for role, count in (("bridge", BRIDGES), ("worker", WORKERS)):
            for name in (f"{role} {number}" for number in range(count)):
                rig.nats = ",".join(self.links.to(broker.port, name) for broker in brokers)
                self.processes[name] = (
                    rig.bridge(env=env, token=secret_of("operator"))
                    if role == "bridge"
                    else rig.worker(_HERE / "tools.py", env=env)
                )
        for worker in self.named("worker").values():
            await worker.logged("Serving")
        await self.is_whole()

    async def is_whole(self):
        for bridge in self.named("bridge").values():
            await bridge.sees_workers(WORKERS)

    def bypassing(self):
        """The processes that have found a way to a broker which no fault of a link can reach."""
        ports = {*self._route_ports, *(broker.port for broker in self.named("broker").values())}
        return [
            name
            for name, process in self.processes.items()
            for each in psutil.Process(process.pid).net_connections("tcp4")
            if each.raddr and each.raddr.port in ports
        ]

    def _start_single(self, folder):
        broker = Broker(folder / "broker-0", "nats-server-oldest", jetstream=self._store)
        self.processes["broker 0"] = broker

    def _start_cluster(self, folder):
        ports = {f"broker {number}": free_port() for number in range(BROKERS["cluster"])}
        self._route_ports = list(ports.values())
        # Nodes tell each other, and their clients, where they are. That must lead nowhere.
        self._dead_end.bind(("127.0.0.1", 0))
        hidden = f'no_advertise: true\nadvertise: "127.0.0.1:{self._dead_end.getsockname()[1]}"'
        for name, port in ports.items():
            routes = [self.links.to(ports[peer], name, peer) for peer in ports if peer != name]
            cluster = f"name: chaos\nlisten: 127.0.0.1:{port}\nroutes: {routes}\n{hidden}"
            own = name.replace(" ", "-")
            config = f"server_name: {own}\nserver_tags: [{own}]\ncluster {{\n{cluster}\n}}"
            self.processes[name] = Broker(folder / own, "nats-server-current", config, self._store)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in reversed(self.processes.values()):
            process.kill()
        self.links.close()
        self._dead_end.close()
