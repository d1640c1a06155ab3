"""How messages reach a stdio server."""

import asyncio
import json

from tests.rig import wait_for
from toolbus_workers.config.entry import LocalServer
from toolbus_workers.sources.mcp.client import stdio
from toolbus_workers.sources.mcp.client.access import Access


def copying_to(path):
    program = LocalServer(["sh", "-c", 'cat > "$0"', str(path)], {}, None)
    return stdio.connect("copier", program, frozenset(), Access())


def methods_in(lines):
    return [json.loads(line)["method"] for line in lines.splitlines()]


async def test_the_messages_of_one_turn_share_a_write_in_their_order(tmp_path, monkeypatch):
    writes, write = [], asyncio.StreamWriter.write

    def noted(stream, lines):
        writes.append(bytes(lines))
        write(stream, lines)

    monkeypatch.setattr(asyncio.StreamWriter, "write", noted)
    async with copying_to(got := tmp_path / "got") as peer:
        for turn in ("abc", "de"):
            for method in turn:
                peer.send(method=method)
            await asyncio.sleep(0)
        await wait_for(lambda: got.exists() and methods_in(got.read_text()) == list("abcde"))
        assert [methods_in(each) for each in writes] == [list("abc"), list("de")]


async def test_what_is_sent_just_before_the_end_arrives(tmp_path):
    async with copying_to(got := tmp_path / "got") as peer:
        peer.send(method="notifications/cancelled")
    assert methods_in(got.read_text()) == ["notifications/cancelled"]
