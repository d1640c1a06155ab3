"""A server that speaks both eras, and clients of both that it asks questions."""

import asyncio
import sys

import mcp_types as types
import psutil
import pytest
from mcp import Client, MCPError
from mcp.client import advertise

from tests.rig import FIXTURES, Process, free_port, wait_for
from tests.rig.askable import User, said
from toolbus_workers.sources.mcp.client import call_marks

pytestmark = pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")
OLDER, NEWER = "2025-11-25", "2026-07-28"
both_transports = pytest.mark.parametrize("server", ["stdio", "http"])


@pytest.fixture(scope="module")
async def remote(module_rig):
    command = [sys.executable, FIXTURES / "servers/asking_server.py", port := free_port()]
    module_rig.adopt(Process(command, module_rig.folder / "remote.log", module_rig.env))
    await wait_for(lambda: any(each.laddr.port == port for each in psutil.net_connections()))
    return {"url": f"http://127.0.0.1:{port}/mcp"}


@pytest.fixture(scope="module")
async def url(module_rig, remote):
    """All is on its defaults, so all clients are one anonymous caller."""
    servers = {"stdio": module_rig.server("asking_server.py"), "http": remote}
    module_rig.worker(module_rig.write("mcp.json", {"mcpServers": servers}))
    return (await module_rig.bridge().offers("stdio_elicit", "http_elicit")).url


async def person_at(client, server, tag):
    templates = (await client.list_resource_templates()).resource_templates
    (template,) = [each.uri_template for each in templates if server in each.uri_template]
    return template.format(tag=tag)


@both_transports
async def test_an_older_client_is_asked_in_the_middle_of_a_call(url, module_rig, server):
    async with User().at(url, "older") as client:
        assert await said(client, f"{server}_elicit", tag=server) == "Ada"
        for tag in ("plain", "tools"):
            assert await said(client, f"{server}_sample", tag=tag) == "Ada"
        prompt = await client.get_prompt(f"{server}_greeting", {"tag": "prompt"})
        resource = await client.read_resource(await person_at(client, server, "resource"))
    assert prompt.messages[0].content.text == resource.contents[0].text == "Ada"
    assert len(module_rig.journal(tag=server)) == 1


@both_transports
async def test_clients_of_both_eras_at_once_get_only_their_own_questions(url, server):
    async def call(name, era, tool, **more):
        async with (user := User(name)).at(url, era) as client:
            assert await said(client, f"{server}_{tool}", tag=name, **more) == name
        assert user.asked == [f"Who is {name}?"]

    older = [call(name, "older", "sample", meeting="all", count=3) for name in "ABC"]
    await asyncio.gather(*older, *(call(name, "newer", "write_in_rounds") for name in "DE"))


@both_transports
async def test_a_tool_that_asks_only_in_rounds_is_left_to_the_newer_era(url, module_rig, server):
    tag = f"rounds of {server}"
    async with User().at(url, "older") as client:
        assert await said(client, f"{server}_rounds", tag="a read") == "Ada"
        # It fails as it does directly, since it would have to run again.
        with pytest.raises(MCPError, match="invalid result"):
            await client.call_tool(f"{server}_write_in_rounds", {"tag": tag})
        assert len(module_rig.journal(tag=tag)) == 1
        assert await said(client, f"{server}_write_in_rounds", tag="again") == "Ada"


@both_transports
async def test_a_server_sees_which_questions_an_older_client_takes(url, server):
    async def no_roots(_):
        return types.ListRootsResult(roots=[])

    async with Client(url, mode="legacy", list_roots_callback=no_roots) as client:
        assert await said(client, f"{server}_adapt") == "a stranger"
    async with User().at(url, "older") as client:
        assert await said(client, f"{server}_adapt") == "Ada"


@both_transports
async def test_a_twins_updates_reach_subscribers(url, server):
    heard = []

    async def on_message(message):
        heard.append(getattr(getattr(message, "params", None), "uri", None))

    async def is_heard():
        await said(client, f"{server}_touch", uri="people://ada")
        return uri in heard

    async with User().at(url, "older", message_handler=on_message) as client:
        await client.subscribe_resource(uri := await person_at(client, server, "ada"))
        await wait_for(is_heard)


async def test_a_question_that_its_server_withdraws_is_cancelled_at_the_client(url):
    is_open, is_closed = asyncio.Event(), asyncio.Event()

    async def never_answer(*_):
        is_open.set()
        try:
            await asyncio.Future()
        finally:
            is_closed.set()

    async with Client(url, mode="legacy", elicitation_callback=never_answer) as client:
        call = asyncio.create_task(said(client, "http_lose_patience"))
        for event, text in ((is_open, "form opened"), (is_closed, "form closed")):
            await wait_for(event.is_set)
            await said(client, "http_remember", text=text)
        assert await call == "withdrawn"


async def test_a_client_that_takes_no_questions_needs_no_twin(url, module_rig):
    async with Client(url, mode="legacy") as client:
        await said(client, "stdio_remember")
    assert module_rig.journal(event="remembered")[-1]["era"] == NEWER


async def test_a_tool_that_a_twin_adds_is_listed(url):
    async def is_listed():
        return "stdio_grown" in [each.name for each in (await client.list_tools()).tools]

    async with User().at(url, "older") as client:
        await said(client, "stdio_grow")
        await wait_for(is_listed)
        assert await said(client, "stdio_grown") == "new"


@both_transports
async def test_a_tool_that_a_newer_clients_call_adds_is_listed(url, server):
    async def is_listed():
        return f"{server}_sprouted" in [each.name for each in (await client.list_tools()).tools]

    async with User().at(url, "newer") as client:
        await said(client, f"{server}_sprout", name="sprouted")
        await wait_for(is_listed)
        assert await said(client, f"{server}_sprouted") == "new"


@both_transports
async def test_a_server_sees_whether_an_older_client_shows_apps(url, server):
    async with User().at(url, "older") as client:
        assert await said(client, f"{server}_shows_apps") == "false"
    apps = advertise("io.modelcontextprotocol/ui", {"mimeTypes": ["text/html;profile=mcp-app"]})
    async with User().at(url, "older", extensions=[apps]) as client:
        assert await said(client, f"{server}_shows_apps") == "true"


async def test_a_question_of_a_call_that_has_ended_goes_to_no_other_client(url):
    async with User().at(url, "older") as first, (user := User("Bob")).at(url, "older") as second:
        await said(first, "stdio_leave_question")
        answer = await said(second, "stdio_release_question")
    assert user.asked == [] and "cannot tell which caller" in answer


async def test_a_twin_keeps_its_state_and_says_when_that_is_lost(url, module_rig):
    async with User().at(url, "older") as client:
        await said(client, "stdio_remember", text="first")
        assert await said(client, "stdio_remember", text="second") == "first,second"
        assert "second" in [each.name for each in (await client.list_resources()).resources]
        psutil.Process(module_rig.journal(text="second")[0]["pid"]).kill()
        await wait_for(lambda: any("protocol: it exited" in p.log for p in module_rig.processes))
        result = await client.call_tool("stdio_remember", {"text": "third"})
    assert result.content[0].text == "third" and result.meta["toolbus/call"]["state_lost"]


@pytest.mark.interop
async def test_callers_share_no_twin_that_could_hold_their_state(rig, remote, module_rig):
    rig.config("".join(f'[callers.{name}]\ntokens = ["{name}"]\n' for name in "ab"))
    servers = {"stdio": rig.server("asking_server.py"), "http": remote}
    worker = rig.worker(rig.write("mcp.json", {"mcpServers": servers}))
    bridge = await rig.bridge(token="a").offers("stdio_remember", "http_remember")
    for name in "aba":
        async with User().at(bridge.url, "older", name) as client:
            assert set(await said(client, "stdio_remember", text=name)) <= {name, ","}
            await said(client, "http_remember", text=name)
    sessions = [{each["session"] for each in module_rig.journal(text=name)} for name in "ab"]
    assert len(sessions[0]) == len(sessions[1]) == 1 and sessions[0] != sessions[1]

    processes = psutil.Process(worker.pid).children(recursive=True)
    psutil.Process(worker.pid).terminate()
    await worker.ended()
    assert {each["pid"] for each in rig.journal()} <= {each.pid for each in processes}
    await wait_for(lambda: not any(each.is_running() for each in processes))


@pytest.mark.interop
@pytest.mark.parametrize(
    ("entry", "era"),
    [
        ({"era": "older"}, OLDER),
        ({"era": "newer"}, NEWER),
        ({"stateful": False}, NEWER),
        ({}, NEWER),
    ],
)
async def test_one_process_serves_all_if_its_entry_says_so_or_it_cannot_run_twice(rig, entry, era):
    env = rig.env if entry else rig.env | {"LOCK": str(rig.folder / "lock")}
    servers = {"one": rig.server("asking_server.py", env=env, **entry)}
    worker = rig.worker(rig.write("mcp.json", {"mcpServers": servers}))
    bridge = await rig.bridge().offers("one_remember")
    for name in ("older", "newer", "older"):
        async with User().at(bridge.url, name) as client:
            notes = await said(client, "one_remember", text=name)
    assert notes == "older,newer,older"
    assert {each["era"] for each in rig.journal()} == {era}
    assert worker.log.count('set "era": "older"') == (0 if entry else 1)


def test_a_caller_cannot_give_its_call_the_mark_of_another():
    meta = {"traceparent": "theirs", "tracestate": "vendor=a, toolbus=3"}
    marked = call_marks.marked(meta, 8)
    assert marked == {"traceparent": "theirs", "tracestate": "toolbus=8,vendor=a"}
    assert call_marks.number_in(f"not-toolbus=1, {marked['tracestate']}") == "8"
