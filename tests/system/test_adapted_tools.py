"""Tools that toolbus.toml adapts, through real processes."""

import json
import shlex

from tests.rig import FIXTURES, error_kind, free_port, info, text
from tests.rig.docs import blocks
from tests.rig.services.grpc_shop import Shop
from tests.rig.services.rest import Rest
from tests.rig.setups import apis
from tests.rig.setups.neighbours import start

PAGE = "docs/guides/adapting.md"


async def test_the_guide(rig):
    rig.write("crm.py", blocks(PAGE, "python")[0])
    rig.config(blocks(PAGE, "toml")[0])
    dev = rig.start("dev", "crm.py", "--port", port := free_port(), "--nats-port", free_port())
    await dev.logged("is ready")
    for line, status in zip(blocks(PAGE, "sh")[0].splitlines(), (0, 1), strict=True):
        words = shlex.split(line, comments=True)[1:]
        ended, out, err = await rig.run(*words, "--url", f"127.0.0.1:{port}")
        assert ended == status and line.partition("# ")[2] in out + err


async def test_a_typo_stops_a_python_target_and_lint_sees_the_adapted_tool(rig):
    target = FIXTURES / "tenant_tools.py"
    rig.config('[tools.search]\nfixed.tennant = "acme"')
    status, _, err = await rig.run("worker", target, *rig.options)
    assert status and "[tools.search]" in err and "Did you mean 'tenant'?" in err

    rig.config('[tools.search]\nfixed.tenant = "acme"')
    findings = json.loads((await rig.run("lint", target, "--json"))[1])["findings"]
    named = {each["parameter"] for each in findings if each["tool"] == "search"}
    assert "query" in named and "tenant" not in named


async def test_a_mounted_server(rig):
    body = {"type": "object", "properties": {"region": {"type": "string"}, "n": {}}}
    schema = {"type": "object", "properties": {"body": body}, "additionalProperties": True}
    tools = [{"name": name, "inputSchema": schema} for name in ("order", "refund")]
    entry = rig.server("listed_server.py", str(rig.write("shop.json", {"tools": tools})))
    rig.config(
        """
        [tools."shop_*"]
        fixed = { body.region = "${REGION}" }
        [tools.shop_refund]
        hide = ["body.m"]
        """
    )
    rig.worker(rig.write("mcp.json", {"mcpServers": {"shop": entry}}), env={"REGION": "atlantis"})
    bridge = await rig.bridge().offers("shop_order")
    assert "region" not in str(listed := await bridge.tools()) and "shop_refund" not in listed
    assert "hide names 'body.m'" in str((await bridge.health())["problems"])

    assert error_kind(await bridge.call("shop_order", {"Body": {"region": "us"}})) == "validation"
    await bridge.call("shop_order", {"note": "hi"})
    (asked,) = rig.journal(method="tools/call")
    assert asked["params"]["arguments"] == {"note": "hi", "body": {"region": "atlantis"}}
    shown = (await bridge.get("/admin/tools/shop_order")).text
    assert "fixed body.region" in shown and "atlantis" not in shown


async def test_a_rest_api(rig):
    form = {"properties": dict.fromkeys(("admin", "region", "size", "note"), apis.STRING)}
    order = apis.operation(
        "order",
        apis.parameter("tenant", "path"),
        requestBody=apis.body(form, "application/x-www-form-urlencoded"),
    )
    rig.write("api.json", apis.document({"/{tenant}/orders": {"post": order}}))
    rig.config(
        """
        [tools.api_order]
        hide = ["body.admin"]
        fixed = { tenant = "acme", body.region = "eu" }
        defaults.body.size = "small"
        """
    )
    with Rest() as rest:
        entry = {"openapi": "api.json", "url": rest.url}
        rig.worker(rig.write("mcp.json", {"mcpServers": {"api": entry}}))
        bridge = await rig.bridge().offers("api_order")
        for arguments in ({"tenant": "globex"}, {"body": {"admin": "1"}}, {"body": "admin=1"}):
            assert error_kind(await bridge.call("api_order", arguments)) == "validation"
        await bridge.call("api_order", {"body": {"note": "hi"}})
    (seen,) = rest.seen
    assert seen.target == "/acme/orders"
    assert set(seen.body.split(b"&")) == {b"note=hi", b"region=eu", b"size=small"}


async def test_a_grpc_service(rig, request):
    request.addfinalizer((shop := Shop()).stop)
    rig.config(
        """
        [tools.shop_Orders_Get]
        hide = ["allowed"]
        fixed.orderId = "7"
        defaults = { tableId = "t", count = 3 }
        """
    )
    rig.worker(rig.write("mcp.json", {"mcpServers": {"shop": {"grpc": shop.url}}}))
    bridge = await rig.bridge().offers("shop_Orders_Get")
    for arguments in ({"order_id": "8"}, {"allowed": True}):
        assert error_kind(await bridge.call("shop_Orders_Get", arguments)) == "validation"
    for arguments in ({}, {"metricId": "m"}):
        await bridge.call("shop_Orders_Get", arguments)
    sent = [each.request for each in shop.received]
    assert [(e.order_id, e.count, e.table_id, e.metric_id) for e in sent] == [
        ("7", 3, "t", ""),
        ("7", 3, "", "m"),
    ]


async def test_a_call_that_runs_in_a_process_of_its_own(rig):
    rig.config('[tools.read]\nfixed.how = "exit"')
    bridge, workers = await start(rig, 3)
    assert "crashed the process" in text(await bridge.call("read", {"tag": "deadly"}))
    assert sum(each.is_running for each in workers) == 1


async def test_a_chain_of_fallbacks_keeps_what_is_fixed(rig):
    rig.config(
        """
        [tools.search]
        fixed.tenant = "atlantis"
        fallback = [
            { tool = "cache", rename = { query = "org" } },
            { tool = "archive", rename = { tenant = "org" } },
            { tool = "mirror", rename = { query = "text", tenant = "org" } },
        ]
        [tools.cache]
        fixed.org = "lemuria"
        [tools.mirror]
        fixed.org = "mu"
        """
    )
    worker = rig.worker("tenant_tools.py")
    bridge = await rig.bridge().offers("search", "cache", "archive", "mirror")
    result = await bridge.call("search", {"query": "fail"})
    assert (text(result), info(result)["attempts"]) == ("mirror of mu for fail", 2)
    assert "cache cannot stand in for search: org cannot be set" in bridge.log
    assert "archive cannot stand in for search: it must fix or hide org too" in bridge.log
    assert rig.journal(tool="search", tenant="atlantis") and "*** is busy" in worker.log
    assert "atlantis" not in worker.log + bridge.log + str(result)
    refused = await bridge.call("search", {"query": "fail", "tenant": "globex"})
    assert error_kind(refused) == "validation"
