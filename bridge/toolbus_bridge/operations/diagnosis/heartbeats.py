"""When each worker was present, and what became of it."""

import contextlib
import time
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from toolbus.model.errors import FullError
from toolbus.text.keywords import Keywords
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.model.results import timestamp
from toolbus_bridge.observers.stats.uptime import Seen, Span, Uptime, UptimeLog, between, clipped

State = Literal["present", "draining", "left", "lost"]


class Period(Struct):
    start: str
    end: str
    seconds: float


class WorkerHistory(Struct):
    worker: str
    state: State
    """A worker that "left" had finished its calls, and said so; a "lost" one fell silent."""
    present: list[Period]
    gaps: list[Period]
    """When it was silent while a bridge watched, and then came back."""


class LostWorker(Struct):
    worker: str
    last_heard: str
    tools: list[str]
    """Empty once the catalog has dropped its last heartbeat."""


class HeartbeatHistory(Struct, kw_only=True):
    since: str
    until: str
    workers: list[WorkerHistory]
    """The last seen first."""
    left_out: int
    """How many more workers there were than the limit."""
    lost: list[LostWorker]
    """The last seen first. They have the limit to themselves, so living ones hide none."""
    unwatched: list[Period]
    """When no bridge watched, so that nothing is known of any worker."""


async def heartbeat_history(
    log: UptimeLog, catalog: LocalCatalog, since: float, limit: int, only: str, keywords: Keywords
) -> HeartbeatHistory:
    """`only` is a worker's id, or empty. `keywords` are looked for in ids, states and tools."""
    with contextlib.suppress(FullError):
        await log.store()
    found = await log.read(since, until := time.time())
    names = {tool.definition.key: tool.link.tool for tool in catalog.known}

    def tools_of(worker: str) -> list[str]:
        return sorted({names[key] for key in catalog.presence.served_by(worker) if key in names})

    alive: dict[str, State] = {each.process: "present" for each in catalog.workers}
    alive |= {each.process: "draining" for each in catalog.presence.draining}

    def state_of(name: str, seen: Seen) -> State:
        return alive.get(name) or ("left" if seen.has_left else "lost")

    def is_wanted(name: str, seen: Seen) -> bool:
        if only not in ("", name) or seen.spans[-1][1] < since:
            return False
        return not keywords or keywords.match(name, state_of(name, seen), *tools_of(name))

    found.workers = {name: seen for name, seen in found.workers.items() if is_wanted(name, seen)}
    workers = []
    for name, seen in found.latest(limit).items():
        silences = (each for span in between(seen.spans) for each in found.silences(span))
        present, gaps = (_periods(clipped(each, since, until)) for each in (seen.spans, silences))
        workers.append(WorkerHistory(name, state_of(name, seen), present, gaps))
    lost = {name: seen for name, seen in found.workers.items() if state_of(name, seen) == "lost"}
    return HeartbeatHistory(
        since=timestamp(since),
        until=timestamp(until),
        workers=workers,
        left_out=len(found.workers) - len(workers),
        lost=[
            LostWorker(name, timestamp(seen.spans[-1][1]), tools_of(name))
            for name, seen in Uptime(workers=lost).latest(limit).items()
        ],
        unwatched=_periods(found.unwatched(since, until)),
    )


def _periods(spans: Iterable[Span]) -> list[Period]:
    return [Period(timestamp(start), timestamp(end), round(end - start, 1)) for start, end in spans]
