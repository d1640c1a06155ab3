"""Resources, prompts and names of mounted servers, on two bridges behind a proxy."""

import pytest
from mcp import Client, MCPError
from mcp_types import PromptReference, ResourceTemplateReference

from tests.rig import rpc, text, wait_for
from tests.rig.proxy import round_robin

pytestmark = pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")
MODES, SERVERS = ["auto", "legacy"], ["newer", "older"]


@pytest.fixture(scope="module")
async def bridges(module_rig):
    rig = module_rig
    servers = {
        name: rig.server("sdk_server.py", name, env=rig.env | {"LABEL": name}) for name in SERVERS
    }
    rig.worker(rig.write("mcp.json", {"mcpServers": servers}))
    return [await each.offers("newer_ask", "older_ask") for each in [rig.bridge(), rig.bridge()]]


@pytest.fixture(scope="module")
async def url(bridges):
    async with round_robin(bridges) as url:
        yield url


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("server", SERVERS)
async def test_templates_prompts_and_completions(url, mode, server):
    async with Client(url, mode=mode) as client:
        assert f"Instructions of {server}." in client.instructions
        template = f"{server}://pages/{{name}}"
        listed = (await client.list_resource_templates()).resource_templates
        assert template in [each.uri_template for each in listed]
        assert (await client.read_resource(f"{server}://pages/7")).contents[0].text == "page 7"
        name = f"{server}_review"
        assert name in [each.name for each in (await client.list_prompts()).prompts]
        prompt = await client.get_prompt(name, {"topic": "x"})
        assert prompt.messages[0].content.text == f"{server} reviews x"
        references = {
            "review a": PromptReference(name=name),
            "page a": ResourceTemplateReference(uri=template),
        }
        for expected, reference in references.items():
            completed = await client.complete(reference, {"name": "topic", "value": "a"})
            assert completed.completion.values == [expected]
        for missing in (client.read_resource("notes://none"), client.get_prompt("review")):
            with pytest.raises(MCPError) as raised:
                await missing
            assert raised.value.code in (-32602, -32002)


@pytest.mark.parametrize("mode", MODES)
async def test_two_servers_with_one_uri_are_both_readable(url, mode):
    async with Client(url, mode=mode) as client:
        uris = [each.uri for each in (await client.list_resources()).resources]
        assert {"notes://newer", "notes://older"} < set(uris) and "shared://readme" not in uris
        shared = [await client.read_resource(uri) for uri in uris if uri.endswith("readme")]
        assert [each.contents[0].text for each in shared] == SERVERS
        with pytest.raises(MCPError, match="Several servers"):
            await client.read_resource("shared://readme")


@pytest.mark.parametrize("server", SERVERS)
async def test_subscribers_of_both_eras_hear_of_an_update(url, server):
    uri, heard = f"notes://{server}", []

    async def on_message(message):
        heard.append(message.params.uri)

    async with (
        Client(url, mode="legacy", message_handler=on_message) as older,
        Client(url) as newer,
    ):
        await older.subscribe_resource(uri)
        async with newer.listen(resource_subscriptions=[uri]) as updates:
            await newer.call_tool(f"{server}_write_note", {"text": "one"})
            assert (await anext(aiter(updates))).uri == uri
        await wait_for(lambda: heard)
        assert (await older.read_resource(uri)).contents[0].text == "one" and heard == [uri]


@pytest.mark.parametrize("server", SERVERS)
async def test_a_server_is_listed_again_when_its_tools_change(bridges, server):
    await bridges[0].call(f"{server}_grow")
    await bridges[1].offers(f"{server}_grown")
    assert f"{server}_lookup" not in await bridges[1].tools()


async def test_names_across_workers(rig):
    def mount(name, **entry):
        entry = rig.server("raw_server.py", prefix="", env=rig.env | {"LABEL": name}, **entry)
        return rig.worker(rig.write(f"{name}.json", {"mcpServers": {name: entry}}))

    twins = [mount("a", include=["e*"], exclude=["echo"], stateful=False) for _ in range(2)]
    bridge = rig.bridge()
    await bridge.sees_workers(2)
    await bridge.offers("environment")
    assert set(await bridge.tools()) == {"environment"}

    async def both_serve():
        await bridge.call("environment")
        return len({each["pid"] for each in rig.journal(tool="environment")}) == len(twins)

    await wait_for(both_serve)
    mount("b", include=["environment", "echo"], rename={"echo": "say"})
    await bridge.offers("say")
    assert set(await bridge.tools()) == {"say"}
    assert "offer the tool environment alike" in (await bridge.health())["problems"][0]
    keyed = await bridge.call("environment", meta={"toolbus/idempotency-key": "k"})
    assert keyed.get("isError") and "is withheld" in text(keyed)

    mount("c", include=["environment"], priority=1)
    await bridge.offers("environment")
    assert '"LABEL": "c"' in text(await bridge.call("environment"))
    assert not (await bridge.health())["problems"]


async def test_an_empty_cursor_leads_on_only_in_the_newer_era(rig):
    servers = {name: rig.server("paging_server.py", name) for name in SERVERS}
    rig.worker(rig.write("mcp.json", {"mcpServers": servers}))
    bridge = await rig.bridge().offers("newer_first", "older_first", "newer_second")

    async def both_are_listed():
        page = (await rpc(bridge.url, "resources/list", {}))["result"]
        return len(page["resources"]) == 2 and page

    first = await wait_for(both_are_listed)
    last = (await rpc(bridge.url, "resources/list", {"cursor": first["nextCursor"]}))["result"]
    assert [each["uri"] for each in last["resources"]] == ["newer://second"]
    assert "nextCursor" not in last
