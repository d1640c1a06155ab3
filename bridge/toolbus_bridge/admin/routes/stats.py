"""`/metrics`, `/admin/overview` and `/admin/heartbeats`."""

import asyncio
import contextlib
import time
from collections.abc import Iterable
from typing import Literal

from starlette.exceptions import HTTPException
from starlette.responses import Response

from toolbus.model.errors import FullError
from toolbus.text import values
from toolbus_bridge.admin.routing import AdminRequest, Needs, Route, parameter
from toolbus_bridge.mcp.results import timestamp
from toolbus_bridge.observers.stats.uptime import MAX_WORKERS, Span, between, clipped
from toolbus_bridge.operations.metrics import alerts
from toolbus_bridge.operations.metrics.families import families
from toolbus_bridge.operations.metrics.gauges import read_gauges
from toolbus_bridge.operations.metrics.overview import overview
from toolbus_bridge.operations.metrics.shapes import (
    HeartbeatHistory,
    Overview,
    Period,
    WorkerHistory,
)

_read_window = values.duration("1m", "30d")


async def get_metrics(asked: AdminRequest) -> Response:
    """This bridge's metrics, as Prometheus's text."""
    from toolbus_bridge.operations.metrics.prometheus import as_text

    text = await asyncio.to_thread(as_text, await families(asked.bridge))
    return Response(text, media_type="text/plain; version=0.0.4; charset=utf-8")


async def get_overview(asked: AdminRequest) -> Overview:
    """The whole cluster's health figures, traffic, cost and firing alerts."""
    seconds, recorder = _window(asked, "1h"), asked.bridge.recorder
    with contextlib.suppress(FullError):
        await recorder.store_counts()
    gauges = await read_gauges(asked.bridge)
    recent = await recorder.history.read(alerts.LOOK_BACK)
    firing = alerts.firing(gauges, recent.summary)
    return overview(await recorder.history.read(seconds), gauges, firing)


async def get_heartbeats(asked: AdminRequest) -> HeartbeatHistory:
    """When each worker was present, its gaps, and when no bridge watched."""
    since, limit = time.time() - _window(asked, "24h"), asked.count("limit", 200, MAX_WORKERS)
    book, wanted = asked.bridge.recorder.uptime, asked.http.query_params.get("worker")
    with contextlib.suppress(FullError):
        await book.store()
    until = time.time()
    found = await book.read(since, until)
    found.workers = {
        name: seen
        for name, seen in found.workers.items()
        if wanted in (None, name) and seen.spans[-1][1] >= since
    }
    live, workers = {each.process for each in asked.bridge.directory.workers}, []
    for name, seen in found.latest(limit).items():
        gone: Literal["left", "lost"] = "left" if seen.has_left else "lost"
        silences = (each for span in between(seen.spans) for each in found.silences(span))
        present, gaps = (_periods(clipped(each, since, until)) for each in (seen.spans, silences))
        workers.append(WorkerHistory(name, "present" if name in live else gone, present, gaps))
    unwatched = _periods(found.unwatched(since, until))
    left_out = len(found.workers) - len(workers)
    return HeartbeatHistory(timestamp(since), timestamp(until), workers, left_out, unwatched)


def _window(asked: AdminRequest, default: str) -> float:
    try:
        return float(_read_window(asked.http.query_params.get("window", default)))
    except ValueError as expected:
        raise HTTPException(400, f"window must be {expected}.") from None


def _periods(spans: Iterable[Span]) -> list[Period]:
    return [Period(timestamp(start), timestamp(end), round(end - start, 1)) for start, end in spans]


_BAD_PARAMETER = {400: "A parameter is not what its description says."}
ROUTES = [
    Route("GET", "/metrics", get_metrics, Needs.SCRAPER, answer=str),
    Route(
        "GET",
        "/admin/overview",
        get_overview,
        query={"window": parameter("How far back, from 1m to 30d; 1h by default.")},
        errors=_BAD_PARAMETER,
    ),
    Route(
        "GET",
        "/admin/heartbeats",
        get_heartbeats,
        query={
            "window": parameter("How far back, from 1m to 30d; 24h by default."),
            "worker": parameter("Only the worker with this id."),
            "limit": parameter("The most workers; 200 by default.", int, ge=1, le=MAX_WORKERS),
        },
        errors=_BAD_PARAMETER,
    ),
]
