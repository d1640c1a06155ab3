"""Who hears that a mounted server's URL-mode elicitation is complete."""

import contextlib

import mcp_types as types
import pytest
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client

from tests.rig import rpc, wait_for
from tests.rig.clients import bearer, http_client
from tests.rig.proxy import round_robin
from toolbus.broker.signals import UPDATES, ElicitationCompleted

CONFIG = "".join(f'[callers.{name}]\ntokens = ["{name}"]\n' for name in ("ann", "bob"))


@pytest.fixture
async def bridges(rig):
    rig.config(CONFIG)
    server = rig.server("raw_server.py", "signing-in", prefix="", isolate=True, stateful=False)
    rig.worker(rig.write("mcp.json", {"mcpServers": {"raw": server}}))
    return [await each.offers("sign_in") for each in [rig.bridge(token="ann") for _ in range(2)]]


async def sign_in(client, name, as_error):
    with pytest.raises(MCPError) if as_error else contextlib.nullcontext():
        await client.call_tool("sign_in", {"id": name, "as_error": as_error})


@contextlib.asynccontextmanager
async def listening(url, caller):
    """An older client whose GET stream is open, and the ids that it hears of."""
    heard, greetings = [], []

    async def accept(*_):
        return types.ElicitResult(action="accept")

    async def hear(message):
        if isinstance(message, types.ElicitCompleteNotification):
            name = message.params.elicitation_id
            (greetings if name == f"hello {caller}" else heard).append(name)

    async def is_greeted():
        await sign_in(client, f"hello {caller}", as_error=True)
        await client.call_tool("signed_in", {"id": f"hello {caller}"})
        return greetings

    async with http_client(headers=bearer(caller)) as http:
        transport = streamable_http_client(url, http_client=http)
        options = {"elicitation_callback": accept, "message_handler": hear}
        async with Client(transport, mode="legacy", **options) as client:
            await wait_for(is_greeted)
            yield client, heard


@pytest.mark.parametrize("as_error", [False, True])
async def test_only_the_caller_that_was_asked_hears_and_only_once(bridges, as_error):
    async with (
        round_robin(bridges) as url,
        listening(url, "ann") as (ann, ann_heard),
        listening(url, "bob") as (bob, bob_heard),
    ):
        for client, name in ((ann, "a1"), (ann, "a2"), (bob, "b1")):
            await sign_in(client, name, as_error)
        # All of them come during calls of Bob's, and in this order.
        for name in ("a1", "a1", "unknown", 7, "a2", "b1"):
            await bob.call_tool("signed_in", {"id": name})
        await wait_for(lambda: "a2" in ann_heard and "b1" in bob_heard)
    assert (ann_heard, bob_heard) == (["a1", "a2"], ["b1"])


async def test_anonymous_clients_are_not_told(rig, bridges, bus):
    signals = []
    bus.signals.on(ElicitationCompleted, signals.append)
    await bus.signals.join(UPDATES)
    open_bridge = await rig.bridge("--config", rig.write("open.toml", "")).offers("sign_in")
    for bridge, name in ((open_bridge, "anyone's"), (bridges[0], "ann's")):
        call = {"name": "sign_in", "arguments": {"id": name, "as_error": True}}
        assert "error" in await rpc(bridge.url, "tools/call", call, bridge.headers)
        await bridge.call("signed_in", {"id": name})
    assert await wait_for(lambda: signals) == [ElicitationCompleted("ann", "ann's")]
