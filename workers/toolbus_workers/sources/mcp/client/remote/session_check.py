"""Tells a server that has forgotten our session from one that refuses a single request.

The specification's sign is HTTP 404. But servers also say it with 200, 400, 401, 500 or 503, some
answer 404 to a method that they lack, and a tool's own error may speak of a session too. So a reply
only raises the question, and a request that the server has answered before settles it.
"""

import asyncio
import contextlib
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

import httpx2

from toolbus_workers.outbound.faults import UpstreamLostError
from toolbus_workers.outbound.http import refusal
from toolbus_workers.sources.mcp.client.peer import Message, parse
from toolbus_workers.sources.mcp.client.remote.http import Outgoing

_PATIENCE = 5.0
_INVALID_REQUEST = -32600
_SHUT_OUT = (401, 404, 405, 410)
_OF_A_SESSION = re.compile(r"(?i)session|initiali[sz]")
_OF_ITS_LOSS = re.compile(
    r"(?i)\b(no|not|unknown|invalid|expired|missing|stale|terminated|closed|required|before)\b"
    r"|not_?found|_expired|invalid_|uninitiali"
)


@dataclass
class Reply:
    """What a request got over HTTP in place of a result."""

    response: httpx2.Response
    data: bytes = b""
    """The message or the body that came with it."""

    @property
    def status(self) -> int:
        return self.response.status_code

    @cached_property
    def message(self) -> Message:
        return parse(self.data)

    @cached_property
    def error(self) -> dict[str, Any]:
        error = self.message.error
        return error if isinstance(error, dict) else {"message": error} if error else {}

    @cached_property
    def words(self) -> str:
        said = self.error.get("message") or self.data[:1000].decode(errors="replace")
        return str(said)[:1000]

    @property
    def speaks_of_session(self) -> bool:
        is_named = bool(_OF_A_SESSION.search(self.words))
        return is_named and (self.status == 400 or bool(_OF_ITS_LOSS.search(self.words)))

    @property
    def may_be_for_any_request(self) -> bool:
        is_invalid = self.status < 500 and self.error.get("code") == _INVALID_REQUEST
        return self.status in _SHUT_OUT or is_invalid or self.speaks_of_session

    @property
    def has_ended_session(self) -> bool:
        """This and `reason` hold once it is clear that the server takes no request."""
        had_session = "mcp-session-id" in self.response.request.headers
        is_gone = had_session and self.status in (400, 404, 410)
        return is_gone or self.speaks_of_session or self.response.is_success

    @property
    def reason(self) -> str:
        if self.has_ended_session:
            return "it no longer knows the session"
        return str(refusal(self.response))

    def signature(self, method: str) -> object:
        """What stays the same when a server turns different requests away for one reason."""
        words = re.sub(r"\d+", "", self.words.replace(method, "")) if self.error else None
        return self.status, self.error.get("code"), words


class Finding(Enum):
    OWN_FAULT = "the reply concerns only its own request"
    TURNED_AWAY = "the server turns every request away like this, so this one did not run"
    IN_DOUBT = "the session is gone, but this request may have run before that"
    OWN_ERROR = "the session is gone, and the reply is this request's own error"


class SessionCheck:
    def __init__(
        self, new_id: Callable[[], int], exchange: Callable[[Outgoing], Awaitable[Reply | None]]
    ) -> None:
        """`exchange` sends a request, and gives None if the server took it."""
        self._new_id, self._exchange = new_id, exchange
        self._answered: Outgoing | None = None

    def note_success(self, request: Outgoing) -> None:
        # A ping would prove nothing: some servers lack it, and others answer it without a session.
        if not self._answered and request.get("method", "").endswith("/list"):
            self._answered = request

    async def explain(self, method: str, reply: Reply) -> Finding:
        if method in ("initialize", "server/discover") or not reply.may_be_for_any_request:
            return Finding.OWN_FAULT
        if not (self._answered or reply.speaks_of_session or method == "tools/call"):
            return Finding.OWN_FAULT  # The session is new, and tools/list may be what it lacks.
        probe = self._answered or {"jsonrpc": "2.0", "method": "tools/list", "params": {}}
        second = None
        with contextlib.suppress(UpstreamLostError, TimeoutError):
            async with asyncio.timeout(_PATIENCE):
                second = await self._exchange(probe | {"id": self._new_id()})
        if not (second and second.may_be_for_any_request):
            return Finding.OWN_FAULT
        is_alike = reply.signature(method) == second.signature(probe["method"])
        if not is_alike and reply.status < 500:
            return Finding.OWN_ERROR
        # Only a 4xx says that a request was not taken. With any other status, a server that loses
        # the session in mid-call answers that call just as it does all that follow.
        return Finding.TURNED_AWAY if reply.response.is_client_error else Finding.IN_DOUBT
