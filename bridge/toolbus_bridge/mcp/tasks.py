"""The MCP tasks extension. A task is a call under its own id, so any bridge can answer for it.

One that first waits for an approver has the id of that request, and later leads to its call.
"""

import asyncio
import contextlib
import itertools
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from mcp import MCPError
from mcp_types import INTERNAL_ERROR, INVALID_PARAMS

from toolbus.broker.connection import persist
from toolbus.model.call_ids import began_at
from toolbus.model.envelopes import Call
from toolbus.model.errors import BrokerError, Kind
from toolbus.model.outcomes import Outcome
from toolbus.stores.keys import Keys
from toolbus_bridge.access.approvals import APPROVAL_ID
from toolbus_bridge.calls.held_tasks import HeldTasks
from toolbus_bridge.calls.pickup import Fetch, Pickup
from toolbus_bridge.calls.questions import Questions
from toolbus_bridge.calls.tracking.follower import Follower
from toolbus_bridge.calls.tracking.followers import Followers
from toolbus_bridge.calls.tracking.state import Interest
from toolbus_bridge.credentials.links import Links
from toolbus_bridge.mcp import revisions
from toolbus_bridge.model import results
from toolbus_bridge.model.client import Client
from toolbus_bridge.model.events import Ended, Events
from toolbus_bridge.model.refusal import broker_away
from toolbus_bridge.model.remedies import lack_of
from toolbus_bridge.model.replies import Answer, HeldTask, Task

POLL_INTERVAL_MS = 500
_HELD_POLL_EVERY = 1.0
_PATIENCE = 10.0
_MAX_RESPONSES = 100
_MAX_WATCHED = 100
_LOOK_EVERY = 0.1
_UNDER_WAY = ("working", "input_required")
_NO_SUCH_TASK = "There is no such task, or it has expired."
T = TypeVar("T")


def without_task_support(listing: dict[str, Any]) -> dict[str, Any]:
    """A tool as the bridge runs it. It takes no tasks of 2025-11-25, and no tool needs one."""
    match listing.get("execution"):
        case {"taskSupport": "required" | "optional", **rest}:
            return listing | {"execution": {"taskSupport": "forbidden", **rest}}
    return listing


async def _patiently(request: Callable[[], Awaitable[T]]) -> T:
    try:
        return await persist(request, time.time() + _PATIENCE)
    except BrokerError:
        raise broker_away() from None


@dataclass
class Tasks:
    process: str
    keys: Keys
    followers: Followers
    pick_up: Fetch
    questions: Questions
    held: HeldTasks
    events: Events
    links: Links

    def created(self, task: Task) -> dict[str, Any]:
        ours, described = results.identify(task.call), self._describe(task.call, "working")
        if isinstance(task, HeldTask):
            ours["id"], described = task.id, self._describe_held(task)
        meta = {results.CALL_META: ours, **revisions.SERVER_META}
        return {"resultType": "task", **described, "_meta": meta}

    async def get(self, task_id: str, client: Client) -> dict[str, Any]:
        if not (held := await self._find_held(task_id, client.caller)):
            return await self._get_call(task_id, client)
        if not held.call_id:
            return self._describe_held(held, client)
        task, waited = await self._get_call(held.call_id, client), self._describe_held(held)
        task["ttlMs"] += round((began_at(held.call_id) - held.call.accepted) * 1000)
        return task | {"taskId": task_id, "createdAt": waited["createdAt"]}

    async def _get_call(self, task_id: str, client: Client) -> dict[str, Any]:
        call, outcome = await self._find(task_id, client.caller)
        if outcome is None:
            follower = self._follower(call)
            said = follower.progress and follower.progress.message
            message = {"statusMessage": said} if said else {}
            if (question := follower.open_question) and (
                requests := await self.questions.open_requests(question)
            ):
                keyed = {f"{question.id}.{key}": request for key, request in requests.items()}
                return self._describe(call, "input_required") | message | {"inputRequests": keyed}
            return self._describe(call, "working") | message
        if call.bridge != self.process:
            # It may have ended while nobody followed it, since its own bridge may be gone.
            self.events.tell(Ended(call, None, outcome, adopted=True))
        answer = await self.pick_up(Pickup(client, call, outcome))
        if answer.is_still_running:
            return self._describe(call, "working")
        return self._describe_end(answer, outcome, client)

    def _describe_end(
        self, answer: Answer, outcome: Outcome, client: Client | None
    ) -> dict[str, Any]:
        call = answer.call
        if client:
            answer.link = self.links.to_remedy(lack_of(outcome), client.caller, client.headers)
        if not outcome.answer and outcome.failure.kind is Kind.CANCELLED:
            return self._describe(call, "cancelled", outcome.ended)
        try:
            result = revisions.modern_result(answer)
        except MCPError as error:
            failed = self._describe(call, "failed", outcome.ended)
            described = error.error.model_dump(exclude_none=True)
            return failed | {"statusMessage": error.error.message, "error": described}
        return self._describe(call, "completed", outcome.ended) | {"result": result}

    async def watchable(self, task_ids: object, caller: str) -> list[str]:
        """Those of the tasks that a client names which are its caller's."""
        named = task_ids[:_MAX_WATCHED] if isinstance(task_ids, list) else []
        found = []
        for task_id in dict.fromkeys(each for each in named if isinstance(each, str)):
            with contextlib.suppress(MCPError):
                if await self._find_held(task_id, caller) or await self._find(task_id, caller):
                    found.append(task_id)
        return found

    async def changes(self, task_id: str, client: Client) -> AsyncIterator[dict[str, Any]]:
        """The task as it is now, and after each change until it has ended."""
        told, call_id = None, ""
        while True:
            try:
                call_id = call_id or await self._call_id(task_id, client.caller)
                seen = self._outline(call_id)
                task = await self.get(task_id, client)
            except MCPError as error:
                if error.code == INVALID_PARAMS:
                    return  # It has expired. Any other error says that the broker is away.
                await asyncio.sleep(_LOOK_EVERY)
                continue
            if task != told:
                yield (told := task)
            if task["status"] not in _UNDER_WAY:
                return
            await asyncio.sleep(_LOOK_EVERY if call_id else _HELD_POLL_EVERY)
            while seen and self._outline(call_id) == seen:
                await asyncio.sleep(_LOOK_EVERY)

    def _outline(self, task_id: str) -> object:
        """What its follower knows of a task. The broker is read only once this has changed."""
        for follower in self.followers.of(task_id)[:1]:
            question, progress = follower.open_question, follower.progress
            return question and (question.id, question.answered), progress and progress.message
        return None

    async def update(self, task_id: str, caller: str, responses: dict[str, Any]) -> dict[str, Any]:
        if not (call_id := await self._call_id(task_id, caller)):
            return {}  # It has asked nothing.
        call = (await self._find(call_id, caller))[0]
        by_question: dict[str, dict[str, Any]] = defaultdict(dict)
        for name, result in itertools.islice(responses.items(), _MAX_RESPONSES):
            question, _, key = name.partition(".")
            by_question[question[:64]][key] = {"result": result}
        for follower in self.followers.of(call.id):
            for question, given in by_question.items():
                follower.note_answers(question, given)
        # Workers ignore what they did not ask.
        for (question, given), link in itertools.product(by_question.items(), call.links):
            await self.questions.reply(call.key_at(link), question, caller, given)
        return {}

    async def cancel(self, task_id: str, caller: str) -> dict[str, Any]:
        give_up = time.time() + _PATIENCE
        while held := await self._find_held(task_id, caller):
            if held.outcome:
                return {}
            if held.call_id:
                task_id = held.call_id
                break
            if await _patiently(partial(self.held.cancel, task_id, caller)):
                return {}
            # Its approval is spent, so its call is about to start and can be cancelled then.
            if time.time() > give_up:
                raise MCPError(INTERNAL_ERROR, "The task is just starting; cancel it again.")
            await asyncio.sleep(_LOOK_EVERY)
        call, outcome = await self._find(task_id, caller)
        if outcome is None:
            self._follower(call).want(Interest.NONE)
        return {}

    async def _find(self, task_id: str, caller: str) -> tuple[Call, Outcome | None]:
        async def read() -> tuple[Call, Outcome | None]:
            call = await self.keys.find_task(task_id)
            if call is None or call.caller != caller:
                raise MCPError(INVALID_PARAMS, _NO_SUCH_TASK)
            return call, await self.followers.recorded(call)

        return await _patiently(read)

    async def _find_held(self, task_id: str, caller: str) -> HeldTask | None:
        """None for the id of an ordinary task."""
        if not APPROVAL_ID.fullmatch(task_id):
            return None
        if held := await _patiently(partial(self.held.find, task_id, caller)):
            return held
        raise MCPError(INVALID_PARAMS, _NO_SUCH_TASK)

    async def _call_id(self, task_id: str, caller: str) -> str:
        """Empty for a task that has no call under way yet."""
        held = await self._find_held(task_id, caller)
        return held.call_id if held else task_id

    def _describe_held(self, held: HeldTask, client: Client | None = None) -> dict[str, Any]:
        if outcome := held.outcome:
            task = self._describe_end(Answer(held.call, outcome), outcome, client)
            task["statusMessage"] = results.sentence(outcome)
        else:
            task = self._describe(held.call, "working") | {"statusMessage": held.message}
            task["pollIntervalMs"] = round(_HELD_POLL_EVERY * 1000)
        ttl = max(task["ttlMs"], round((held.expires - held.call.accepted) * 1000))
        return task | {"taskId": held.id, "ttlMs": ttl}

    def _follower(self, call: Call) -> Follower:
        """Make sure that someone follows the call, since the bridge that took it may be gone."""
        if not self.followers.of(call.id):
            self.followers.continue_alone(self.followers.add(call, None, adopted=True))
        return self.followers.of(call.id)[0]

    def _describe(self, call: Call, status: str, updated: float | None = None) -> dict[str, Any]:
        return {
            "taskId": call.id,
            "status": status,
            "createdAt": results.timestamp(call.accepted),
            "lastUpdatedAt": results.timestamp(updated or call.accepted),
            "ttlMs": round((self.keys.kept_until(call) - call.accepted) * 1000),
            "pollIntervalMs": POLL_INTERVAL_MS,
        }
