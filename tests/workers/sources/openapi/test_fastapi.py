"""A FastAPI app behind a real bridge and worker, called by the official client."""

import base64

import pytest
from mcp import Client
from openapi_core.exceptions import OpenAPIError

from tests.rig import error_kind, free_port, text
from tests.rig.clients import http_client
from tests.rig.docs import blocks
from tests.rig.services.collector import Collector
from tests.rig.services.shop import KEY, Shop

PNG = base64.b64encode(b"\x89PNG\r\n").decode()
FIND = {"ids": [1, 2], "since": "2027-01-01", "x-tenant": "acme", "language": "pt"}
ORDER = {"id": 2, "pet": {"kind": "dog", "friends": [{"kind": "dog", "friends": []}]}, "note": None}


@pytest.fixture(scope="module")
def shop():
    with Shop() as shop:
        yield shop


@pytest.fixture(scope="module")
def collector():
    with Collector() as collector:
        yield collector


@pytest.fixture(scope="module")
async def bridge(module_rig, shop, collector):
    entry = {"openapi": f"{shop.url}/openapi.json", "credentials": {"APIKeyHeader": "${SHOP_KEY}"}}
    servers = {"shop": entry, "stranger": entry | {"credentials": {"APIKeyHeader": "wrong"}}}
    module_rig.config('[callers.ada]\ntokens = ["the-bus-token"]\nroles = ["operator"]')
    module_rig.worker(
        module_rig.write("mcp.json", {"mcpServers": servers}), env={"SHOP_KEY": KEY} | collector.env
    )
    bridge = module_rig.bridge(env=collector.env, token="the-bus-token")
    return await bridge.offers("shop_find_orders", "shop_mirror_photo", "stranger_find_orders")


@pytest.mark.parametrize(
    ("tool", "arguments", "answer"),
    [
        ("find_orders", FIND, [[1, 2], "2027-01-01", "acme", "pt", True, ""]),
        (
            "find_orders",
            FIND | {"paid": False, "words": "é & +"},
            [[1, 2], "2027-01-01", "acme", "pt", False, "é & +"],
        ),
        ("put_order", {"id": 1, "body": ORDER}, {"id": 1, "order": ORDER}),
        (
            "add_note",
            {"body": {"text": "a=b&c", "urgent": True}},
            {"text": "a=b&c", "urgent": True},
        ),
        ("delete_order", {"id": 1}, None),
    ],
)
async def test_the_app_and_a_validator_accept_each_request(bridge, shop, tool, arguments, answer):
    result = await bridge.call(f"shop_{tool}", arguments)
    assert not result["isError"] and result.get("structuredContent") == answer
    shop.validate(shop.requests[-1])
    assert "authorization" not in shop.requests[-1].parameters.header


async def test_a_file_goes_there_and_back(bridge, shop):
    photo = f"data:image/png;name=cat.png;base64,{PNG}"
    result = await bridge.call("shop_mirror_photo", {"body": {"photo": photo, "caption": "Tom"}})
    assert result["content"] == [
        {"type": "image", "data": PNG, "mimeType": "image/png"},
        {"type": "text", "text": "HTTP 200 OK\nlink: cat.png Tom"},
    ]


async def test_the_validator_can_refuse(shop):
    async with http_client() as http:
        await http.get(f"{shop.url}/orders?ids=[1,2]", headers={"x-key": KEY})
    with pytest.raises(OpenAPIError):
        shop.validate(shop.requests[-1])


async def test_errors_say_what_the_app_said(bridge):
    missing = await bridge.call("shop_put_order", {"id": 404, "body": ORDER})
    assert missing["isError"] and not error_kind(missing)
    assert text(missing) == 'HTTP 404 Not Found: {"detail":"There is no such order."}'
    invalid = await bridge.call("shop_find_orders", FIND | {"since": "today"})
    assert text(invalid).startswith("HTTP 422") and "valid date" in text(invalid)
    refused = await bridge.call("stranger_find_orders", FIND)
    assert error_kind(refused) == "permission" and "That is not the key." in text(refused)


async def test_the_trace_goes_on_into_the_app(bridge, shop, collector):
    trace = "ab" * 16
    meta = {"traceparent": f"00-{trace}-{'cd' * 8}-01", "baggage": "user=ada"}
    await bridge.call("shop_delete_order", {"id": 7}, meta)
    (span,) = (e for e in await collector.trace(trace, 5) if e.name == "DELETE /orders/{id}")
    headers = shop.requests[-1].parameters.header
    assert headers["traceparent"] == f"00-{trace}-{span.id}-01" and "baggage" not in headers
    assert (span.kind, span.attributes["http.response.status_code"]) == ("CLIENT", 204)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_dev_serves_a_document_and_a_client_of_either_era_gets_a_list(rig, rest, mode):
    rig.write(
        "pets.yaml",
        f"servers: [{{url: '{rest.url}'}}]\npaths: {{/pets: {{get: {{operationId: list}}}}}}",
    )
    dev = rig.start("dev", "pets.yaml", "--port", port := free_port(), "--nats-port", free_port())
    await dev.logged("is ready")
    rest.reply("/pets", body=[{"name": "Rex"}])
    async with Client(f"http://127.0.0.1:{port}/mcp", mode=mode) as client:
        result = await client.call_tool("pets_list", {})
    pets = [{"name": "Rex"}]
    assert result.structured_content == (pets if mode == "auto" else {"result": pets})


async def test_the_guides_examples(rig, rest):
    page = "docs/guides/rest-apis.md"

    def examples(language):
        return [each.replace("http://127.0.0.1:9000", rest.url) for each in blocks(page, language)]

    rig.write("pets.yaml", examples("yaml")[0])
    rig.config(examples("toml")[0])
    for number, servers in enumerate(examples("json")):
        rig.worker(rig.write(f"{number}.json", servers), env={"PETS_KEY": "key"})
    bridge = await rig.bridge().offers("pets_getPet", "rates_get")
    await bridge.call("pets_getPet", {"id": 7})
    await bridge.call("rates_get", {"currency": "EUR"})
    sent = [(each.target, each.headers["x-api-key"]) for each in rest.seen]
    assert sent == [("/pets/7", "key"), ("/rates/EUR", None)]
