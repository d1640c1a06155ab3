"""deploy/kubernetes without a cluster: it fits the API's schemas, and its pods run as processes."""

import asyncio
import math
import re
import shutil
import subprocess

import kubernetes_validate
import pytest
import yaml

from tests.rig import FIXTURES, ROOT, program, rpc, text, wait_for
from tests.rig.clients import bearer, http_client
from tests.rig.pods import Pods
from toolbus.model.policy import Policy

KEYS = re.search(r"for key in (.*);", (ROOT / "docs/guides/kubernetes.md").read_text())[1].split()
SECRETS = {("toolbus", key): f"p{key.replace('-', '')}0123456789" for key in KEYS}


@pytest.fixture(scope="module")
def objects():
    command = [program("kustomize"), "build", ROOT / "deploy/kubernetes"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    return {(e["kind"], e["metadata"]["name"]): e for e in yaml.safe_load_all(done.stdout)}


def pod_of(objects, name):
    workload = objects.get(("Deployment", name)) or objects["StatefulSet", name]
    return workload["spec"]["template"]


@pytest.mark.parametrize("version", ["1.30", "1.37"])
def test_the_manifests_fit_the_api(objects, version):
    for (kind, _), each in objects.items():
        if kind != "ScaledObject":
            kubernetes_validate.validate(each, version, strict=True)
    misspelt = objects["Deployment", "bridge"] | {"specs": {}}
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(misspelt, version, strict=True)


def test_services_and_budgets_find_their_pods(objects):
    for (kind, _), each in objects.items():
        if kind == "PodDisruptionBudget":
            labels = each["spec"]["selector"]["matchLabels"]
            assert pod_of(objects, labels["app"])["metadata"]["labels"] == labels
        elif kind == "Service":
            pod = pod_of(objects, each["spec"]["selector"]["app"])
            assert pod["metadata"]["labels"] == each["spec"]["selector"]
            opened = {p["name"]: p["containerPort"] for p in pod["spec"]["containers"][0]["ports"]}
            assert {p["targetPort"]: p["port"] for p in each["spec"]["ports"]} == opened


@pytest.mark.parametrize("name", ["bridge", "worker"])
def test_a_pod_gets_longer_to_stop_than_a_call_may_take(objects, name):
    spec = pod_of(objects, name)["spec"]
    hook = spec["containers"][0].get("lifecycle", {}).get("preStop", {"sleep": {"seconds": 0}})
    assert spec["terminationGracePeriodSeconds"] > Policy().deadline + hook["sleep"]["seconds"]


def test_keda_owns_the_workers_count_and_finds_prometheus(objects):
    scaled = objects["ScaledObject", "worker"]["spec"]
    assert "replicas" not in objects["Deployment", scaled["scaleTargetRef"]["name"]]["spec"]
    service = objects["Service", "prometheus"]
    address = "http://{name}.{namespace}:{port}".format(
        **service["metadata"], port=service["spec"]["ports"][0]["port"]
    )
    assert scaled["triggers"][0]["metadata"]["serverAddress"] == address


async def test_its_pods_serve_scale_and_drain(objects, rig):
    # The image's example, but with a `greet` that can be held up.
    assert "def greet(" in (ROOT / "examples/tools.py").read_text()
    shutil.copytree(FIXTURES, rig.folder / "examples")
    shutil.copy(FIXTURES / "scripted.py", rig.folder / "examples/tools.py")
    rig.env["TOOLS"] = "greet"
    pods, gate = Pods(rig, objects, SECRETS), rig.folder / "gate"
    trigger = objects["ScaledObject", "worker"]["spec"]["triggers"][0]["metadata"]
    agent = bearer(SECRETS["toolbus", "agent-token"]) | {"Host": "bridge.toolbus:8700"}

    servers = [pods.start("StatefulSet", "nats", number) for number in range(3)]
    bridges = [pods.start("Deployment", "bridge", number) for number in range(2)]
    workers = [pods.start("Deployment", "worker", 0)]

    def with_the_bridges_addresses(file):
        if "scrape_configs" not in file:
            return file
        (job,) = (config := yaml.safe_load(file))["scrape_configs"]
        (lookup,) = job.pop("dns_sd_configs")
        service = objects["Service", lookup["names"][0].removesuffix(".toolbus.svc.cluster.local")]
        assert service["spec"]["clusterIP"] == "None"
        assert service["spec"]["ports"][0]["port"] == lookup["port"]
        job["static_configs"] = [{"targets": [f"127.0.0.1:{b.ports['http']}" for b in bridges]}]
        return yaml.safe_dump(config)

    prometheus = pods.start("Deployment", "prometheus", 0, with_the_bridges_addresses)

    async def reads(expected, query=trigger["query"]):
        async def has_caught_up():
            async with http_client() as http:
                answer = await http.get(f"{prometheus.url()}/api/v1/query", params={"query": query})
            print(query, found := [float(e["value"][1]) for e in answer.json()["data"]["result"]])
            return found == expected

        await wait_for(has_caught_up, 60)

    async def greet(bridge, tag):
        arguments = {"tag": tag, "script": {"greet": [f"until {gate}"]}}
        params = {"name": "greet", "arguments": arguments}
        return text((await rpc(f"{bridge.url()}/mcp", "tools/call", params, agent))["result"])

    for pod in (*servers, *bridges, prometheus):
        await wait_for(pod.passes, 120)
    async with http_client() as http:
        varz = (await http.get(servers[0].url("monitor") + "/varz")).json()
    assert varz["jetstream"]["config"].get("sync_always")
    await reads([2], 'count(toolbus_tool_workers{tool="greet"} == 1)')
    await reads([0])

    # More calls than one worker has slots. Two bridges report them, and they count once.
    tags = [str(number) for number in range(20)]
    calls = asyncio.gather(*(greet(bridges[int(tag) % 2], tag) for tag in tags))
    await rig.noted(16, event="start")
    await reads([20])
    assert len(rig.journal(event="start")) == 16
    assert math.ceil(20 / int(trigger["threshold"])) == 2
    workers.append(pods.start("Deployment", "worker", 1))
    await rig.noted(20, event="start")

    # A rollout stops a bridge and a worker that are both in the middle of calls.
    for pod in (bridges[0], workers[0]):
        pod.popen.terminate()

    async def is_unready():
        return not await bridges[0].passes("readinessProbe")

    await wait_for(is_unready)
    assert workers[0].is_running
    gate.touch()
    assert await calls == [f"greet did {tag}" for tag in tags]
    assert [await pod.ended() for pod in (bridges[0], workers[0])] == [0, 0]
    assert len(rig.journal(event="start")) == 20
    await reads([0])

    await servers[0].stop()
    assert await greet(bridges[1], "on two servers") == "greet did on two servers"

    # Without a broker a bridge is unready but alive, and KEDA gets no figure instead of 0.
    for server in servers[1:]:
        server.kill()
    await reads([])
    assert trigger["ignoreNullValues"] == "false"
    assert not await bridges[1].passes("readinessProbe")
    assert await bridges[1].passes("livenessProbe")
