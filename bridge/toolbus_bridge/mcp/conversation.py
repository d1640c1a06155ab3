"""What a running call says to its client: progress, log messages and questions, in order."""

import math
import re
from collections.abc import Mapping
from typing import Any

from mcp_types import CLIENT_CAPABILITIES_META_KEY, LOG_LEVEL_META_KEY, METHOD_NOT_FOUND

from toolbus.broker.notices import Log, Progress, Question, is_wanted
from toolbus.model.envelopes import TOOLS_CALL
from toolbus_bridge.calls.questions import Questions
from toolbus_bridge.mcp.revisions import is_modern
from toolbus_bridge.mcp.sessions import Sessions, questions_in, read_session_id
from toolbus_bridge.model.client import Channel
from toolbus_bridge.model.request import Request

TASKS = "io.modelcontextprotocol/tasks"
ASKED_AS = re.compile(r"toolbus/([\w=-]{1,128}\.[0-9a-f]{44})/([0-9a-f]{32})/(.*)", re.A | re.S)
"""The JSON-RPC id under which an older client is asked. It says where the answer must go."""
_WAITING_STEP = 1e-6


def takes_tasks(meta: Mapping[str, Any]) -> bool:
    match meta.get(CLIENT_CAPABILITIES_META_KEY):
        case {"extensions": dict(extensions)}:
            return TASKS in extensions
    return False


class Conversation(Channel):
    def __init__(self, questions: Questions, sessions: Sessions, request: Request) -> None:
        self._questions = questions
        self._sessions = sessions
        self._client = client = request.client
        self._token = request.meta.get("progressToken")
        self._highest, self._is_catching_up = -math.inf, False
        self._least_level: str | None = None
        self._asked: dict[str, set[str]] = {}
        """The keys of each question that the client has been asked, and may still be answering."""
        self.wants_progress = client.send is not None and "progressToken" in request.meta
        if is_modern(client):
            self.capabilities = questions_in(request.meta.get(CLIENT_CAPABILITIES_META_KEY))
            self.log_level = request.meta.get(LOG_LEVEL_META_KEY) if client.send else None
            self.takes_tasks = request.method == TOOLS_CALL and takes_tasks(request.meta)
            self.wants_progress |= self.takes_tasks  # Its messages become the task's status.
            return
        capabilities = (client.session and read_session_id(client.session)) or {}
        if key := client.session_key:
            self.session, self.roots_changed = key[:16], sessions.roots_changed(key)
        if client.send:
            self.capabilities = capabilities
            self.log_level = "debug"  # Its own is in its session, read only if a message comes.

    async def tell(self, notice: Progress | Log) -> None:
        if isinstance(notice, Log):
            await self._log(notice)
        elif not notice.is_of_wait:
            await self._progress(notice)
        elif notice.message:
            await self.tell_of_wait(notice.message)

    async def tell_of_wait(self, message: str) -> None:
        # Progress must rise, and yet stay below whatever the tool will report.
        if self._token is not None and self._client.send:
            self._highest = max(self._highest, 0.0) + _WAITING_STEP
            params = {"progressToken": self._token, "progress": self._highest, "message": message}
            await self._client.notify("notifications/progress", params)

    async def relay(self, question: Question) -> bool:
        if is_modern(self._client):
            return False
        if question.id not in self._asked:
            for key, request in (await self._questions.open_requests(question)).items():
                self._asked.setdefault(question.id, set()).add(key)
                await self._relay_one(question, key, request)
        elif (keys := self._asked[question.id]) <= set(question.answered):
            # A worker speaks of a question with nothing left to answer only to withdraw it.
            while keys:
                withdrawn = {"requestId": _request_id(question, keys.pop())}
                await self._client.notify("notifications/cancelled", withdrawn)
        return True

    async def ask(self, request_id: str, question: dict[str, Any]) -> bool:
        if is_modern(self._client) or not self._client.send:
            return False
        await self._client.send({"jsonrpc": "2.0", "id": request_id, **question})
        return True

    async def _progress(self, progress: Progress) -> None:
        # Progress must never go back, but a retry or a fallback starts again from nothing.
        value = progress.progress
        was_behind = self._is_catching_up and value == self._highest
        self._is_catching_up = value < self._highest or was_behind
        if self._token is not None and not self._is_catching_up:
            self._highest = value
            details = _present(total=progress.total, message=progress.message)
            params = {"progressToken": self._token, "progress": value, **details}
            await self._client.notify("notifications/progress", params)

    async def _log(self, message: Log) -> None:
        if self._least_level is None:
            self._least_level = await self._sessions.log_level(self._client) or self.log_level
        if is_wanted(message.level, self._least_level):
            params = {"level": message.level, "data": message.data}
            await self._client.notify(
                "notifications/message", params | _present(logger=message.logger)
            )

    async def _relay_one(self, question: Question, key: str, request: Any) -> None:
        if isinstance(request, dict) and "method" in request:
            params = request.get("params") or {}
            if params.get("mode") == "url":
                params.setdefault("elicitationId", question.id)
            asked_as = _request_id(question, key)
            if await self.ask(asked_as, {"method": request["method"], "params": params}):
                return
        refusal = {"error": {"code": METHOD_NOT_FOUND, "message": "It takes no questions."}}
        await self._questions.reply(question.key, question.id, self._client.caller, {key: refusal})


def _request_id(question: Question, key: str) -> str:
    return f"toolbus/{question.key}/{question.id}/{key}"


def _present(**values: object) -> dict[str, object]:
    return {name: value for name, value in values.items() if value is not None}
