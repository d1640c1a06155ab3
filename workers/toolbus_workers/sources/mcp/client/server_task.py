"""A call that its server runs as a task, followed until it has a result, in either era.

The rest of the bus sees an ordinary slow call, so any client can make it.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from toolbus.concurrency.background import Background
from toolbus_workers.model.attempt import RunningAttempt
from toolbus_workers.model.library import INTERNAL_ERROR
from toolbus_workers.model.questions import results_of
from toolbus_workers.outbound.faults import UpstreamLostError
from toolbus_workers.sources.mcp.client.asking import ask
from toolbus_workers.sources.mcp.client.peer import Peer, RpcError

EXTENSION = "io.modelcontextprotocol/tasks"
RELATED_TASK = "io.modelcontextprotocol/related-task"
_ENDINGS = ("completed", "failed", "cancelled")
_FIRST_POLL = 0.05
_MAX_FAILURES = 5
_SPARE_LIFE = 60.0
_STATUS_STEP = 0.001
"""Progress must grow with each message, but must not overtake what the server reports itself."""

Request = Callable[[str, dict[str, Any], int], Awaitable[bytes]]


def without_related_task(message: dict[str, Any]) -> dict[str, Any]:
    """The caller does not know the server's task, and could not ask about it."""
    meta = message.get("_meta")
    if not (isinstance(meta, dict) and RELATED_TASK in meta):
        return message
    rest = {key: value for key, value in message.items() if key != "_meta"}
    kept = {key: value for key, value in meta.items() if key != RELATED_TASK}
    return rest | ({"_meta": kept} if kept else {})


class ServerTask:
    """It is made before the call is sent, since the server may speak of it with its answer."""

    def __init__(
        self,
        peer: Peer,
        request: Request,
        background: Background,
        attempt: RunningAttempt,
        is_modern: bool,
    ) -> None:
        self._peer, self._request, self._background = peer, request, background
        self._is_modern = is_modern
        self.attempt = attempt
        self.id: str | None = None
        self.requests: set[int] = set()
        """Those that are open about it. Over HTTP, its questions come on their streams."""
        self.progress: tuple[float, float | None] = (0.0, None)
        """The last that its caller was told, and out of how much."""
        self._state: dict[str, Any] = {}
        self._message = ""
        self._answered: set[str] = set()
        self._has_news = asyncio.Event()
        self._failures = 0

    def invited(self, params: dict[str, Any], capabilities_key: str) -> dict[str, Any]:
        """The params of a call, with what lets the server answer with a task."""
        if not self._is_modern:
            life = max(self.attempt.call.deadline - time.time(), 0) + _SPARE_LIFE
            return params | {"task": {"ttl": round(life * 1000)}}
        declared = params["_meta"][capabilities_key]
        declared = declared | {"extensions": declared.get("extensions", {}) | {EXTENSION: {}}}
        return params | {"_meta": params["_meta"] | {capabilities_key: declared}}

    def hear(self, state: dict[str, Any]) -> None:
        """A notification may come late or lack the result, so it only hastens the next poll."""
        self._report(state)
        self._has_news.set()

    async def result(self, answer: bytes) -> bytes:
        """The call's result, given the server's answer to it, which need not be a task."""
        created = _decoded(answer) if b'"taskId"' in answer else {}
        state = created if created.get("resultType") == "task" else created.get("task")
        if not (isinstance(state, dict) and isinstance(state.get("taskId"), str)):
            return answer
        self.id, self._state = state["taskId"], state
        self._report(state)
        try:
            return await (self._newer_result() if self._is_modern else self._older_result())
        except BaseException as error:
            if isinstance(error, UpstreamLostError):
                error.was_sent = True  # Whatever became of a poll, the call has started.
            if not self._has_ended:
                self._background.spawn(self._cancel())
            raise

    @property
    def _has_ended(self) -> bool:
        return self._state.get("status") in _ENDINGS

    async def _older_result(self) -> bytes:
        # It is asked for at once, since the task's questions and progress wait for that.
        polling = asyncio.create_task(self._poll_quietly())
        try:
            try:
                json = await self._ask("tasks/result")
            except RpcError:
                # Some servers refuse until the task has ended, where they should wait.
                if self._has_ended or not await polling:
                    raise
                json = await self._ask("tasks/result")
        finally:
            polling.cancel()
        result = _decoded(json)
        return msgspec.json.encode(without_related_task(result)) if result else json

    async def _poll_quietly(self) -> bool:
        """Whether the task was seen to end."""
        with contextlib.suppress(RpcError, UpstreamLostError):
            await self._poll()
        return self._has_ended

    async def _newer_result(self) -> bytes:
        listening = asyncio.create_task(self._listen())
        try:
            # A task that has ended as it is made need not bring its result.
            self._state = self._state | {"status": "working"}
            await self._poll()
        except RpcError as error:
            raise UpstreamLostError(f"it has lost its task ({error!s:.300})") from None
        finally:
            listening.cancel()
        state = self._state
        if state["status"] == "completed":
            return msgspec.json.encode(state.get("result"))
        said = f"The server's task has ended as {state['status']}. {self._message}".strip()
        raise RpcError(state.get("error") or {"code": INTERNAL_ERROR, "message": said})

    async def _listen(self) -> None:
        with contextlib.suppress(RpcError, UpstreamLostError):
            wanted = {"notifications": {"taskIds": [self.id]}}
            await self._request("subscriptions/listen", wanted, 0)

    async def _poll(self) -> None:
        """Until the task ends. The first polls come early, so that a quick call stays quick."""
        pause = _FIRST_POLL
        while not self._has_ended:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._has_news.wait(), pause)
            self._has_news.clear()
            self._state = state = _decoded(await self._ask("tasks/get"))
            self._report(state)
            pause = min(2 * pause, self._interval, self.attempt.policy.timeout / 3)
            if state.get("status") in ("working", "input_required"):
                self._failures = 0
                self.attempt.restart_timeout()
            if requests := self._open_questions:
                responses = results_of(await ask(self.attempt, requests, self._peer.folders))
                self._answered.update(responses)
                await self._ask("tasks/update", inputResponses=responses)
                pause = _FIRST_POLL

    @property
    def _open_questions(self) -> dict[str, Any]:
        """The server may still show a question for a while after it has the answer."""
        match self._state:
            case {"status": "input_required", "inputRequests": dict(asked)}:
                return {key: each for key, each in asked.items() if key not in self._answered}
        return {}

    @property
    def _interval(self) -> float:
        match self._state.get("pollIntervalMs" if self._is_modern else "pollInterval"):
            case int(milliseconds) | float(milliseconds):
                return max(min(milliseconds, 1e9) / 1000, _FIRST_POLL)
        return 1.0

    def _report(self, state: dict[str, Any]) -> None:
        message = state.get("statusMessage")
        if isinstance(message, str) and message and message != self._message:
            self._message, (value, total) = message, self.progress
            if (value := round(value + _STATUS_STEP, 6)) <= (math.inf if total is None else total):
                self.progress = value, total
                self.attempt.progress(value, total, message)

    async def _ask(self, method: str, **params: object) -> bytes:
        """The task goes on whatever happens to a request about it, so a few may fail."""
        while True:
            self.requests.add(number := self._peer.new_id())
            try:
                return await self._request(method, {"taskId": self.id, **params}, number)
            except UpstreamLostError as error:
                self._failures += 1
                if self._peer.lost.done() or self._failures >= _MAX_FAILURES:
                    raise
                await asyncio.sleep(error.retry_after or 1.0)
            finally:
                self.requests.discard(number)

    async def _cancel(self) -> None:
        with contextlib.suppress(RpcError, UpstreamLostError, TimeoutError):
            await asyncio.wait_for(self._request("tasks/cancel", {"taskId": self.id}, 0), 10)


def _decoded(json: bytes) -> dict[str, Any]:
    try:
        return msgspec.json.decode(json, type=dict[str, Any])
    except (ValueError, RecursionError):
        return {}
