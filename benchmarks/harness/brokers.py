"""A bus on brokers that keep its data more or less safely, as docs/guides/production.md says."""

import os
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from statistics import median
from typing import Any, NamedTuple

import httpx2

from benchmarks.harness.setups import PROGRAMS, START_SECONDS, Setup, running


class Brokers(NamedTuple):
    name: str
    program: str = "nats-server-current"
    replicas: int = 1
    syncs: bool = False


DEFAULT = Brokers("One broker")
DURABLE = (
    Brokers("One broker, synced", syncs=True),
    Brokers("Three replicas", replicas=3),
    Brokers("Three replicas, synced", replicas=3, syncs=True),
)


class _Ports(NamedTuple):
    client: int
    route: int
    monitor: int


@contextmanager
def bus_on(brokers: Brokers) -> Iterator[Setup]:
    """Raises ValueError afterwards, unless every node has kept the data as `brokers` says."""
    with running("nothing", f"[bus]\nreplicas = {brokers.replicas}\n") as setup:
        nodes = _free_ports(brokers.replicas)
        for number, ports in enumerate(nodes):
            file = setup.folder / f"nats-{number}.conf"
            file.write_text(_config(brokers, nodes, number))
            setup.start("broker", brokers.program, "--config", file, listens_on=ports.client)
        setup.nats = ",".join(f"nats://127.0.0.1:{ports.client}" for ports in nodes)
        _wait_until_healthy(nodes)
        setup.start_bridge()
        setup.start_worker(PROGRAMS / "echo_tools.py")
        yield setup
        # Only now do the queues exist, and has every replica had to keep up.
        _wait_until_healthy(nodes)
        for ports in nodes:
            check_node(brokers, _monitor(ports, "jsz?consumers=true&config=true").json())


def check_node(brokers: Brokers, report: dict[str, Any]) -> None:
    """`report` is a node's /jsz. With as many nodes as replicas, each holds every stream."""
    if report["config"].get("sync_always", False) != brokers.syncs:
        raise ValueError(f"{brokers.name}: a node has the settings {report['config']}")
    streams = [each for account in report["account_details"] for each in account["stream_detail"]]
    queues = [
        each
        for stream in streams
        if stream["config"]["retention"] == "workqueue"
        for each in stream.get("consumer_detail", ())
    ]
    if not queues:
        raise ValueError(f"{brokers.name}: a node holds no queue")
    for each in (*streams, *queues):
        if (copies := 1 + len(each.get("cluster", {}).get("replicas", ()))) != brokers.replicas:
            raise ValueError(f"{brokers.name}: {each['name']} is on {copies} of the nodes")


def describe_disk() -> str:
    """The cost of syncing depends on this, and means nothing on a disk that ignores a sync."""
    seconds = []
    with tempfile.TemporaryFile(buffering=0) as file:
        for _ in range(100):
            began = time.perf_counter()
            file.write(b"x" * 512)
            os.fsync(file.fileno())
            seconds.append(time.perf_counter() - began)
    return (
        f"All nodes share the disk of {tempfile.gettempdir()}, "
        f"where a sync takes {median(seconds) * 1e3:.2f} ms."
    )


def _config(brokers: Brokers, nodes: list[_Ports], number: int) -> str:
    own = nodes[number]
    syncing = ", sync_interval: always" * brokers.syncs
    lines = [
        f"server_name: node-{number}",
        f"listen: 127.0.0.1:{own.client}",
        f"http: 127.0.0.1:{own.monitor}",
        f'jetstream {{ store_dir: "node-{number}"{syncing} }}',
    ]
    if routes := [f"nats://127.0.0.1:{each.route}" for each in nodes if each != own]:
        lines.append(f"cluster {{ name: bench, listen: 127.0.0.1:{own.route}, routes: {routes} }}")
    return "\n".join([*lines, ""])


def _wait_until_healthy(nodes: list[_Ports]) -> None:
    give_up = time.monotonic() + START_SECONDS
    while not all(_monitor(ports, "healthz").is_success for ports in nodes):
        if time.monotonic() > give_up:
            raise TimeoutError(f"the brokers are not healthy after {START_SECONDS} s")
        time.sleep(0.1)


def _monitor(ports: _Ports, path: str) -> httpx2.Response:
    return httpx2.get(f"http://127.0.0.1:{ports.monitor}/{path}", trust_env=False)


def _free_ports(nodes: int) -> list[_Ports]:
    """All are held at once, so that no two are the same."""
    with ExitStack() as held:

        def free() -> int:
            return held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]

        return [_Ports(free(), free(), free()) for _ in range(nodes)]
