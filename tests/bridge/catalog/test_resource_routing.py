"""A resource's URI reaches one server at most, and no answer is fit for a shared cache."""

import re

import pytest

from tests.rig import rpc, wait_for
from tests.rig.clients import ACCEPT, TASKS, bearer, http_client, modern

CONFIG = """
[bridge]
task_after = "0s"
[callers]
ann.tokens = ["ann"]
bob.tokens = ["bob"]
"""
SERVERS = {
    "north": {"resources": ["north://a", "file:///north/a", "https://north.test/a"]},
    "south": {
        "resources": ["file:///south/a"],
        "templates": ["file:///south/docs/{path}"],
        "messages": [{"role": "user", "content": {"type": "resource_link", "uri": "in://south"}}],
    },
    # More than its definition has room for.
    "west": {"resources": [f"file:///west/{'x' * 1000}/{number}" for number in range(70)]},
}
TOOL = {"name": "link"}


def mount(rig, servers):
    entries = {}
    for name, said in servers.items():
        app = {"name": "app", "_meta": {"ui": {"resourceUri": f"ui://app/{name}"}}}
        path = rig.write(f"{name}.json", {"name": name, "tools": [TOOL, app]} | said)
        entries[name] = rig.server("listed_server.py", str(path))
    rig.worker(rig.write("mcp.json", {"mcpServers": entries}))
    return [f"{name}_link" for name in servers]


@pytest.fixture(scope="module")
async def bridges(module_rig):
    module_rig.config(CONFIG)
    tools = mount(module_rig, SERVERS)
    return [await each.offers(*tools) for each in [module_rig.bridge(token="ann") for _ in "12"]]


def ask(bridge, method, caller="ann", **params):
    return rpc(bridge.url, method, params, bearer(caller))


async def read(bridge, uri, caller="ann"):
    """The name of the server that answered, or else the error."""
    response = await ask(bridge, "resources/read", caller, uri=uri)
    return response.get("error") or response["result"]["contents"][0]["text"]


def who_saw(rig, uri, **match):
    asked = (each for each in rig.journal(**match) if each["method"] != "tools/call")
    return {each["server"] for each in asked if uri in str(each["params"])}


def linking(uri):
    return {"result": {"content": [{"type": "resource_link", "name": "it", "uri": uri}]}}


@pytest.mark.parametrize(
    "uri", ["vault://payroll", "file:///home/ann/diary", "https://other.test/a?sig=1", "plain"]
)
async def test_a_uri_that_is_no_servers_reaches_none(bridges, module_rig, uri):
    error = await read(bridges[0], uri)
    reference, typed = {"type": "ref/resource", "uri": uri}, {"name": "a", "value": "b"}
    await ask(bridges[0], "completion/complete", ref=reference, argument=typed)
    older = {"jsonrpc": "2.0", "id": 1, "method": "resources/subscribe", "params": {"uri": uri}}
    async with http_client(headers=ACCEPT | bearer("ann")) as http:
        subscribed = (await http.post(bridges[0].url, json=older)).json()
    assert not who_saw(module_rig, uri)
    assert (error["code"], error["data"]) == (-32602, {"uri": uri})
    assert subscribed["error"]["code"] == -32002


async def test_the_error_says_how_to_name_the_server(bridges, module_rig):
    uri = "file:///south/unlisted"
    message = (await read(bridges[0], uri))["message"]
    assert not who_saw(module_rig, uri)
    south = re.search(r"south-\w+", message)[0]
    assert await read(bridges[0], f"toolbus://{south}/{uri}") == "south"
    assert who_saw(module_rig, uri) == {"south"}


@pytest.mark.parametrize(
    ("uri", "server"),
    [
        ("north://b", "north"),
        ("https://north.test/b", "north"),
        ("ui://app/west", "west"),
        ("file:///south/docs/a/b", "south"),
    ],
)
async def test_a_scheme_host_app_or_template_of_one_server_leads_to_it(
    bridges, module_rig, uri, server
):
    assert await read(bridges[0], uri) == server
    assert who_saw(module_rig, uri) == {server}


async def test_a_link_leads_its_caller_to_its_server_on_any_bridge(bridges, module_rig):
    uri = "file:///tmp/west-report"
    await bridges[0].call("west_link", linking(uri))
    assert await read(bridges[1], uri) == "west"
    assert "No server" in (await read(bridges[1], uri, "bob"))["message"]
    headers, body = modern(
        "subscriptions/listen", {"notifications": {"resourceSubscriptions": [uri]}}
    )
    async with (
        http_client(headers=headers | bearer("ann")) as http,
        http.stream("POST", bridges[1].url, json=body),
    ):
        await wait_for(lambda: who_saw(module_rig, uri, method="resources/subscribe"))
    assert who_saw(module_rig, uri) == {"west"}


async def test_links_count_in_prompts_tasks_and_embedded_resources(bridges, module_rig):
    await ask(bridges[0], "prompts/get", name="south_brief")
    embedded = {"type": "resource", "resource": {"uri": "in://west/embedded", "text": ""}}
    await bridges[0].call("west_link", {"result": {"content": [7, {"uri": 7}, embedded]}})
    task = await bridges[0].call("west_link", linking("in://west/task"), TASKS)

    async def has_ended():
        polled = await ask(bridges[1], "tasks/get", taskId=task["taskId"], _meta=TASKS)
        return polled["result"]["status"] == "completed"

    if "taskId" in task:
        await wait_for(has_ended)
    for uri in ("in://south", "in://west/embedded", "in://west/task"):
        assert {await read(bridges[1], uri)} == who_saw(module_rig, uri)


async def test_all_that_is_listed_can_be_read_and_reaches_only_its_server(bridges, module_rig):
    resources = (await ask(bridges[0], "resources/list"))["result"]["resources"]
    uris = {each["name"]: each["uri"] for each in resources}
    first, *_, last = SERVERS["west"]["resources"]
    assert uris[first] == first
    assert await read(bridges[1], uris[last]) == "west"
    assert who_saw(module_rig, last) == {"west"}


async def test_the_only_server_gets_any_uri_until_another_joins(rig):
    bridge = await rig.bridge().offers(*mount(rig, {"north": {"resources": []}}))
    assert await read(bridge, "any://north/1") == "north"
    await bridge.offers(*mount(rig, {"toolish": {}}))
    await read(bridge, "any://toolish/1")
    assert not who_saw(rig, "any://toolish/1")


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("resources/read", {"uri": "north://a"}),
        ("prompts/get", {"name": "north_brief"}),
        ("tools/call", {"name": "north_link"}),
        (
            "completion/complete",
            {
                "ref": {"type": "ref/prompt", "name": "north_brief"},
                "argument": {"name": "a", "value": ""},
            },
        ),
        *(
            (f"{kind}/list", {})
            for kind in ("tools", "prompts", "resources", "resources/templates")
        ),
    ],
)
async def test_no_answer_may_be_cached_for_other_callers(bridges, method, params):
    result = (await ask(bridges[0], method, **params))["result"]
    assert result["cacheScope"] == "private"
    assert result["ttlMs"] == 60_000 or method.endswith("/list")
