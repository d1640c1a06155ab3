"""`@tools.lifespan`, and what else runs when a worker stops."""

import asyncio
import contextlib
import sqlite3
import subprocess
import sys
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from mcp import Client

from tests.rig import FIXTURES, expect_traceback, text, wait_for
from tests.rig.docs import blocks
from toolbus.config.policies import Policies
from toolbus.model.errors import SetupError
from toolbus_workers import Context, Toolset
from toolbus_workers.dry_run import dry_run
from toolbus_workers.sources.python import lifespan
from toolbus_workers.sources.python.function_source import Functions


async def test_it_opens_before_the_first_call_and_closes_after_the_last(rig):
    worker = rig.worker("lifespans.py:sound")
    bridge = await rig.bridge().offers("use")
    call = bridge.begin("use", {"until": "go"})
    await rig.noted(event="start")
    worker.popen.terminate()
    await worker.logged("Stopping once the calls in hand have finished")
    rig.write("go", "")
    assert text(await call) == "the pool" and await worker.ended() == 0
    assert [entry["event"] for entry in rig.journal()] == ["open", "start", "end", "close"]


async def test_one_that_fails_or_hangs_costs_only_its_toolset(rig):
    expect_traceback("ConnectionRefusedError: no answer for hunter-2")
    expect_traceback("OSError: could not log out")
    worker = rig.worker("lifespans.py")
    bridge = await rig.bridge().offers("use")
    assert list(await bridge.tools()) == ["use"]
    said = "".join((await rig.run("tools", "--url", bridge.base))[1:])
    assert "log_in has failed with ConnectionRefusedError" in said and "hunter-2" not in said
    assert "wait is still opening" in said
    rig.write("database-is-up", "")
    await bridge.offers("late")
    assert text(await bridge.call("late")) == "at last"
    assert await worker.stop() == 0 and "could not log out" in worker.log
    assert len(rig.journal(event="open")) == len(rig.journal(event="close")) == 1


async def test_lint_opens_nothing(rig):
    _, said, _ = await rig.run("lint", FIXTURES / "lifespans.py")
    assert "Tools: 3." in said and not rig.journal()


@pytest.fixture
def events():
    """Listed before `toolbus`, this ends after the bus has stopped."""
    yield (seen := [])
    assert seen == ["open", "close"]


@pytest.mark.parametrize("is_decorated", [False, True])
@pytest.mark.parametrize("is_async", [False, True])
async def test_each_form_serves_tools_resources_and_prompts(
    events, toolbus, is_async, is_decorated
):
    async def awaiting():
        events.append("open")
        yield "state"
        events.append("close")

    def blocking():
        assert threading.current_thread().name != "toolbus"
        connection = sqlite3.connect(":memory:")
        events.append("open")
        yield "state"
        connection.close()  # This raises in any other thread.
        events.append("close")

    def state(ctx: Context) -> str:
        return str(ctx.state)

    function = awaiting if is_async else blocking
    decorate = contextlib.asynccontextmanager if is_async else contextlib.contextmanager
    tools, others = Toolset(), Toolset()
    tools.lifespan(decorate(function) if is_decorated else function)
    for register in (tools.tool, tools.prompt, tools.resource("a://b"), others.tool(name="other")):
        register(state)
    bus = toolbus(tools, others)
    assert (bus.call("state").text, bus.call("other").text) == ("state", "None")
    async with Client(bus.url) as client:
        assert (await client.read_resource("a://b")).contents[0].text == "state"
        assert (await client.get_prompt("state")).messages[0].content.text == "state"
    assert events == ["open"]


def test_one_that_breaks_while_open_is_opened_again(toolbus, monkeypatch):
    monkeypatch.setattr(lifespan, "_PAUSES", (0.01,))
    tools, opened, reopened = Toolset(), [], threading.Event()

    async def listen(crash):
        await crash.wait()
        raise ConnectionResetError

    @tools.lifespan
    async def connect():
        async with asyncio.TaskGroup() as group:
            opened.append(crash := asyncio.Event())
            listener = group.create_task(listen(crash))
            if len(opened) == 2:
                reopened.set()
            yield len(opened)
            listener.cancel()

    @tools.tool
    async def crash(ctx: Context) -> int:
        opened[0].set()
        return ctx.state

    bus = toolbus(tools)
    assert bus.call("crash").structured == 1 and reopened.wait(10)

    async def is_served():
        async with Client(bus.url) as client:
            return (await client.list_tools()).tools and bus.call("crash").structured == 2

    asyncio.run(wait_for(is_served))


async def test_one_that_does_not_close_is_given_up(monkeypatch, caplog):
    monkeypatch.setattr(lifespan, "LONGEST_CLOSE", 0.05)

    async def connect():
        yield
        await asyncio.Future()

    stuck = lifespan.Lifespan(connect, "connect")
    async with lifespan.kept_open([stuck], lambda: None):
        await stuck.tried.wait()
    assert "connect has not closed within 0.05 s" in caplog.text


def test_the_kit_raises_what_a_lifespan_raised(toolbus):
    tools = Toolset()

    @tools.lifespan
    async def connect():
        raise KeyError("DATABASE_URL")
        yield

    with pytest.raises(KeyError, match="DATABASE_URL"):
        toolbus(tools)


async def test_mistakes_are_named():
    async def takes(server):
        yield

    async def returns():
        return 1

    async def sound():
        raise AssertionError("a dry run has opened it")
        yield

    tools = Toolset()
    for function, words in [(takes, "remove server"), (returns, "must yield")]:
        with pytest.raises(SetupError, match=words):
            tools.lifespan(function)
    tools.lifespan(sound)
    with pytest.raises(SetupError, match="has one lifespan"):
        tools.lifespan(sound)
    assert not (await dry_run([Functions([tools], Policies())], Policies(), 5)).problems


def test_the_example_in_the_docs(toolbus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "orders").mkdir()
    (tmp_path / "orders/7").write_text("On its way.")
    (source,), names = blocks("docs/guides/lifespan.md", "python"), {"__name__": __name__}
    exec(source, names)
    with HTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as shop:
        threading.Thread(target=shop.handle_request, daemon=True).start()
        monkeypatch.setenv("SHOP_URL", f"http://127.0.0.1:{shop.server_port}")
        assert toolbus(names["tools"]).call("order_status", number=7).text == "On its way."


STOPPING = """
import asyncio, atexit, sys, threading, time
from toolbus.concurrency import exiting
from toolbus_cli.process import run

def flush():
    time.sleep(1.5)
    print("flushed")

async def main(stop):
    if "thread" in sys.argv:
        asyncio.get_running_loop().run_in_executor(None, threading.Event().wait)

atexit.register(flush)
if "handler" in sys.argv:
    exiting._FOR_HANDLERS = 0.1
    atexit.register(threading.Event().wait)
run("worker", main)
"""


@pytest.mark.parametrize(
    ("stuck", "said"), [("nothing", "flushed\n"), ("thread", "flushed\n"), ("handler", "")]
)
def test_atexit_handlers_finish_once_and_nothing_stuck_holds_the_process(stuck, said):
    command = [sys.executable, "-c", STOPPING, stuck]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    assert ended.stdout == said
    assert ("has not ended" in ended.stderr) == (stuck == "handler")
