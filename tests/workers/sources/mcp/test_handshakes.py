"""Older servers that answer the handshake in ways that the specification does not allow."""

from tests.rig import text

HABITS = {
    "june": ["only", "2025-06-18"],
    "first": ["only", "2024-11-05"],
    "plain": ["plain"],
    "boastful": ["boastful"],
}


async def test_each_is_served_unless_it_knows_no_revision_at_all(rig):
    habits = HABITS | {"alien": ["only", "1999-01-01"]}
    servers = {name: rig.server("rooted_server.py", name, *args) for name, args in habits.items()}
    worker = rig.worker(rig.write("mcp.json", {"mcpServers": servers}))
    bridge = await rig.bridge().offers(*(f"{name}_roots" for name in HABITS))
    assert [text(await bridge.call(f"{name}_roots")) for name in HABITS] == [""] * len(HABITS)
    await worker.logged("'alien' is down: it answered with an error (Not supported.)")
