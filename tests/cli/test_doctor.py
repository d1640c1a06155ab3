"""Each fault is staged on loopback, and the doctor must name it and a fix."""

import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.rig import FIXTURES, Process, free_port, program, wait_for
from tests.rig.setups.doctor import doctor, own_broker
from toolbus_cli.doctor.broker import judge_exposure
from toolbus_cli.doctor.report import Area

SECRET = "hunter2-hunter2"


class _Answering(BaseHTTPRequestHandler):
    """A collector that wants a token, and takes only traces."""

    def do_POST(self):
        self.server.sizes.append(int(self.headers["Content-Length"]))
        is_known = self.headers["Authorization"] == f"Bearer {SECRET}"
        self.send_response(401 if not is_known else 200 if self.path == "/v1/traces" else 404)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def collector():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Answering) as server:
        server.sizes, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


def with_clock(rig, seconds):
    """The variables of a process whose clock is this far ahead."""
    (folder := rig.folder / f"clock{seconds}").mkdir()
    code = f"import time\nreal = time.time\ntime.time = lambda: real() + {seconds}\n"
    (folder / "sitecustomize.py").write_text(code)
    return {"PYTHONPATH": os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", "")])}


async def test_a_sound_bus_and_then_clocks_that_are_off(rig):
    rig.env["TOOLS"] = "read write"
    rig.config("[tools.read]\nidempotent = true")
    bridge = rig.bridge()
    await bridge.sees_workers(0)
    mounts = rig.write("mcp.json", {"mcpServers": {"sdk": rig.server("sdk_server.py")}})
    status, out, _ = await rig.run("doctor", FIXTURES / "scripted.py", mounts, *rig.options)
    assert status == 0 and "Problems: 0." in out, out
    for words in ("is sound", "have replicas = 1", "offers 2 tools", "server 'sdk' offers"):
        assert words in out
    assert "running process (1)" in out and not rig.journal(event="start", tool="read")

    rig.worker("scripted.py", env=with_clock(rig, 60))
    await bridge.sees_workers(1)
    found = await doctor(rig, env=with_clock(rig, -3))
    assert found.says("clocks", "warning", "behind the broker")
    (late,) = [each for each in found.of("clocks", "processes") if each["status"] == "problem"]
    assert late["message"].startswith("worker-") and "ahead of the broker" in late["message"]


async def test_it_goes_on_after_each_fault_and_quotes_no_secret(rig):
    rig.nats = f"nats://ann:{SECRET}@127.0.0.1:{free_port()}"
    rig.config("""
        bus.replica = 3
        bridge.task_after = "hunter2 in the wrong place"
        encryption.keys = ["hunter2"]
        audit.keep = 90
        tls.cert = "missing.pem"
        callers.ci = { tokens = ["${CI_TOKEN}"], roles = ["raeder"] }
        tools.a.limit = "nowhere"
        workers.shop.tools = ["a*"]
        builtin.fiels = {}
    """)
    noisy = "import os\nprint(os.environ['CI_TOKEN'])\nraise ValueError(os.environ['CI_TOKEN'])"
    refusing = {"url": f"http://127.0.0.1:{free_port()}/mcp?token={SECRET}"}
    servers = {"gone": {"command": str(rig.folder / "missing")}, "refusing": refusing}
    targets = rig.write("noisy.py", noisy), rig.write("mcp.json", {"mcpServers": servers})
    env = {
        "CI_TOKEN": SECRET,
        "PWD": str(rig.folder),
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://u:{SECRET}@127.0.0.1:{free_port()}/{SECRET}",
    }
    monitor = f"127.0.0.1:{free_port()}"
    found = await doctor(rig, *targets, "--timeout", 1, "--monitor", monitor, env=env)
    assert {each["check"] for each in found.of("config") if each["status"] == "problem"} == {
        *("bus", "bridge", "encryption", "audit", "tls", "access", "policy", "workers", "builtin")
    }
    assert found.says("config", "problem", "Did you mean 'replicas'?")
    assert found.says("broker", "problem", "Cannot reach NATS")
    assert found.says("broker", "problem", "http_port")
    assert found.says("clocks", "unchecked", "no broker")
    for words in (f"{targets[0]}: ValueError: ***", "'gone'", "'refusing'"):
        assert found.says("mounts", "problem", words)
    assert found.says("collector", "problem", "Cannot send traces")


async def test_a_variable_is_missed_only_where_it_is_needed(rig):
    rig.config('[callers.ci]\ntokens = ["${CI_TOKEN}"]')
    assert (await doctor(rig)).says("config", "problem", "CI_TOKEN is not set")
    found = await doctor(rig, FIXTURES / "scripted.py", env={"TOOLS": "read"})
    assert found.status == 0 and found.says("config", "unchecked", "where a bridge runs")
    rig.config("[callers")
    found = await doctor(rig)
    assert found.says("config", "problem", "not valid TOML")
    assert found.says("broker", "ok", "Connected")


async def test_a_broker_without_jetstream(rig):
    port = free_port()
    command = [program("nats-server"), "--addr", "127.0.0.1", "--port", port]
    await rig.adopt(Process(command, rig.folder / "plain.log")).logged("Server is ready")
    rig.nats = f"nats://127.0.0.1:{port}"
    assert (await doctor(rig)).says("broker", "problem", "--jetstream")


async def test_a_disk_that_fills_and_too_many_replicas_and_nothing_is_changed(rig):
    monitor = f"127.0.0.1:{free_port()}"
    await own_broker(rig, config=f"http: {monitor}", jetstream="max_file_store: 1MB")
    rig.config("[bus]\nreplicas = 3")
    async with rig.broker.jetstream() as js:
        await js.add_stream(name="filler", subjects=["filler"])
        await js.publish("filler", b"x" * 900_000)
        found = await doctor(rig, "--monitor", monitor)
        assert found.says("broker", "warning", "uses 0.9 MiB of 1.0 MiB")
        assert found.says("broker", "warning", "syncs every 120 s")
        assert found.says("broker", "problem", "this is one server")
        assert found.says("broker", "warning", "There is no bus")
        await js.publish("filler", b"x" * 145_000)
        assert (await doctor(rig, "--monitor", monitor)).says("broker", "problem", "max_file_store")
        assert (await js.account_info()).streams == 1


async def test_credentials_and_rights(rig):
    rig.config("""
        nats = { user = "${GROUP:-bridge}", group = "${GROUP:-}", password = "${PASSWORD}" }
        workers.shop.tools = ["shop_*"]
    """)
    _, users, _ = await rig.run("nats-config", "--namespace", rig.namespace)
    passwords = dict.fromkeys(("NATS_PASSWORD_BRIDGE", "NATS_PASSWORD_SHOP"), SECRET)
    await own_broker(rig, config=users, env=passwords)
    found = await doctor(rig, env={"PASSWORD": "hunter2-wrong"})
    assert found.says("broker", "problem", "refused our credentials")
    rig.env["PASSWORD"] = SECRET
    await wait_for(rig.bridge().is_ready)
    found = await doctor(rig)
    assert found.status == 0 and found.says("broker", "ok", "have replicas = 1")
    assert "unchecked" not in [each["status"] for each in found.of("clocks")]
    found = await doctor(rig, env={"GROUP": "shop"})
    assert found.status == 0 and found.says("broker", "ok", "shop can reach its bus")
    assert "Violation" not in rig.broker.log.replace("Authorization Violation", "")
    rig.namespace = "other"
    assert (await doctor(rig, env={"GROUP": "shop"})).says("broker", "problem", "nats-config")


@pytest.mark.parametrize(
    ("address", "is_secured", "warnings"),
    [
        ("nats://127.0.0.1:4222,localhost:4223", False, []),
        ("nats://nats.example:4222", False, ["credentials", "tls"]),
        ("nats://nats.example:4222", True, []),
    ],
)
def test_an_open_broker_is_a_worry_only_beyond_loopback(address, is_secured, warnings):
    judge_exposure(area := Area("broker"), address, is_secured, is_secured)
    assert [each.check for each in area.findings if each.status == "warning"] == warnings


async def test_the_collector(rig, collector):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
    assert (await doctor(rig, env=env)).says("collector", "problem", "OTEL_EXPORTER_OTLP_HEADERS")
    env["OTEL_EXPORTER_OTLP_HEADERS"] = f"Authorization=Bearer%20{SECRET}"
    found = await doctor(rig, env=env)
    assert found.status == 0 and found.says("collector", "ok", "takes traces")
    assert found.says("collector", "warning", "OTEL_METRICS_EXPORTER=none")
    env["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] = collector.url
    env["OTEL_EXPORTER_OTLP_METRICS_PROTOCOL"] = "thrift"
    found = await doctor(rig, env=env)
    assert found.says("collector", "problem", "Check the path")
    assert found.says("collector", "problem", "must be http/protobuf")
    assert set(collector.sizes) == {0}
