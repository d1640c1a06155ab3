"""Connects what a server says by itself (progress, logs, questions) to the call that caused it.

Over stdio nothing ties a question or a log message to a request. It is then passed on only if a
single call could have caused it. toolbus never guesses, since a wrong guess shows one caller's
business to another.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from typing import Any

from toolbus.broker.notices import LOG_LEVELS
from toolbus.concurrency.background import Background
from toolbus.config.config_file import ANONYMOUS
from toolbus.model.errors import ToolError
from toolbus_workers.runtime.caller import can_ask
from toolbus_workers.sources.mcp.client.elicitations import Elicitations
from toolbus_workers.sources.mcp.client.peer import (
    METHOD_NOT_FOUND,
    Message,
    Peer,
    UpstreamLostError,
)
from toolbus_workers.sources.python.context import Context, attempt_of

log = logging.getLogger(__name__)

_INVALID_REQUEST = -32600
_AFTERGLOW = 5.0
"""For how long after its answer a call may still make its server speak."""


class MessageRouter:
    def __init__(
        self, peer: Peer, background: Background, owner: str | None, is_isolated: bool
    ) -> None:
        self._is_isolated = is_isolated
        self._peer = peer
        self._background = background
        # Anonymous clients share one name, but are not one person.
        self.is_private = owner not in (None, ANONYMOUS)
        self._calls: dict[str, Context] = {}
        self._abandoned: dict[str, float] = {}
        self._last_answered: dict[str, float] = {}
        self._questions: dict[str, tuple[Context, asyncio.Task[None]]] = {}
        self._elicitations = Elicitations()
        self._early: list[tuple[int | str, str, dict[str, Any]]] | None = [] if owner else None
        self.on_notification: Callable[[str, dict[str, Any]], None] = lambda *_: None

    @contextlib.contextmanager
    def carrying(self, number: int, context: Context) -> Iterator[None]:
        self._calls[str(number)] = context
        early, self._early = self._early or [], None
        for request in early:
            self._on_request(*request, related=number)
        try:
            yield
        except (asyncio.CancelledError, UpstreamLostError) as error:
            # The server may go on with it, and need not say when it has stopped.
            if getattr(error, "was_sent", True) and str(number) in self._calls:
                now, longest = time.time(), attempt_of(context).job.policy.deadline
                self._abandoned = {key: end for key, end in self._abandoned.items() if end > now}
                self._abandoned[str(number)] = now + longest
            raise
        finally:
            self._calls.pop(str(number), None)
            self._last_answered[context.caller] = time.time()
            for asker, task in self._questions.values():
                if asker is context:
                    task.cancel()

    @property
    def has_abandoned_calls(self) -> bool:
        return max(self._abandoned.values(), default=0.0) > time.time()

    def heard(self, message: Message, related: int | None) -> None:
        params = message.params
        if message.method is None:
            if (context := self._calls.pop(str(message.id), None)) and message.error:
                self._elicitations.note_error(message.error, context)
            self._abandoned.pop(str(message.id), None)
        elif message.id is not None:
            self._on_request(message.id, message.method, params, related)
        elif message.method == "notifications/progress":
            self._on_progress(params)
        elif message.method == "notifications/message":
            self._on_log(params, related)
        elif message.method == "notifications/elicitation/complete":
            self._elicitations.complete(params)
        elif message.method == "notifications/cancelled":
            if question := self._questions.pop(str(params.get("requestId")), None):
                question[1].cancel()
        else:
            self.on_notification(message.method, params)

    def _cause(self, related: int | None) -> Context | None:
        if related is not None:
            return self._calls.get(str(related))
        if self.is_private:
            return next(reversed(self._calls.values()), None)
        if len(self._calls) != 1 or self.has_abandoned_calls:
            return None
        (context,) = self._calls.values()
        others = (at for caller, at in self._last_answered.items() if caller != context.caller)
        is_clear = self._is_isolated or max(others, default=0.0) < time.time() - _AFTERGLOW
        return context if is_clear else None

    def _on_progress(self, params: dict[str, Any]) -> None:
        progress, total, message = (params.get(key) for key in ("progress", "total", "message"))
        context = self._calls.get(str(params.get("progressToken")))
        if context and isinstance(progress, int | float):
            context.progress(progress, total if isinstance(total, int | float) else None, message)

    def _on_log(self, params: dict[str, Any], related: int | None) -> None:
        level = params["level"] if params.get("level") in LOG_LEVELS else "info"
        context = self._cause(related)
        # Servers log about work long after it was answered, so a shared one's log is nobody's.
        if context and (related is not None or self._last_answered.keys() <= {context.caller}):
            context.log(level, params.get("data"), params.get("logger"))
        else:
            severity = logging.DEBUG if level == "debug" else logging.INFO
            log.log(severity, "[%s] %s: %.2000s", self._peer.name, level, params.get("data"))

    def _on_request(
        self, request_id: int | str, method: str, params: dict[str, Any], related: int | None
    ) -> None:
        request, context = {"method": method, "params": params}, self._cause(related)
        if method == "ping":
            self._peer.send(id=request_id, result={})
        elif self._early is not None and len(self._early) < 10:
            # A caller's own instance may ask as it starts, before the call that started it is sent.
            self._early.append((request_id, method, params))
        elif context is None:
            if self._calls:
                advice = 'Set "isolate": true in its entry to run its calls one at a time.'
                log.warning("Refused %s from %s: whose is it? %s", method, self._peer.name, advice)
            self._refuse(request_id, _INVALID_REQUEST, "toolbus cannot tell which caller to ask")
        elif not can_ask(attempt_of(context).job.call.capabilities, request):
            self._refuse(request_id, METHOD_NOT_FOUND, f"The client does not offer {method}")
        else:
            self._elicitations.note(params, context)
            task = self._background.spawn(self._ask(request_id, request, context))
            self._questions[str(request_id)] = (context, task)
            task.add_done_callback(lambda _: self._end_question(request_id, task))

    async def _ask(self, request_id: int | str, request: dict[str, Any], context: Context) -> None:
        try:
            while not (response := (await attempt_of(context).ask({"1": request})).get("1")):
                pass  # A newer client may come back without the answer, and is then asked again.
            self._peer.send(id=request_id, **response)
        except ToolError as error:
            self._refuse(request_id, _INVALID_REQUEST, str(error))

    def _end_question(self, request_id: int | str, task: asyncio.Task[None]) -> None:
        if self._questions.pop(str(request_id), None) and task.cancelled():
            self._refuse(request_id, _INVALID_REQUEST, "The call that asked has ended")

    def _refuse(self, request_id: int | str, code: int, message: str) -> None:
        self._peer.send(id=request_id, error={"code": code, "message": message})
