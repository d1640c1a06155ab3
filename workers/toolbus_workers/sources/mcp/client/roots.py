"""Keeps the roots that an older server remembers those of the client whose call it runs.

A client can be asked only during a call. So the server hears of a change just before that client's
next call, which waits until the server has the new roots. No call can overtake a change that way.
"""

import asyncio
import contextlib
from typing import Any

from toolbus.model.envelopes import READ_BY_CALLER, Call
from toolbus_workers.model.attempt import RunningAttempt
from toolbus_workers.model.library import METHOD_NOT_FOUND
from toolbus_workers.outbound.faults import UpstreamLostError
from toolbus_workers.sources.mcp.client.asking import LIST_ROOTS, ask_one
from toolbus_workers.sources.mcp.client.peer import Peer, RpcError

_MAX_WAITING = 10
_PING_PATIENCE = 2.0
_ASKS_WITHIN = 0.5
_TAKES_THEM_UP_WITHIN = 0.1
"""Nothing in the protocol says when a server has applied an answer."""


class Roots:
    def __init__(self, peer: Peer, keeps_requests: bool) -> None:
        """With `keeps_requests`, what the server asks as it starts waits for the first call."""
        self._peer = peer
        self._keeps_requests = keeps_requests
        self._waiting: list[int | str] = []
        self._has_asked = asyncio.Event()
        self._holder: tuple[str, str] | None = None
        """The caller and the session whose roots the server got last."""
        self._as_of = 0.0
        self._ignores_changes = False
        self._lock = asyncio.Lock()

    def keeps(self, request_id: int | str) -> bool:
        """Whether this request for roots will be answered here."""
        if will_answer := self._keeps_requests and len(self._waiting) < _MAX_WAITING:
            self._waiting.append(request_id)
            self._has_asked.set()
        return will_answer

    def note_given(self, call: Call) -> None:
        self._holder, self._as_of = (call.caller, call.session), call.roots_changed

    async def update(self, attempt: RunningAttempt, is_own: bool, is_busy: bool) -> None:
        """`is_own` if the instance is this caller's, and `is_busy` if it is running other calls."""
        if (call := attempt.call).method not in READ_BY_CALLER:
            return
        if self._holder:
            attempt.keep_from_cache("comes from a server that remembers a client's roots")
        if not self._is_due(call, is_own, is_busy):
            self._keeps_requests = self._lock.locked()
            return
        if self._ignores_changes:
            self.note_given(call)
            self._peer.send(method="notifications/roots/list_changed")
            return
        response = await self._response_of(attempt)
        with attempt.not_started():
            async with self._lock:
                if self._is_due(call, is_own, is_busy):
                    await self._hand_over(response)
                    if self._holder or "result" in response:
                        self.note_given(call)

    def _is_due(self, call: Call, is_own: bool, is_busy: bool) -> bool:
        if self._waiting or self._holder is None:
            # Roots may widen what a server allows, so one that callers share is never offered any.
            return bool(self._waiting) or (is_own and call.roots_changed > 0)
        caller, session = self._holder
        if caller != call.caller:
            return not is_busy
        if session != call.session:
            return "roots" in call.capabilities
        return call.roots_changed > self._as_of

    async def _response_of(self, attempt: RunningAttempt) -> dict[str, Any]:
        if "roots" in attempt.call.capabilities:
            return await ask_one(attempt, {"method": LIST_ROOTS, "params": {}}, self._peer.folders)
        if self._holder:
            return {"result": {"roots": []}}  # After an error it would keep another caller's.
        said = f"The client does not offer {LIST_ROOTS}"
        return {"error": {"code": METHOD_NOT_FOUND, "message": said}}

    async def _hand_over(self, response: dict[str, Any]) -> None:
        self._keeps_requests = True
        try:
            if not self._waiting:
                self._has_asked.clear()
                self._peer.send(method="notifications/roots/list_changed")
                await self._until_it_has_read()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._has_asked.wait(), _ASKS_WITHIN)
                self._ignores_changes = not self._waiting
        finally:
            waiting, self._waiting, self._keeps_requests = self._waiting, [], False
            for request_id in waiting:
                self._peer.send(id=request_id, **response)
        if waiting and "result" in response:
            await self._until_it_has_read()
            await asyncio.sleep(_TAKES_THEM_UP_WITHIN)

    async def _until_it_has_read(self) -> None:
        with contextlib.suppress(RpcError, UpstreamLostError, TimeoutError):
            await asyncio.wait_for(self._peer.request("ping", {}), _PING_PATIENCE)
