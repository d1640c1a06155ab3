"""Ctrl-C for a command that would rather finish what it has under way."""

import asyncio
import contextlib
import signal
from collections.abc import AsyncIterator, Callable


@contextlib.asynccontextmanager
async def on_interrupt(act: Callable[[], None]) -> AsyncIterator[None]:
    """Have the loop call `act` for each Ctrl-C or SIGTERM. On Windows it takes no handlers."""
    loop = asyncio.get_running_loop()
    before = {
        number: signal.signal(number, lambda *_: loop.call_soon_threadsafe(act))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
