"""A real nats-server on loopback, for as long as a command needs it."""

import asyncio
import contextlib
import logging
import os
import shutil
import socket
import tempfile
from asyncio.subprocess import DEVNULL
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from toolbus.concurrency.parent_watchdog import watched_child
from toolbus.model.errors import SetupError

log = logging.getLogger(__name__)

_HOW_TO_GET = """toolbus needs nats-server, and found none on PATH. To get it:
  Debian, Ubuntu:  sudo apt-get install nats-server
  macOS:           brew install nats-server
  elsewhere:       https://github.com/nats-io/nats-server/releases"""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


def find_nats_server() -> str:
    # Debian installs it into /usr/sbin, which is not on a user's PATH.
    path = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"])
    if program := shutil.which("nats-server", path=path):
        return program
    raise SetupError(_HOW_TO_GET)


@contextlib.asynccontextmanager
async def local_broker(
    port: int, data: Path | None, locks: Sequence[int] = ()
) -> AsyncIterator[asyncio.subprocess.Process]:
    """Without `data`, what the broker stores is discarded afterwards. It inherits `locks`."""
    program = find_nats_server()
    if not is_free(port):
        raise SetupError(f"Port {port} is in use. Choose another with --nats-port.")
    with tempfile.TemporaryDirectory(prefix="toolbus-") as scratch:
        (output := Path(scratch, "nats.log")).touch()
        command = [program, "-js", "-a", "127.0.0.1", "-p", str(port), "-l", str(output)]
        command += ["-sd", str(data or scratch)]
        command += await _syncing(program, Path(scratch, "nats.conf")) if data else []
        async with watched_child(command, grace=10, pass_fds=locks) as process:
            while "Server is ready" not in output.read_text(errors="replace"):
                if process.returncode is not None:
                    said = output.read_text(errors="replace").splitlines() or [""]
                    raise SetupError(f"nats-server did not start: {said[-1].rpartition('] ')[2]}")
                await asyncio.sleep(0.02)
            yield process


async def _syncing(program: str, config: Path) -> list[str]:
    """The arguments with which a write is confirmed only once it is on the disk, if any."""
    config.write_text("jetstream { sync_interval: always }\n")
    arguments = ["-c", str(config)]
    check = await asyncio.create_subprocess_exec(
        program, "-t", *arguments, stdout=DEVNULL, stderr=DEVNULL
    )
    if await check.wait() == 0:
        return arguments
    log.warning(
        "This nats-server cannot sync each write, so after a power loss a call can be lost or run "
        "twice. Versions from 2.10 can."
    )
    return []
