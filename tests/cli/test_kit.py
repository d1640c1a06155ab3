"""The `toolbus` fixture, as a tool author meets it."""

import asyncio
import subprocess
import sys

import pytest
from mcp import Client, MCPError

from tests.rig.docs import blocks
from tests.rig.users_pytest import run_pytest
from toolbus import ToolError, TransientError
from toolbus.model.errors import SetupError
from toolbus_workers import Context, Toolset

tools = Toolset()


@tools.tool
def greet(name: str, tool: str = "") -> str:
    if not name:
        raise ToolError("Who?")
    return f"Hello, {name}!{tool}"


@tools.tool(read_only=True, retries=0)
async def live() -> list[int]:
    raise TransientError("down")


@tools.tool(read_only=True)
async def cached() -> list[int]:
    return [1]


@tools.tool
def who(ctx: Context) -> str:
    return ctx.caller


@tools.resource("kit://note")
def note() -> str:
    return "noted"


LEAK_CHECK = """
import threading, psutil, pytest

@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    for thread in threading.enumerate():
        if thread.name.startswith("tool "):
            thread.join(5)
    assert [each.name for each in threading.enumerate() if each.name.startswith("tool")] == [
        "toolbus"
    ], "only the broker's stays"

def pytest_unconfigure():
    assert not psutil.Process().children()
"""


@pytest.fixture
def project(tmp_path):
    module, test = blocks("docs/guides/testing.md", "python")
    (tmp_path / "weather.py").write_text(module)
    (tmp_path / "test_weather.py").write_text(test)
    return tmp_path


def test_the_example_passes_and_leaves_nothing_behind(project):
    (project / "conftest.py").write_text(LEAK_CHECK)
    status, output = run_pytest(project)
    assert status == 0 and "2 passed" in output and "Warning" not in output, output


def test_a_missing_broker_says_how_to_get_one(project):
    (project / "conftest.py").write_text("import shutil\nshutil.which = lambda *_, **__: None")
    status, output = run_pytest(project)
    assert status == 1 and "apt-get install nats-server" in output, output


def test_the_plugin_imports_nothing_slow():
    script = "import sys, toolbus_cli.testing; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"mcp", "nats", "opentelemetry", "uvicorn", "pytest_asyncio"} & set(loaded)


def test_results_and_separate_buses(toolbus):
    bus, other = toolbus(tools), toolbus(tools, config='tools.live.fallback = ["cached"]')
    assert bus.call("greet", name="Ada", tool="!").text == "Hello, Ada!!"
    refused = bus.call("greet", name="")
    assert (refused.text, refused.is_error, refused.error_kind) == ("Who?", True, None)
    assert bus.call("live").error_kind == "transient"
    result = other.call("live")
    assert (result.structured, result.served_by, result.attempts) == ([1], "cached", 2)
    with pytest.raises(MCPError, match="Did you mean 'greet'"):
        bus.call("gret")


def test_calls_come_from_the_first_configured_caller(toolbus):
    bus = toolbus(tools, config=f'callers.ci.tokens = ["{"t" * 32}"]')
    assert bus.call("who").text == "ci"


def test_mistakes_are_raised_in_the_test(toolbus):
    with pytest.raises(SetupError, match="Did you mean 'retries'"):
        toolbus(tools, config="tools.live.retrys = 1")
    with pytest.raises(TypeError, match="Toolset"):
        toolbus(greet)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_official_client_on_the_tests_own_loop(toolbus, mode):
    async with Client(toolbus(tools).url, mode=mode) as client:
        greeting, read = await asyncio.gather(
            client.call_tool("greet", {"name": "Ada"}), client.read_resource("kit://note")
        )
    assert (greeting.content[0].text, read.contents[0].text) == ("Hello, Ada!", "noted")


def test_a_config_whose_callers_have_no_static_token(toolbus):
    tools = Toolset()

    @tools.tool
    def hello() -> str:
        return "hello"

    config = 'tls.cert = "absent.pem"\ncallers.ci.certificates = ["ci"]'
    assert toolbus(tools, config=config).call("hello").text == "hello"


def test_an_exit_in_a_task_that_a_tool_spawned_fails_only_its_call(toolbus):
    exiting = Toolset()

    @exiting.tool(read_only=True)
    async def leave() -> None:
        async def task():
            sys.exit()

        await asyncio.gather(task())

    bus = toolbus(tools, exiting)
    assert bus.call("leave").error_kind == "failed"
    assert bus.call("cached").error_kind is None


@pytest.mark.parametrize(
    "config", ["", '[callers.ada]\ntokens = ["ada-0123456789abcdef"]\nroles = ["operator"]']
)
def test_a_test_gives_its_caller_credentials(toolbus, config):
    own = Toolset()

    @own.tool
    def read(name: str, ctx: Context) -> str:
        return ctx.credential(name)

    bus = toolbus(own, config=config, credentials={"crm": "test-key"})
    assert bus.call("read", name="crm").text == "test-key"
    assert bus.call("read", name="wiki").error_kind == "permission"
