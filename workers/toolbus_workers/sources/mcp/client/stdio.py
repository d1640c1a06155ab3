"""A mounted server as a child process."""

import asyncio
import contextlib
import logging
import os
from collections.abc import AsyncIterator
from typing import Any

import msgspec

from toolbus.concurrency.background import Background
from toolbus.concurrency.parent_watchdog import watched_child
from toolbus_workers.config.entry import LocalServer
from toolbus_workers.outbound.faults import UpstreamLostError
from toolbus_workers.sources.mcp.client.access import Access
from toolbus_workers.sources.mcp.client.framing import MAX_FRAME, split, with_long_lines_cut
from toolbus_workers.sources.mcp.client.known_secrets import KnownSecrets
from toolbus_workers.sources.mcp.client.peer import Peer

log = logging.getLogger(__name__)

# All that a server inherits. The worker's environment may hold other tools' secrets.
_INHERITED = ("HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER")
_CHUNK = 256 * 1024


@contextlib.asynccontextmanager
async def connect(
    name: str, program: LocalServer, secrets: frozenset[str], access: Access
) -> AsyncIterator[Peer]:
    known = KnownSecrets()
    known.for_good(secrets)
    env = {key: os.environ[key] for key in _INHERITED if key in os.environ}
    env |= await access.environment(program.env, known)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    options: dict[str, Any] = {"env": env, "cwd": program.cwd, "limit": MAX_FRAME, **pipes}
    async with contextlib.AsyncExitStack() as stack:
        readers = Background()
        stack.push_async_callback(readers.cancel)
        try:
            process = await stack.enter_async_context(watched_child(program.command, **options))
        except (OSError, ValueError) as error:
            in_folder = f" in {program.cwd}" if program.cwd else ""
            cause = getattr(error, "strerror", None) or error
            raise UpstreamLostError(
                f"cannot run {program.command[0]!r}{in_folder}: {cause}"
            ) from None
        env.clear()  # It may hold a caller's secret, and would last as long as the process.
        child = _Child(name, process)
        child.peer.secrets = known
        readers.spawn(child.read_messages())
        readers.spawn(child.read_log())
        readers.spawn(child.notice_exit())
        stack.push_async_callback(child.end_input)
        yield child.peer


class _Child:
    def __init__(self, name: str, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._name = name
        self._process = process
        self._stdin, self._stdout, self._stderr = process.stdin, process.stdout, process.stderr
        self._unwritten = bytearray()
        self.peer = Peer(name, self._send)

    def _send(self, message: dict[str, Any]) -> None:
        """The messages of one turn of the loop share a write, and so wake the server once."""
        line = msgspec.json.encode(message)
        if not self._unwritten:
            asyncio.get_running_loop().call_soon(self._write)
        self._unwritten += line
        self._unwritten += b"\n"

    def _write(self) -> None:
        lines, self._unwritten = self._unwritten, bytearray()
        if lines and not self._stdin.is_closing():
            self._stdin.write(lines)

    async def read_messages(self) -> None:
        begun: list[bytes] = []
        async for chunk in with_long_lines_cut(self._output()):
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                for message in split(b"".join([*begun, end])):
                    self.peer.receive(message)
                begun.clear()
            begun.append(rest)
        await self._exit(0.5)
        self._close()

    async def _output(self) -> AsyncIterator[bytes]:
        while chunk := await self._stdout.read(_CHUNK):
            yield chunk
        yield b"\n"  # A last line may lack its end.

    async def notice_exit(self) -> None:
        """A child of the server can keep its output open after the server has gone."""
        while self._process.returncode is None:
            await asyncio.sleep(0.5)
        await asyncio.sleep(0.5)
        self._close()

    def _close(self) -> None:
        code = self._process.returncode
        self.peer.close("it closed its output" if code is None else f"it exited with status {code}")

    async def read_log(self) -> None:
        while not self._stderr.at_eof():
            with contextlib.suppress(ValueError):
                self._log(await self._stderr.readline())

    def _log(self, line: bytes) -> None:
        """The line may hold a secret, so it must not be a variable of the loop that waits."""
        if text := line[:4000].decode(errors="replace").rstrip():
            text = self.peer.secrets.hidden(text)[:2000]
            self.peer.stderr.add(text)
            log.info("[%s] %s", self._name, text)

    async def end_input(self) -> None:
        """Ask the server to end, as the specification says, before any signal."""
        self.peer.close("it was stopped")
        self._write()
        self._stdin.close()
        await self._exit(1)

    async def _exit(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._process.wait(), seconds)
