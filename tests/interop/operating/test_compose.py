"""compose.yaml without a Docker engine: Compose reads it, and its commands run as processes."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
import yaml

from tests.rig import ROOT, Process, free_port, info, program, text, wait_for
from tests.rig.clients import http_client
from tests.rig.rig import Bridge
from tests.rig.services.collector import Collector


def read_compose(*options, **env):
    command = [program("docker-compose"), "-f", ROOT / "compose.yaml", *options]
    command += ["config", "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, env=os.environ | env)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def services():
    return read_compose("--profile", "monitoring")["services"]


def mounted(service, path):
    """The file of this repository that a container sees at `path`."""
    path = Path(path)
    (volume,) = (each for each in service["volumes"] if path.is_relative_to(each["target"]))
    return Path(volume["source"]) / path.relative_to(volume["target"])


def test_ports_are_published_on_loopback_only(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port.get("host_ip") for port in ports} == {"127.0.0.1"}
    assert not any("network_mode" in service for service in services.values())


def test_nothing_keeps_the_worker_from_scaling(services):
    assert not {"ports", "container_name"} & services["worker"].keys()


def test_the_bridge_may_listen_on_the_containers_address(services):
    assert {"0.0.0.0", "--allow-anonymous"} <= set(services["bridge"]["command"])


def test_monitoring_starts_only_when_asked_for(services):
    assert services.keys() - read_compose()["services"].keys() == {"prometheus", "grafana"}


def test_prometheus_finds_its_rules_its_token_and_the_bridge():
    project = read_compose("--profile", "monitoring", PROMETHEUS_TOKEN="given")
    services, folder = project["services"], Path("/etc/prometheus")
    prometheus = services["prometheus"]
    config = yaml.safe_load(mounted(prometheus, folder / "prometheus.yml").read_text())
    (rules,), (job,), (token,) = (
        config["rule_files"],
        config["scrape_configs"],
        prometheus["configs"],
    )
    assert mounted(prometheus, folder / rules).is_file()
    assert Path(token["target"]) == folder / job["authorization"]["credentials_file"]
    assert project["configs"][token["source"]]["content"] == "given"
    host, port = job["static_configs"][0]["targets"][0].split(":")
    assert services[host]["ports"][0]["target"] == int(port)
    assert f"--allow-host {host}" in " ".join(services[host]["command"])


def test_grafana_finds_prometheus_and_the_dashboard(services):
    grafana = services["grafana"]

    def provisioned(kind, key):
        (file,) = mounted(grafana, f"/etc/grafana/provisioning/{kind}").iterdir()
        return yaml.safe_load(file.read_text())[key][0]

    port = services["prometheus"]["ports"][0]["target"]
    assert provisioned("datasources", "datasources")["url"] == f"http://prometheus:{port}"
    home = mounted(grafana, grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    folder = mounted(grafana, provisioned("dashboards", "providers")["options"]["path"])
    assert list(folder.iterdir()) == [home]


async def answers(url):
    try:
        async with http_client() as http:
            return (await http.get(url)).is_success
    except httpx2.TransportError:
        return False


async def test_its_commands_serve_a_call(services, rig):
    (volume,) = (each for each in services["nats"]["volumes"] if each["type"] == "volume")
    data = rig.folder / "volume"
    with Collector() as collector:
        jaeger = collector.server_address[1]
        ports = {"4222": free_port(), "8222": free_port(), "4318": jaeger}
        own = {volume["target"]: data, "0.0.0.0": "127.0.0.1"} | ports
        own |= {e["target"]: e["source"] for e in services["nats"]["volumes"] if e != volume}

        def local(word):
            """What a container's word is on this machine. An unknown host or port fails."""
            if url := re.fullmatch(r"(\w+)://([\w.]+):(\d+)(.*)", word):
                scheme, host, port, path = url.groups()
                if host != "127.0.0.1":
                    assert int(port) in [each["target"] for each in services[host]["ports"]]
                return f"{scheme}://127.0.0.1:{ports[port]}{path}"
            return str(own.get(word, word))

        def start(name, *extra, kind=Process):
            first, *rest = map(local, services[name]["command"])
            first = {"nats-server": "nats-server-current"}.get(first, first)
            found = Path(sys.executable).with_name(first) if first == "toolbus" else program(first)
            env = {k: local(v) for k, v in services[name].get("environment", {}).items()}
            log = rig.folder / f"{len(rig.processes)}-{name}.log"
            return rig.adopt(kind([found, *rest, *extra], log, env, rig.folder))

        # All that the image has in its working folder.
        (rig.folder / "examples").symlink_to(ROOT / "examples")
        start("nats", "--addr", "127.0.0.1")
        await wait_for(lambda: answers(local(services["nats"]["healthcheck"]["test"][-1])))
        workers = [start("worker"), start("worker")]
        bridge = start("bridge", kind=Bridge)
        await bridge.sees_workers(2)
        await bridge.offers("greet")

        result = await bridge.call("greet", {"name": "Ada"})
        assert text(result) == "Hello, Ada!"
        assert (data / "jetstream").is_dir()
        async with http_client() as http:
            varz = (await http.get(local("http://127.0.0.1:8222/varz"))).json()
        assert varz["jetstream"]["config"].get("sync_always")

        (published,) = services["bridge"]["ports"]
        _, _, *probe = services["bridge"]["healthcheck"]["test"]
        assert f":{published['target']}/" in probe[-1]
        probe = [word.replace(f":{published['target']}/", f":{bridge.port}/") for word in probe]
        assert subprocess.run([sys.executable, *probe], timeout=60).returncode == 0

        # Stopping sends the spans that are still in a batch.
        assert [await process.stop() for process in (*workers, bridge)] == [0, 0, 0]
        spans = await collector.trace(info(result)["trace_id"], 4)
        assert {span.service for span in spans} == {"toolbus-bridge", "toolbus-worker"}
