"""Connects what a server says by itself (progress, logs, questions) to the call that caused it.

Over stdio nothing ties a question or a log message to a request. It is then passed on only if a
single call could have caused it, or if it names its call's task or mark. toolbus never guesses,
since a wrong guess shows one caller's business to another.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import msgspec

from toolbus.broker.notices import LOG_LEVELS
from toolbus.concurrency.background import Background
from toolbus.config.config_file import ANONYMOUS
from toolbus.model.errors import ToolError
from toolbus_workers.model.attempt import RunningAttempt
from toolbus_workers.model.library import METHOD_NOT_FOUND
from toolbus_workers.model.questions import can_ask
from toolbus_workers.outbound.faults import UpstreamLostError
from toolbus_workers.sources.mcp.client import call_marks
from toolbus_workers.sources.mcp.client.asking import LIST_ROOTS, ask_one
from toolbus_workers.sources.mcp.client.elicitations import Announce, Elicitations
from toolbus_workers.sources.mcp.client.peer import Message, Peer
from toolbus_workers.sources.mcp.client.roots import Roots
from toolbus_workers.sources.mcp.client.server_task import ServerTask, without_related_task

log = logging.getLogger(__name__)

_INVALID_REQUEST = -32600
_AFTERGLOW = 5.0
"""For how long after its answer a call may still make its server speak."""


class MessageRouter:
    def __init__(
        self,
        peer: Peer,
        background: Background,
        owner: str | None,
        is_isolated: bool,
        announce: Announce,
    ) -> None:
        self._is_isolated = is_isolated
        self._peer = peer
        peer.on_message = self._hear
        self._background = background
        self.owner = owner
        """The caller whose own instance this is, if it is one."""
        self._calls: dict[str, RunningAttempt] = {}
        self._tasks: dict[str, ServerTask] = {}
        """Of the calls that the server may answer with a task, and so go on after their answer."""
        self.marks_calls = False
        self.roots = Roots(peer, keeps_requests=bool(owner))
        self._abandoned: dict[str, float] = {}
        self._last_answered: dict[str, float] = {}
        self._questions: dict[str, tuple[RunningAttempt, asyncio.Task[None]]] = {}
        self._elicitations = Elicitations(announce)
        self._early: list[tuple[int | str, str, dict[str, Any]]] | None = [] if owner else None
        self.on_notification: Callable[[str, dict[str, Any]], None] = lambda *_: None

    @contextlib.contextmanager
    def carrying(
        self, number: int, attempt: RunningAttempt, task: ServerTask | None
    ) -> Iterator[None]:
        self._calls[str(number)] = attempt
        if task:
            self._tasks[str(number)] = task
        early, self._early = self._early or [], None
        for request in early:
            self._on_request(*request, related=number)
        try:
            yield
        except (asyncio.CancelledError, UpstreamLostError) as error:
            # The server may go on with it, and need not say when it has stopped.
            if getattr(error, "was_sent", True) and str(number) in self._calls:
                now, longest = time.time(), attempt.policy.deadline
                self._abandoned = {key: end for key, end in self._abandoned.items() if end > now}
                self._abandoned[str(number)] = now + longest
            raise
        finally:
            self._calls.pop(str(number), None)
            self._tasks.pop(str(number), None)
            self._last_answered[attempt.call.caller] = time.time()
            for asker, asking in self._questions.values():
                if asker is attempt:
                    asking.cancel()

    @property
    def is_busy(self) -> bool:
        return bool(self._calls)

    @property
    def has_abandoned_calls(self) -> bool:
        return max(self._abandoned.values(), default=0.0) > time.time()

    def _hear(self, message: Message, related: int | None) -> None:
        params = message.params
        if message.method is None:
            self._on_answer(str(message.id), message.error)
        elif message.id is not None:
            self._on_request(message.id, message.method, params, related)
        elif message.method == "notifications/progress":
            self._on_progress(params)
        elif message.method == "notifications/message":
            self._on_log(params, related)
        elif message.method in ("notifications/tasks", "notifications/tasks/status"):
            if task := self._task_named(params.get("taskId")):
                task.hear(params)
        elif message.method == "notifications/elicitation/complete":
            self._elicitations.complete(params)
        elif message.method == "notifications/cancelled":
            if question := self._questions.pop(str(params.get("requestId")), None):
                question[1].cancel()
        else:
            self.on_notification(message.method, params)

    def _on_answer(self, number: str, error: object) -> None:
        goes_on = number in self._tasks and not error
        if not goes_on and (attempt := self._calls.pop(number, None)) and error:
            self._elicitations.note_error(error, attempt.call.caller)
        self._abandoned.pop(number, None)

    def _task_named(self, task_id: object) -> ServerTask | None:
        return next((each for each in self._tasks.values() if task_id and each.id == task_id), None)

    def _named_cause(self, params: dict[str, Any], related: int | None) -> RunningAttempt | None:
        """The open call whose task or mark a message has, or with whose task's request it came."""
        match params.get("_meta"):
            case {"io.modelcontextprotocol/related-task": {"taskId": str(name)}}:
                if task := self._task_named(name):
                    return task.attempt
        if related is None:
            return self._calls.get(self._mark_of(params))
        tasks = self._tasks.values()
        return next((each.attempt for each in tasks if related in each.requests), None)

    def _mark_of(self, params: dict[str, Any]) -> str:
        match params.get("_meta"):
            case {"tracestate": str(state)} if self.marks_calls:
                return call_marks.number_in(state)
        return ""

    def _cause(self, params: dict[str, Any], related: int | None) -> RunningAttempt | None:
        if named := self._named_cause(params, related):
            return named
        if related is not None:
            return self._calls.get(str(related))
        # Anonymous clients share one name, but are not one person.
        if self.owner not in (None, ANONYMOUS):
            return next(reversed(self._calls.values()), None)
        if self._mark_of(params):
            return None  # It belongs to a call that has ended.
        if len(self._calls) != 1 or self.has_abandoned_calls:
            return None
        (attempt,) = self._calls.values()
        others = (at for caller, at in self._last_answered.items() if caller != attempt.call.caller)
        is_clear = self._is_isolated or max(others, default=0.0) < time.time() - _AFTERGLOW
        return attempt if is_clear else None

    def _on_progress(self, params: dict[str, Any]) -> None:
        progress, total, message = (params.get(key) for key in ("progress", "total", "message"))
        number = str(params.get("progressToken")).removesuffix(".0")  # Some know only floats.
        total = total if isinstance(total, int | float) else None
        if (attempt := self._calls.get(number)) and isinstance(progress, int | float):
            attempt.progress(progress, total, message)
            if task := self._tasks.get(number):
                task.progress = progress, total

    def _on_log(self, params: dict[str, Any], related: int | None) -> None:
        level = params["level"] if params.get("level") in LOG_LEVELS else "info"
        attempt = self._cause(params, related)
        # Servers log about work long after it was answered, so a shared one's log is nobody's.
        if attempt and (related is not None or self._last_answered.keys() <= {attempt.call.caller}):
            attempt.log(
                level, partial(msgspec.json.encode, params.get("data")), params.get("logger")
            )
        else:
            severity = logging.DEBUG if level == "debug" else logging.INFO
            said = self._peer.secrets.hidden(str(params.get("data"))[:4000])
            log.log(severity, "[%s] %s: %.2000s", self._peer.name, level, said)

    def _on_request(
        self, request_id: int | str, method: str, params: dict[str, Any], related: int | None
    ) -> None:
        request = {"method": method, "params": without_related_task(params)}
        attempt = self._cause(params, related)
        is_named = related is not None or self._named_cause(params, related)
        if method == "ping":
            self._peer.send(id=request_id, result={})
        elif method == LIST_ROOTS and not is_named and self.roots.keeps(request_id):
            pass
        elif self._early is not None and len(self._early) < 10:
            # A caller's own instance may ask as it starts, before the call that started it is sent.
            self._early.append((request_id, method, params))
        elif attempt is None:
            if self._calls:
                advice = 'Set "isolate": true in its entry to run its calls one at a time.'
                log.warning("Refused %s from %s: whose is it? %s", method, self._peer.name, advice)
            self._refuse(request_id, _INVALID_REQUEST, "toolbus cannot tell which caller to ask")
        elif not can_ask(attempt.call.capabilities, request):
            self._refuse(request_id, METHOD_NOT_FOUND, f"The client does not offer {method}")
        else:
            self._elicitations.note(params, attempt.call.caller)
            task = self._background.spawn(self._ask(request_id, request, attempt))
            self._questions[str(request_id)] = (attempt, task)
            task.add_done_callback(lambda _: self._end_question(request_id, task))

    async def _ask(
        self, request_id: int | str, request: dict[str, Any], attempt: RunningAttempt
    ) -> None:
        try:
            response = await ask_one(attempt, request, self._peer.folders)
            self._peer.send(id=request_id, **response)
            if request["method"] == LIST_ROOTS and "result" in response:
                self.roots.note_given(attempt.call)
        except ToolError as error:
            self._refuse(request_id, _INVALID_REQUEST, str(error))

    def _end_question(self, request_id: int | str, task: asyncio.Task[None]) -> None:
        if self._questions.pop(str(request_id), None) and task.cancelled():
            self._refuse(request_id, _INVALID_REQUEST, "The call that asked has ended")

    def _refuse(self, request_id: int | str, code: int, message: str) -> None:
        self._peer.send(id=request_id, error={"code": code, "message": message})
