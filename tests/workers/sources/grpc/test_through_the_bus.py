"""A gRPC server behind a real broker, bridge and workers."""

import itertools
import json
import threading

import pytest
from google.rpc.error_details_pb2 import RetryInfo

from tests.rig import error_kind, text, wait_for
from tests.rig.services.collector import Collector
from tests.rig.services.grpc_shop import Shop, abort, failing, new

CONFIG = """
[tools."*"]
backoff = "10ms"
max_wait = "2s"
breaker_failures = 0
[tools.shop_Orders_Put]
timeout = "500ms"
[tools.shop_Plain_Count]
timeout = "500ms"
[tools.shop_Orders_Migrate]
timeout = "2s"
[tools.shop_Plain_Ping]
idempotent = true
timeout = "500ms"
deadline = "20s"
[tools.shop_Orders_Place]
retries = 20
"""


@pytest.fixture(scope="module")
def collector():
    with Collector() as collector:
        yield collector


@pytest.fixture(scope="module")
def lasting_shop():
    yield (shop := Shop())
    shop.stop()


@pytest.fixture
def shop(lasting_shop):
    lasting_shop.acts.clear()
    lasting_shop.received.clear()
    return lasting_shop


@pytest.fixture(scope="module")
async def bridge(module_rig, lasting_shop, collector):
    rig = module_rig
    rig.config(CONFIG)
    path = rig.write("servers.json", {"mcpServers": {"shop": {"grpc": lasting_shop.url}}})
    bridge = rig.bridge()
    bridge.workers = [rig.worker(path, env=collector.env) for _ in range(2)]
    await wait_for(lambda: all("Serving shop_" in each.log for each in bridge.workers))
    return await bridge.offers("shop_Orders_Get")


async def test_a_call_is_answered_and_traced(bridge, shop, collector):
    trace = "ab" * 16
    meta = {"traceparent": f"00-{trace}-{'cd' * 8}-01", "baggage": "user=ada"}
    result = await bridge.call("shop_Orders_Get", {"order_id": "7"}, meta)
    assert result["structuredContent"]["orderId"] == "7"
    [span] = await wait_for(
        lambda: [e for e in collector.spans if (e.trace_id, e.kind) == (trace, "CLIENT")]
    )
    assert span.name == span.attributes["rpc.method"] == "shop.v1.Orders/Get"
    metadata = shop.received[0].metadata
    assert metadata["traceparent"].startswith(f"00-{trace}-{span.id}") and "baggage" not in metadata


async def test_a_wrong_argument_is_refused_without_quoting_a_secret(bridge, shop):
    result = await bridge.call("shop_Orders_Get", {"card": {"long_digits": "4111" * 6}})
    assert error_kind(result) == "validation" and "4111" not in text(result)
    assert "***" in text(result) and not shop.received


async def test_any_field_can_be_null_and_an_enum_a_number(bridge, shop):
    nulls = dict.fromkeys(each.json_name for each in new("shop.v1.Order").DESCRIPTOR.fields)
    for arguments in (nulls, nulls | {"state": 1, "filter": {"word": None}}):
        result = await bridge.call("shop_Orders_Get", arguments)
        assert not result["isError"], text(result)
    assert [each.request for each in shop.received] == [
        new("shop.v1.Order"),
        new("shop.v1.Order", state="SHIPPED", filter={}),
    ]
    assert not (await bridge.call("shop_Plain_Count", {"value": None}))["isError"]
    for wrong in ({"state": "LOST"}, {"filter": {"allOf": [None]}}):
        assert error_kind(await bridge.call("shop_Orders_Get", wrong)) == "validation"


async def test_a_stream_is_a_list(bridge, shop):
    shop.acts["Watch"] = lambda *_: iter([new("shop.v1.Event", text="one")])
    result = await bridge.call("shop_Orders_Watch")
    assert json.loads(text(result)) == {"messages": [{"text": "one"}], "complete": True}


@pytest.mark.parametrize("code", ["UNAVAILABLE", "RESOURCE_EXHAUSTED", "DEADLINE_EXCEEDED"])
async def test_after_a_fault_a_read_is_retried_and_a_write_is_not(bridge, shop, code):
    shop.acts["Place"] = failing(code)
    assert error_kind(await bridge.call("shop_Orders_Place")) == "outcome_unknown"
    shop.acts["Get"] = lambda order, call: order if len(shop.received) > 2 else abort(call, code)
    assert not (await bridge.call("shop_Orders_Get"))["isError"]
    assert [each.method for each in shop.received] == ["Place", "Get", "Get"]


@pytest.mark.parametrize("code", ["UNAVAILABLE", "INTERNAL", "DEADLINE_EXCEEDED"])
async def test_a_stream_that_breaks_midway_is_a_fault_too(bridge, shop, code):
    def break_twice(request, context):
        yield new("shop.v1.Event", text="one")
        if len(shop.received) < 3:
            abort(context, code)

    shop.acts["Migrate"] = shop.acts["Watch"] = break_twice
    assert error_kind(await bridge.call("shop_Orders_Migrate")) == "outcome_unknown"
    result = await bridge.call("shop_Orders_Watch")
    assert result["structuredContent"] == {"messages": [{"text": "one"}], "complete": True}
    assert [each.method for each in shop.received] == ["Migrate", "Watch", "Watch"]


async def test_a_write_that_flows_for_ever_is_cut_at_its_timeout(bridge, shop):
    shop.acts["Migrate"] = lambda *_: itertools.repeat(new("shop.v1.Event", text="row"))
    result = await bridge.call("shop_Orders_Migrate")
    data = json.loads(text(result))
    assert result["isError"] and not data["complete"] and data["messages"][0] == {"text": "row"}
    assert "still open" in data["cut"] and "outcome is unknown" in data["cut"]
    [received] = shop.received
    await wait_for(received.ended.is_set)


async def test_a_write_that_times_out_is_stopped_at_the_server(bridge, shop):
    shop.acts["Count"] = lambda request, context: context.ended.wait() and request
    assert error_kind(await bridge.call("shop_Plain_Count")) == "outcome_unknown"
    [received] = shop.received
    await wait_for(received.ended.is_set)


async def test_a_slow_idempotent_write_is_not_overtaken_by_its_retry(bridge, shop):
    release = threading.Event()
    shop.acts["Put"] = lambda request, _: release.wait(30) and request
    call = bridge.begin("shop_Orders_Put")
    await wait_for(lambda: any("shop_Orders_Put timed out" in e.log for e in bridge.workers))
    release.set()
    result = await call
    assert not result["isError"], text(result)
    assert len(shop.received) == 1


async def test_a_method_that_is_said_to_be_idempotent_is_retried_at_its_timeout(bridge, shop):
    def hang_once(request, context):
        if len(shop.received) == 1:
            context.ended.wait()
        return request

    shop.acts["Ping"] = hang_once
    result = await bridge.call("shop_Plain_Ping")
    assert not result["isError"], text(result)
    assert len(shop.received) > 1


async def test_a_write_that_was_never_sent_is_retried(bridge, shop):
    shop.stop()
    call = bridge.begin("shop_Orders_Place", {"orderId": "later"})
    try:
        await wait_for(lambda: any("could not be reached" in e.log for e in bridge.workers))
    finally:
        shop.start()
    result = await call
    assert not result["isError"], text(result)
    assert len(shop.received) == 1


async def test_an_exhausted_server_pauses_every_worker(bridge, shop):
    pause = RetryInfo(retry_delay={"seconds": 600})
    shop.acts["Note"] = failing("RESOURCE_EXHAUSTED", "quota", pause)
    assert error_kind(await bridge.call("shop_Plain_Note")) == "outcome_unknown"
    kinds = {error_kind(await bridge.call("shop_Plain_Note", {"n": n})) for n in range(6)}
    assert kinds == {"rate_limit"} and len(shop.received) == 1
