"""Calls of `programs/timed_tools.py`, each on a connection of its own, which may be refused."""

import asyncio
import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

import httptools
import msgspec

from benchmarks.harness.client import MODERN, MODERN_META, WrongReplyError
from benchmarks.harness.setups import PROGRAMS, START_SECONDS, Setup


class Answer(NamedTuple):
    tag: str
    error: str
    """Its kind, or empty if the tool answered."""
    sent: float
    answered: float


class Run(NamedTuple):
    """An attempt, by the tool's own record."""

    tag: str
    started: float
    ended: float

    def seconds_within(self, since: float, until: float) -> float:
        return max(0.0, min(self.ended, until) - max(self.started, since))


def new_tag(name: str = "call") -> str:
    """No two calls are equal, since the bus could take one for the other's repeat."""
    return f"{name}-{secrets.token_hex(6)}"


def start_worker(bus: Setup, tools: Iterable[str], *options: object) -> None:
    bus.variables["TIMED_TOOLS"] = " ".join(tools)
    bus.start_worker(PROGRAMS / "timed_tools.py", *options)


@dataclass(frozen=True)
class Caller:
    port: int
    token: str = ""

    async def call(self, tool: str, tag: str, seconds: float, deadline: float = 0) -> Answer:
        """Cancelling it closes the connection, as an agent's timeout does."""
        sent, meta = time.time(), {"toolbus/deadline-seconds": deadline} if deadline else {}
        result = await self._result(tool, {"tag": tag, "seconds": seconds}, meta)
        error = result["_meta"]["toolbus/call"].get("error", {}).get("kind", "")
        if not error and result["content"][0]["text"] != tag:
            raise WrongReplyError(f"expected the echo of {tag}, got {result}")
        return Answer(tag, error, sent, time.time())

    async def runs(self, tool: str) -> list[Run]:
        result = await self._result(f"runs_of_{tool}", {}, {})
        if result.get("isError"):
            raise WrongReplyError(f"expected the runs of {tool}, got {result}")
        lines = map(str.split, result["content"][0]["text"].splitlines())
        return [Run(tag, float(started), float(ended)) for tag, started, ended in lines]

    async def wait_for(self, tools: Iterable[str]) -> None:
        """Runs none of them, so that their worker still knows nothing of how long they take."""
        async with asyncio.timeout(START_SECONDS):
            for tool in tools:
                while "result" not in await self._post(tool, {}, {}):
                    await asyncio.sleep(0.1)
                while "result" not in await self._post(f"runs_of_{tool}", {}, {}):
                    await asyncio.sleep(0.1)

    async def _result(self, tool: str, arguments: object, meta: dict[str, Any]) -> Any:
        if "result" not in (reply := await self._post(tool, arguments, meta)):
            raise WrongReplyError(f"expected a result of {tool}, got {reply}")
        return reply["result"]

    async def _post(self, tool: str, arguments: object, meta: dict[str, Any]) -> Any:
        params = {"name": tool, "arguments": arguments, "_meta": MODERN_META | meta}
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        body = msgspec.json.encode(message)
        head = (
            f"POST /mcp HTTP/1.1\r\nHost: 127.0.0.1:{self.port}\r\nConnection: close\r\n"
            "Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\n"
            f"MCP-Protocol-Version: {MODERN}\r\nMcp-Method: tools/call\r\nMcp-Name: {tool}\r\n"
            f"Content-Length: {len(body)}\r\n"
        ) + f"Authorization: Bearer {self.token}\r\n" * bool(self.token)
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        try:
            writer.write(f"{head}\r\n".encode() + body)
            response = await reader.read()
        finally:
            writer.close()
        chunks: list[bytes] = []
        httptools.HttpResponseParser(SimpleNamespace(on_body=chunks.append)).feed_data(response)
        body = b"".join(chunks)
        events = [line[5:] for line in body.splitlines() if line.startswith(b"data:")]
        return msgspec.json.decode(events[-1] if events else body)
