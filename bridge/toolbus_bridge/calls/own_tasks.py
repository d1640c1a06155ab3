"""A caller's list of its own tasks. It reads one page of them, and fetches no result."""

import time
from dataclasses import dataclass
from functools import partial

from msgspec import Struct

from toolbus.concurrency.bulk_reads import in_batches
from toolbus.model.envelopes import Call
from toolbus.model.errors import Kind
from toolbus.model.outcomes import Outcome
from toolbus.stores.keys import Keys
from toolbus_bridge.calls.held_tasks import HeldTasks
from toolbus_bridge.calls.tracking.followers import Followers
from toolbus_bridge.model.results import timestamp


class OwnTask(Struct):
    id: str
    tool: str
    status: str
    """As `tasks/get` names it. Only a bridge that follows a task knows of `input_required`."""
    detail: str | None
    """`approval` while it waits for that. Of a failure, an error kind or `tool_error`."""
    created: str
    age: float
    """In seconds."""


class OwnTaskList(Struct):
    tasks: list[OwnTask]
    cursor: str | None
    """Set if there may be older ones. Tasks that have expired can leave a page short."""


@dataclass
class OwnTasks:
    _keys: Keys
    _followers: Followers
    _held: HeldTasks

    async def page(self, caller: str, limit: int, cursor: str) -> OwnTaskList:
        places = await self._keys.task_places(caller)
        places = [each for each in places if each < cursor] if cursor else places
        ids = [each.partition(".")[2] for each in places[:limit]]
        found = await in_batches(partial(self._read, caller), ids)
        next_cursor = places[limit - 1] if len(places) > limit else None
        return OwnTaskList([each for each in found if each], next_cursor)

    async def _read(self, caller: str, task_id: str) -> OwnTask | None:
        held = await self._held.find(task_id, caller)
        if held and not held.call_id:
            status, detail = _ending(held.outcome) if held.outcome else ("working", "approval")
            return _listed(task_id, held.call, status, detail)
        call = await self._keys.find_task(held.call_id if held else task_id)
        if call is None or call.caller != caller:
            return None
        outcome = await self._followers.recorded(call)
        asks = any(each.open_question for each in self._followers.of(call.id))
        standing = _ending(outcome) if outcome else ("input_required" if asks else "working", None)
        return _listed(task_id, held.call if held else call, *standing)


def _ending(outcome: Outcome) -> tuple[str, str | None]:
    if outcome.answer:
        status = "failed" if outcome.is_rpc_error else "completed"
        return status, "tool_error" if outcome.is_error else None
    kind = outcome.failure.kind
    return ("cancelled", None) if kind is Kind.CANCELLED else ("completed", kind.value)


def _listed(task_id: str, first: Call, status: str, detail: str | None) -> OwnTask:
    age = round(max(0.0, time.time() - first.accepted), 3)
    return OwnTask(task_id, first.tool, status, detail, timestamp(first.accepted), age)
