"""Sends a bridge's metrics at intervals, if the `OTEL_*` variables say where to."""

import asyncio
import contextlib
import os
import threading
from collections.abc import AsyncIterator, Callable
from functools import partial

from toolbus.concurrency.background import Background, every
from toolbus.config import values
from toolbus.model.errors import RefusedValueError, SetupError
from toolbus.telemetry import tracing
from toolbus_bridge.operations.metrics.families import Metrics

_LAST_CHANCE = 1.0


def interval() -> float | None:
    """In seconds, or None if metrics go nowhere. Raises SetupError."""
    env = os.environ
    endpoint = env.get("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT") or env.get(
        "OTEL_EXPORTER_OTLP_ENDPOINT"
    )
    chosen = env.get("OTEL_METRICS_EXPORTER") or ("otlp" if endpoint else "none")
    names = {name.strip() for name in chosen.lower().split(",")}
    if env.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return None
    # /metrics is always served, so "prometheus" asks for nothing more.
    if names - {"otlp", "prometheus", "none"}:
        requirement = "OTEL_METRICS_EXPORTER must be otlp, prometheus or none"
        raise RefusedValueError(requirement, repr(chosen))
    if "otlp" not in names:
        return None
    tracing.check_protocol("METRICS")
    given = env.get("OTEL_METRIC_EXPORT_INTERVAL") or 60_000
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

    sender, background = Sender(metrics.process, metrics.recorder.started), Background()

    async def push() -> None:
        await _in_thread(partial(sender.send, await metrics.families()))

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
