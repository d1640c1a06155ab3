"""The processes of a run, each under a name such as `worker 2`."""

import os
from pathlib import Path

from tests.chaos.history import DEADLINE, SHARED_LIMIT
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
"""


class Fleet:
    def __init__(self):
        self.processes = {}

    def named(self, role):
        return {name: each for name, each in self.processes.items() if name.startswith(role)}

    async def start(self, folder, setup, without_claim, without_recognition):
        (self._start_cluster if setup == "cluster" else self._start_single)(folder)
        brokers = list(self.named("broker").values())
        self.rig = rig = Rig(folder, brokers[0])
        rig.nats = ",".join(broker.url for broker in brokers)
        window = "[tools.write]\nrepeat_window = 0" if without_recognition else ""
        rig.config(f"[bus]\nreplicas = {len(brokers)}\n{_CONFIG}{window}")
        paths = [os.environ.get("PYTHONPATH"), str(_HERE.parent.parent)]
        env = {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
        env["CHAOS_WITHOUT_CLAIM"] = "1" if without_claim else ""
        for number in range(BRIDGES):
            self.processes[f"bridge {number}"] = rig.bridge(env=env)
        for number in range(WORKERS):
            self.processes[f"worker {number}"] = rig.worker(_HERE / "tools.py", env=env)
        for worker in self.named("worker").values():
            await worker.logged("Serving")
        await self.is_whole()

    async def is_whole(self):
        for bridge in self.named("bridge").values():
            await bridge.sees_workers(WORKERS)

    def _start_single(self, folder):
        self.processes["broker 0"] = Broker(folder / "broker-0", "nats-server-oldest")

    def _start_cluster(self, folder):
        ports = [free_port() for _ in range(BROKERS["cluster"])]
        routes = ", ".join(f'"nats://127.0.0.1:{port}"' for port in ports)
        for number, port in enumerate(ports):
            name = f"broker-{number}"
            cluster = f"name: chaos\nlisten: 127.0.0.1:{port}\nroutes: [{routes}]"
            config = f"server_name: {name}\ncluster {{\n{cluster}\n}}"
            self.processes[f"broker {number}"] = Broker(
                folder / name, "nats-server-current", config
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in reversed(self.processes.values()):
            process.kill()
