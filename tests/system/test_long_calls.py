"""No hop has a time limit of its own. These tests only wait, so they have a file to themselves."""

import asyncio
import json

from mcp import Client

from tests.rig import text


async def test_a_silent_40_second_call_succeeds(rig):
    rig.config('[tools.raw_slow_read]\ntimeout = "120s"')
    rig.worker(rig.write("mcp.json", {"mcpServers": {"raw": rig.server("raw_server.py")}}))
    bridge = await rig.bridge().offers("raw_slow_read")

    async def call(mode):
        async with Client(bridge.url, mode=mode) as client:
            result = await client.call_tool("raw_slow_read", {"seconds": 40})
        return json.loads(text(result.model_dump()))[0]

    assert await asyncio.gather(call("auto"), call("legacy")) == ["slow_read"] * 2
    # Both outlasted max_wait and the ack wait, and neither was delivered again.
    assert len(rig.journal(tool="slow_read")) == 2
