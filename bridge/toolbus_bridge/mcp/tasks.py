"""The MCP tasks extension. A task is a call under its own id, so any bridge can answer for it."""

import contextlib
import itertools
import time
from collections import defaultdict
from typing import Any

from mcp import MCPError
from mcp_types import INTERNAL_ERROR, INVALID_PARAMS

from toolbus.broker.connection import persist
from toolbus.broker.notices import Question
from toolbus.bus import Bus
from toolbus.model.envelopes import Call, Outcome
from toolbus.model.errors import BrokerError, Kind
from toolbus_bridge.calls.questions import open_requests, send_reply
from toolbus_bridge.calls.tracking.follower import Follower
from toolbus_bridge.calls.tracking.followers import Following
from toolbus_bridge.model import results

POLL_INTERVAL_MS = 500
_PATIENCE = 10.0
_MAX_RESPONSES = 100


class Tasks:
    def __init__(self, bus: Bus, following: Following, task_after: float) -> None:
        self._bus = bus
        self._following = following
        self._task_after = task_after

    async def outcome_or_task(self, follower: Follower) -> Outcome | Question | None:
        """What a quick call comes to. A slow one is stored as a task, which gives None."""
        seconds = self._task_after
        while True:
            if ended := await follower.run(pause_at=time.time() + seconds):
                return ended
            seconds = 0.25
            if follower.was_accepted:
                with contextlib.suppress(BrokerError):
                    await self._bus.keys.keep_task(await follower.packed())
                    self._following.continue_alone(follower)
                    return None

    def created(self, call: Call) -> dict[str, Any]:
        meta = {results.CALL_META: results.identify(call), **results.SERVER_META}
        return {"resultType": "task", **self._describe(call, "working"), "_meta": meta}

    async def get(self, task_id: str, caller: str) -> dict[str, Any]:
        call, outcome = await self._find(task_id, caller)
        if outcome is None:
            if (question := self._follower(call).open_question) and (
                requests := await open_requests(self._bus, question)
            ):
                keyed = {f"{question.id}.{key}": request for key, request in requests.items()}
                return self._describe(call, "input_required") | {"inputRequests": keyed}
            return self._describe(call, "working")
        answer = await self._following.answer(call, outcome, keep=True)
        if not outcome.answer and outcome.failure.kind is Kind.CANCELLED:
            return self._describe(call, "cancelled", outcome.ended)
        try:
            result = results.render(call, answer, is_modern=True, wraps=False)
        except MCPError as error:
            failed = self._describe(call, "failed", outcome.ended)
            described = error.error.model_dump(exclude_none=True)
            return failed | {"statusMessage": error.error.message, "error": described}
        return self._describe(call, "completed", outcome.ended) | {"result": result}

    async def update(self, task_id: str, caller: str, responses: dict[str, Any]) -> dict[str, Any]:
        call = (await self._find(task_id, caller))[0]
        by_question: dict[str, dict[str, Any]] = defaultdict(dict)
        for name, result in itertools.islice(responses.items(), _MAX_RESPONSES):
            question, _, key = name.partition(".")
            by_question[question[:64]][key] = {"result": result}
        for follower in self._following.of(call.id):
            for question, given in by_question.items():
                follower.note_answers(question, given)
        # Workers ignore what they did not ask.
        for (question, given), link in itertools.product(by_question.items(), call.links):
            await send_reply(self._bus, call.key_at(link), question, caller, given)
        return {}

    async def cancel(self, task_id: str, caller: str) -> dict[str, Any]:
        call, outcome = await self._find(task_id, caller)
        if outcome is None:
            self._follower(call).cancel()
        return {}

    async def _find(self, task_id: str, caller: str) -> tuple[Call, Outcome | None]:
        async def read() -> tuple[Call, Outcome | None]:
            call = await self._bus.keys.find_task(task_id)
            if call is None or call.caller != caller:
                raise MCPError(INVALID_PARAMS, "There is no such task, or it has expired.")
            return call, await self._following.recorded(call)

        try:
            return await persist(read, time.time() + _PATIENCE)
        except BrokerError:
            raise MCPError(INTERNAL_ERROR, "The broker is away; ask again shortly.") from None

    def _follower(self, call: Call) -> Follower:
        """Make sure that someone follows the call, since the bridge that took it may be gone."""
        if not self._following.of(call.id):
            self._following.continue_alone(self._following.follower(call, None, adopted=True))
        return self._following.of(call.id)[0]

    def _describe(self, call: Call, status: str, updated: float | None = None) -> dict[str, Any]:
        return {
            "taskId": call.id,
            "status": status,
            "createdAt": results.timestamp(call.accepted),
            "lastUpdatedAt": results.timestamp(updated or call.accepted),
            "ttlMs": round((self._bus.keys.kept_until(call) - call.accepted) * 1000),
            "pollIntervalMs": POLL_INTERVAL_MS,
        }
