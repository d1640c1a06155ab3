"""A real Jaeger puts a call's spans together. Version 1.31 predates OTLP, so it gets Zipkin's."""

import httpx2
import psutil

from tests.rig import Process, free_port, info, program, wait_for
from tests.rig.clients import http_client
from tests.rig.services.collector import Collector

FALLBACK_SPANS = 9
LISTENERS = (
    "admin.http.host-port",
    "collector.grpc-server.host-port",
    "collector.http-server.host-port",
    "collector.zipkin.host-port",
    "http-server.host-port",
    "processor.jaeger-binary.server-host-port",
    "processor.jaeger-compact.server-host-port",
    "processor.zipkin-compact.server-host-port",
    "query.grpc-server.host-port",
    "query.http-server.host-port",
)


class Jaeger(Process):
    def __init__(self, folder):
        addresses = {listener: f"127.0.0.1:{free_port()}" for listener in LISTENERS}
        self.url = f"http://{addresses['query.http-server.host-port']}"
        self.zipkin = f"http://{addresses['collector.zipkin.host-port']}/api/v2/spans"
        flags = [f"--{listener}={address}" for listener, address in addresses.items()]
        # Jaeger also traces itself, to its agent's default port unless told not to.
        env = {"JAEGER_DISABLED": "true"}
        super().__init__([program("jaeger-all-in-one"), *flags], folder / "jaeger.log", env)

    async def ask(self, path):
        assert self.is_running, self.log
        try:
            async with http_client() as http:
                response = await http.get(f"{self.url}/api/{path}")
        except httpx2.TransportError:
            return None
        return response.json() if response.is_success else None

    async def traces(self, trace_id, spans):
        async def has_them():
            found = await self.ask(f"traces/{trace_id}")
            return found and len(found["data"][0]["spans"]) >= spans and found["data"]

        return await wait_for(has_them)


async def start_bus(rig, jaeger, collector):
    await wait_for(lambda: jaeger.ask("services"))
    env = collector.env | {
        "OTEL_TRACES_EXPORTER": "otlp,zipkin",
        "OTEL_EXPORTER_ZIPKIN_ENDPOINT": jaeger.zipkin,
    }
    for name in ("primary", "standby"):
        rig.worker(
            f"observed/traced_tools.py:{name}", env=env | {"OTEL_SERVICE_NAME": f"worker-{name}"}
        )
    return await rig.bridge(env=env).offers("search", "search_cache")


async def test_jaeger_and_an_otlp_receiver_get_the_same_whole_trace(rig):
    jaeger = rig.adopt(Jaeger(rig.folder))
    with Collector() as collector:
        bridge = await start_bus(rig, jaeger, collector)
        call = info(await bridge.call("search", {"query": "refunds"}))
        by_otlp = await collector.trace(call["trace_id"], FALLBACK_SPANS)
    (trace,) = await jaeger.traces(call["trace_id"], len(by_otlp))

    assert call["served_by"] == "search_cache"
    spans = trace["spans"]
    parents = {s["spanID"]: "".join(ref["spanID"] for ref in s["references"]) for s in spans}
    assert len(parents) == len(spans)
    assert [s["operationName"] for s in spans if parents[s["spanID"]] not in parents] == [
        "tools/call search"
    ]
    # Jaeger's other warnings are about clock skew, which it guesses from timing.
    assert "invalid parent" not in str([span["warnings"] for span in spans])

    def facts(span):
        tags = {tag["key"]: tag["value"] for tag in span["tags"]}
        service = trace["processes"][span["processID"]]["serviceName"]
        return parents[span["spanID"]], span["operationName"], service, tags.get("error.type")

    assert {span["spanID"]: facts(span) for span in spans} == {
        s.id: (s.parent_id, s.name, s.service, s.attributes.get("error.type")) for s in by_otlp
    }
    assert {s.service for s in by_otlp} == {"toolbus-bridge", "worker-primary", "worker-standby"}
    sockets = psutil.Process(jaeger.pid).net_connections()
    assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
    assert not any(each.raddr for each in psutil.Process(jaeger.pid).net_connections("udp"))
