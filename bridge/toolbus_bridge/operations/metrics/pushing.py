"""Sends a bridge's metrics at intervals, if the `OTEL_*` variables say where to."""

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator, Callable
from functools import partial

from toolbus.concurrency.background import Background, every
from toolbus.config import values
from toolbus.model.errors import SetupError
from toolbus.telemetry import exporters, variables
from toolbus_bridge.operations.metrics.families import Metrics

_LAST_CHANCE = 1.0


def interval() -> float | None:
    """In seconds, or None if metrics go nowhere. Raises SetupError."""
    if not exporters.chosen("metrics"):
        return None
    given = variables.given("OTEL_METRIC_EXPORT_INTERVAL") or 60_000
    try:
        return int(values.count(10, 86_400_000)(given)) / 1000
    except ValueError as expected:
        raise SetupError(f"OTEL_METRIC_EXPORT_INTERVAL, in ms, must be {expected}.") from None


@contextlib.asynccontextmanager
async def pushing(metrics: Metrics) -> AsyncIterator[None]:
    """The bridge must be running. The last figures go out as the block ends."""
    if (seconds := interval()) is None:
        yield
        return
    from toolbus_bridge.operations.metrics.otlp import Sender

    started, background = metrics.recorder.started, Background()
    senders = [Sender(name, metrics.process, started) for name in exporters.chosen("metrics")]

    async def push() -> None:
        families = await metrics.families()
        await asyncio.gather(*(_in_thread(partial(each.send, families)) for each in senders))

    background.spawn(every(seconds, push))
    try:
        yield
    finally:
        await background.cancel()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LAST_CHANCE):
                await push()


async def _in_thread(work: Callable[[], None]) -> None:
    """Not in the loop's own threads, for which a silent collector would hold up the exit."""
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    while thread.is_alive():
        await asyncio.sleep(0.02)
