"""Child processes that cannot outlive their parent, even one that is killed with SIGKILL."""

import asyncio
import contextlib
import os
import signal
from collections.abc import AsyncIterator, Sequence
from typing import Any

# Waits for its input to end, which the parent's death also causes, then ends the process group.
_GUARD = 'read _ || { kill -TERM "-$1" && sleep 2 && kill -KILL "-$1"; } 2>/dev/null'


@contextlib.asynccontextmanager
async def watched_child(
    command: Sequence[str], grace: float = 2.0, **options: Any
) -> AsyncIterator[asyncio.subprocess.Process]:
    """Run `command` in a process group of its own, and end the whole group afterwards."""
    process = await asyncio.create_subprocess_exec(*command, start_new_session=True, **options)
    guard = None
    try:
        guard = await asyncio.create_subprocess_exec(
            *("/bin/sh", "-c", _GUARD, "toolbus-guard", str(process.pid)),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.DEVNULL,
            start_new_session=True,
        )
        yield process
    finally:
        try:
            _signal_group(process.pid, signal.SIGTERM)
            await _exit(process, grace)
        finally:
            _signal_group(process.pid, signal.SIGKILL)
            await _exit(process, 2)
            if guard and guard.stdin:
                with contextlib.suppress(RuntimeError):  # Someone has killed the guard.
                    guard.stdin.write(b"\n")
                guard.stdin.close()
                await guard.wait()


def _signal_group(group: int, number: signal.Signals) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


async def _exit(process: asyncio.subprocess.Process, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(process.wait(), seconds)
