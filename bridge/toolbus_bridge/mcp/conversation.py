"""What a running call says to its client: progress, log messages and questions, in order."""

import math
import time
from collections.abc import Awaitable, Callable
from typing import Any

from mcp import MCPError
from mcp_types import INTERNAL_ERROR, INVALID_PARAMS, METHOD_NOT_FOUND

from toolbus.broker.connection import persist
from toolbus.broker.notices import Log, Progress, Question, is_wanted
from toolbus.bus import Bus
from toolbus.model.envelopes import Call
from toolbus.model.errors import BrokerError
from toolbus.model.fingerprints import fingerprint
from toolbus.stores.keys import Keyed
from toolbus_bridge.calls.questions import open_requests, request_id, send_reply
from toolbus_bridge.mcp.sessions import Sessions
from toolbus_bridge.model import results
from toolbus_bridge.model.request import Request

_OF_A_REPEAT = "/repeat"


class Conversation:
    def __init__(self, bus: Bus, sessions: Sessions, request: Request) -> None:
        self._bus = bus
        self._sessions = sessions
        self._request = request
        self._client = request.client
        self.is_repeat = False
        """Whether the request has joined an earlier one's call, in this round or a former one."""
        self._highest, self._is_catching_up = -math.inf, False
        self._log_level: str | None = None
        self._asked: set[str] = set()
        self._replies: dict[str, Callable[[], Awaitable[None]]] = {}

    async def hear(self, notice: Progress | Log | Question) -> bool:
        if isinstance(notice, Question):
            return await self._question(notice)
        await (self._progress(notice) if isinstance(notice, Progress) else self._log(notice))
        return False

    async def _progress(self, progress: Progress) -> None:
        # Progress must never go back, but a retry or a fallback starts again from nothing.
        value, token = progress.progress, self._request.meta.get("progressToken")
        was_behind = self._is_catching_up and value == self._highest
        self._is_catching_up = value < self._highest or was_behind
        if token is not None and not self._is_catching_up:
            self._highest = value
            details = _present(total=progress.total, message=progress.message)
            params = {"progressToken": token, "progress": value, **details}
            await self._client.notify("notifications/progress", params)

    async def _log(self, message: Log) -> None:
        if self._log_level is None:
            self._log_level = (
                await self._sessions.log_level(self._client) or self._request.log_level
            )
        if is_wanted(message.level, self._log_level):
            params = {
                "level": message.level,
                "data": message.data,
                **_present(logger=message.logger),
            }
            await self._client.notify("notifications/message", params)

    async def _question(self, question: Question) -> bool:
        if reply := self._replies.get(question.id):
            await reply()  # It was lost, or has crossed with this notice.
            return False
        if self._client.is_modern:
            return True
        if question.id not in self._asked:
            for key, request in (await open_requests(self._bus, question)).items():
                self._asked.add(question.id)
                await self._ask_older_client(question, key, request)
        return False

    async def _ask_older_client(self, question: Question, key: str, request: Any) -> None:
        if not (self._client.send and isinstance(request, dict) and "method" in request):
            refusal = {"error": {"code": METHOD_NOT_FOUND, "message": "It takes no questions."}}
            caller = self._client.caller
            return await send_reply(self._bus, question.key, question.id, caller, {key: refusal})
        params = request.get("params") or {}
        if params.get("mode") == "url":
            params.setdefault("elicitationId", question.id)
        message = {"jsonrpc": "2.0", "id": request_id(question, key), "method": request["method"]}
        return await self._client.send(message | {"params": params})

    async def end_round(self, call: Call, question: Question) -> dict[str, Any] | None:
        """The result that asks a newer client, or None if the broker is away."""
        if not (requests := await open_requests(self._bus, question)):
            return None
        try:
            await self._bus.keys.keep_round(question.id, Keyed(call, self._fingerprint()))
        except BrokerError:
            return None
        # The last round must still say that it is a repeat. With a key, the caller knows.
        mark = _OF_A_REPEAT if self.is_repeat and self._request.key is None else ""
        return {
            "resultType": "input_required",
            "inputRequests": requests,
            "requestState": question.id + mark,
            "_meta": {results.CALL_META: results.identify(call), **results.SERVER_META},
        }

    async def next_round(self, state: str) -> Call:
        """Give the request's responses to the call that asked for them, and return that call."""
        bus, caller = self._bus, self._client.caller
        self.is_repeat, state = state.endswith(_OF_A_REPEAT), state.removesuffix(_OF_A_REPEAT)
        try:
            found = await persist(lambda: bus.keys.find_round(state), time.time() + 10)
        except BrokerError:
            raise MCPError(INTERNAL_ERROR, "The broker is away; ask again shortly.") from None
        is_ours = found and found.fingerprint == self._fingerprint()
        if not (found and is_ours and (found.call.generation or time.time() < found.call.deadline)):
            raise MCPError(
                INVALID_PARAMS, "The requestState is not this request's, or has expired."
            )
        given = self._request.given.get("inputResponses") or {}
        responses = {key: {"result": result} for key, result in given.items()}

        async def reply() -> None:
            for key in map(found.call.key_at, found.call.links[found.call.hop.link :]):
                await send_reply(bus, key, state, caller, responses, bus.process)

        self._replies[state] = reply
        return found.call

    async def send_replies(self) -> None:
        for reply in self._replies.values():
            await reply()

    def _fingerprint(self) -> str:
        request = self._request
        target = request.given.get("name") or request.given.get("uri")
        return fingerprint([self._client.caller, request.method, target, request.arguments])


def _present(**values: object) -> dict[str, object]:
    return {name: value for name, value in values.items() if value is not None}
