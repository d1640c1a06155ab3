"""An MCP host and pytest start toolbus, in a Python that lacks what Windows lacks."""

import asyncio
import json
import sys

import pytest
from mcp import Client, StdioServerParameters

from tests.rig.setups.windows import AWKWARD, SCRIPT, run


@pytest.fixture(scope="module")
def bridge(module_rig):
    module_rig.worker("shapes.py")
    return asyncio.run(module_rig.bridge().offers("echo"))


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_connect(bridge, mode):
    arguments = [str(SCRIPT), json.dumps([["connect", bridge.url]])]
    relay = StdioServerParameters(command=sys.executable, args=arguments)
    async with Client(relay, mode=mode) as client:
        assert (await client.call_tool("echo", {"text": AWKWARD})).content[0].text == AWKWARD


def test_pytest_loads_the_plugin_and_only_its_fixture_fails(tmp_path):
    (tmp_path / "test_some.py").write_text("def test_plain(): ...\ndef test_bus(toolbus): ...")
    options = ["--disable-plugin-autoload", "-p", "toolbus_cli.testing", "-s"]
    printed, said = run(tmp_path, ["pytest", *options])
    assert "1 passed, 1 error" in printed and "needs Linux, macOS or WSL" in printed, printed + said
