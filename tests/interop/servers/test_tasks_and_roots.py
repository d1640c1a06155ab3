"""The reference servers' tasks and roots, through the bus."""

import json

import pytest

from tests.rig import ROOT, Process, free_port, program
from tests.rig.askable import User, said

pytestmark = pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")
LOOPBACK = ROOT / "tests/interop/fixtures/on_loopback.cjs"


@pytest.fixture(scope="module")
async def url(module_rig):
    rig, everything, port = module_rig, program("mcp-server-everything"), free_port()
    env = {"PORT": str(port), "NODE_OPTIONS": f"--require {json.dumps(str(LOOPBACK))}"}
    remote = rig.adopt(Process([everything, "streamableHttp"], rig.folder / "remote.log", env))
    await remote.logged("listening")
    servers = {
        "stdio": {"command": everything},
        "http": {"url": f"http://127.0.0.1:{port}/mcp"},
        "files": {"command": program("mcp-server-filesystem"), "stateful": True},
    }
    rig.worker(rig.write("mcp.json", {"mcpServers": servers}))
    tools = ["stdio_simulate-research-query", "http_simulate-research-query", "files_read_file"]
    return (await rig.bridge().offers(*tools)).url


@pytest.mark.parametrize(("server", "era"), [("stdio", "older"), ("http", "newer")])
async def test_a_tool_that_requires_a_task_asks_and_answers(url, server, era):
    messages = []

    async def on_progress(_, __, message):
        messages.append(message)

    async with (user := User()).at(url, era) as client:
        tool, arguments = f"{server}_simulate-research-query", {"topic": "eels", "ambiguous": True}
        result = await client.call_tool(tool, arguments, progress_callback=on_progress)
    assert "Research Report: eels (User accepted" in result.content[0].text
    assert len(user.asked) == 1 and "Analyzing content..." in messages


async def test_the_filesystem_server_follows_its_clients_roots(url, tmp_path):
    first, second = [(tmp_path / name).resolve() for name in ("first", "second")]
    for folder in (first, second):
        folder.mkdir()
        (folder / "name").write_text(folder.name)
    async with (user := User(roots=[first.as_uri()])).at(url, "older") as client:
        assert await said(client, "files_read_text_file", path=str(first / "name")) == "first"
        user.roots = [second.as_uri()]
        await client.send_roots_list_changed()
        await client.send_ping()  # The client posts a notification in the background.
        refused = await client.call_tool("files_read_text_file", {"path": str(first / "name")})
        assert refused.is_error and "outside allowed directories" in refused.content[0].text
        assert await said(client, "files_read_text_file", path=str(second / "name")) == "second"


async def test_a_named_callers_roots_cannot_widen_the_folders_that_the_server_was_given(rig):
    given, private = [(rig.folder / name).resolve() for name in ("given", "private")]
    for folder in (given, given / "my work", private):
        folder.mkdir()
        (folder / "name").write_text(folder.name)
    (given / "link").symlink_to(private)
    rig.config('[callers.ann]\ntokens = ["ann"]')
    files = {"command": program("mcp-server-filesystem"), "args": ["given"], "stateful": True}
    rig.worker(rig.write("mcp.json", {"mcpServers": {"files": files}}))
    bridge = await rig.bridge(token="ann").offers("files_read_text_file")
    outside = [private.as_uri(), "file:///", f"{given.as_uri()}/link", f"{given.as_uri()}/%2e%2e"]
    for roots, allowed in [(outside, given), ([*outside, f"{given.as_uri()}/my%20work"], None)]:
        async with User(roots=roots).at(bridge.url, "older", "ann") as client:
            listed = await said(client, "files_list_allowed_directories")
            assert listed.splitlines()[1:] == [str(allowed or given / "my work")]
            refused = await client.call_tool("files_read_text_file", {"path": f"{private}/name"})
            assert refused.is_error
