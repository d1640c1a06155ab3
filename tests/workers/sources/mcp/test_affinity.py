"""Callers of a mounted server whose entry says nothing about state."""

import asyncio
import os
import signal

import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.rig import error_kind, expect_traceback, text, wait_for
from tests.rig.clients import http_client
from tests.rig.setups.affinity import as_, is_told, spread, start


@pytest.mark.parametrize("entry", [{}, {"lazy": True}])
async def test_a_note_shows_in_all_of_its_callers_reads_and_in_no_others(rig, entry):
    fleet = await start(rig, 2, bridges=2, **entry)
    for caller in "acd":
        # Each bridge has just seen that this caller has no state.
        await asyncio.gather(fleet.read(caller), fleet.read(caller))
        await fleet.write(caller, f"of-{caller}")
        reads = await asyncio.gather(*(fleet.read(caller) for _ in range(10)))
        assert {text(each) for each in reads} == {f"of-{caller}"}
        assert not any(map(is_told, reads))
    assert {text(await fleet.read("b", by="b")) for _ in range(10)} == {""}
    assert spread(rig, by="b") == 2

    await fleet.add_workers(1)
    await fleet.settle(3)
    assert [text(await fleet.read(each)) for each in "acd" * 2] == ["of-a", "of-c", "of-d"] * 2


async def test_resources_and_prompts_come_from_the_callers_own_instance(rig):
    fleet = await start(rig, 2)
    await fleet.write("a", "secret")
    for caller, notes in [("a", "secret"), ("b", "")] * 4:
        read = await fleet.ask(caller, "resources/read", uri="notes://all")
        prompt = await fleet.ask(caller, "prompts/get", name="recite")
        assert read["contents"][0]["text"] == prompt["messages"][0]["content"]["text"] == notes
        listed = await fleet.ask(caller, "resources/list")
        assert ("note://secret" in str(listed)) == bool(notes) and "notes://all" in str(listed)


@pytest.mark.parametrize("entry", [{}, {"lazy": True}])
async def test_lists_do_not_show_what_the_first_caller_put_into_the_first_instance(rig, entry):
    fleet = await start(rig, 1, **entry)
    await fleet.write("a", "secret")
    await fleet.bridge.call("grow", headers=as_("a"))
    await fleet.bridge.offers("grown")
    for method in ("prompts/list", "resources/list"):
        listed = str(await fleet.ask("b", method))
        assert "secret" not in listed and ("recite" in listed or "notes://all" in listed)

    # The common instance that this starts has no such tool.
    assert text(await fleet.read("b")) == ""
    assert text(await fleet.bridge.call("grown", headers=as_("a"))) == "secret"


async def test_a_tool_that_a_later_instance_adds_can_be_called(rig):
    fleet = await start(rig, 1)
    await fleet.read("b")
    await fleet.write("a", "mine")
    await fleet.bridge.call("grow", headers=as_("a"))
    await fleet.bridge.offers("grown")
    assert text(await fleet.bridge.call("grown", headers=as_("a"))) == "mine"
    assert text(await fleet.read("b")) == ""


async def test_a_tool_that_the_first_caller_hides_stays_for_the_others(rig):
    """As a server does with `login`, once it has been called."""
    fleet = await start(rig, 1)
    await fleet.write("a", "mine", hide="write")
    await fleet.bridge.call("grow", headers=as_("a"))
    await fleet.bridge.offers("grown")
    assert text(await fleet.write("b", "b")) == "b"


@pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")
async def test_a_subscription_follows_its_caller_and_hears_of_nobody_else(rig):
    fleet, heard = await start(rig, 1), []

    def client(caller):
        async def on_message(message):
            if message.method == "notifications/resources/updated":
                heard.append(caller)

        http = http_client(headers=as_(caller))
        transport = streamable_http_client(fleet.bridge.url, http_client=http)
        return Client(transport, mode="legacy", message_handler=on_message)

    async with client("a") as first, client("b") as second:
        for each in (first, second):
            await each.session.subscribe_resource("notes://all")
        for count, caller in enumerate("ab", 1):
            await fleet.write(caller, "new")
            await wait_for(lambda: len(heard) >= count)  # noqa: B023
    assert heard == ["a", "b"]


async def test_stateful_false_shares_on_purpose(rig):
    fleet = await start(rig, 1, stateful=False)
    await fleet.write("a", "ours")
    assert text(await fleet.write("b", "too")) == "ours,too" and fleet.launches == 1


async def test_one_caller_on_one_worker_runs_the_server_once(rig):
    examples = "[tools.read]\nexamples = [{ request = 'Read.', arguments = { by = 'test' } }]"
    fleet = await start(rig, 1, examples, idleTimeout="100ms")
    await rig.noted(event="end", by="test")
    await fleet.ask("b", "resources/list")
    await fleet.read("a")
    await fleet.write("a", "mine")
    await asyncio.sleep(0.5)
    await fleet.ask("a", "resources/list")
    assert text(await fleet.read("a")) == "mine" and fleet.launches == 1

    # Once another instance gives the lists, the idle one is stopped like any other.
    process = fleet.process_of(text="mine")
    assert text(await fleet.read("b")) == "" and fleet.launches == 2
    await wait_for(lambda: not process.is_running())
    assert is_told(await fleet.read("a"))


async def test_a_fallback_reaches_its_callers_instance(rig):
    config = '[tools.other_read]\nfallback = ["read"]\nretries = 0'
    fleet = await start(rig, 2, config)
    other = rig.server("notebook_server.py", stateful=False, cwd=str(rig.folder / "other"))
    (rig.folder / "other").mkdir()
    rig.worker(rig.write("other.json", {"mcpServers": {"other": other}}))
    await fleet.bridge.offers("other_read")
    await fleet.write("a", "mine")
    rig.write("here", "")
    calls = [fleet.bridge.begin("other_read", {"until": "here"}, None, as_(c)) for c in "aaab"]
    (held, *_) = await rig.noted(4, event="start", until="here")
    os.kill(held["pid"], signal.SIGKILL)
    assert [text(each) for each in await asyncio.gather(*calls)] == ["mine"] * 3 + [""]


async def test_a_pin_holds_for_an_instance_that_starts_later(rig):
    fleet = await start(rig, 1, "[tools.write]\npinned = true")
    await fleet.write("a", "mine")
    assert text(await fleet.write("b", "b")) == "b"
    rig.write("notebook.description", "Does something else.")
    assert error_kind(await fleet.write("c", "c")) == "unavailable"
    assert not rig.journal(text="c")


async def test_a_server_that_cannot_run_twice_keeps_serving_its_first_caller(rig):
    expect_traceback("BlockingIOError: ...")
    fleet = await start(rig, 1, args=["alone"])
    await fleet.write("a", "mine")
    for result in (await fleet.write("b", "b"), await fleet.read("b")):
        assert error_kind(result) == "unavailable" and "could not start its server" in text(result)

    async def is_explained():
        return '"stateful": false' in " ".join((await fleet.bridge.health())["problems"])

    await wait_for(is_explained)
    assert text(await fleet.read("a")) == "mine"


async def test_workers_need_no_consumers_of_their_own(rig, bus):
    await start(rig, 3, stateful=True)
    streams = [await stream.info() for stream in await bus.queue.streams()]
    assert sum(each["state"]["consumer_count"] for each in streams) == 4
