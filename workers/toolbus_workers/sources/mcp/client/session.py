"""MCP with a mounted server, in whichever protocol era it speaks."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import msgspec

from toolbus import __version__
from toolbus.concurrency.background import Background
from toolbus.model.tools import apps
from toolbus.telemetry import tracing
from toolbus_workers.model.attempt import RunningAttempt
from toolbus_workers.model.library import METHOD_NOT_FOUND
from toolbus_workers.model.questions import results_of
from toolbus_workers.model.tool import UnavailableError, UnusableResultError
from toolbus_workers.outbound.faults import UpstreamLostError
from toolbus_workers.sources.mcp.client import call_marks
from toolbus_workers.sources.mcp.client.asking import ask
from toolbus_workers.sources.mcp.client.message_router import MessageRouter
from toolbus_workers.sources.mcp.client.peer import Peer, RpcError
from toolbus_workers.sources.mcp.client.server_task import EXTENSION, ServerTask

log = logging.getLogger(__name__)

MODERN = "2026-07-28"
_LEGACY = "2025-11-25"
_CLIENT = {"name": "toolbus", "version": __version__}
_RESERVED = "io.modelcontextprotocol/"
_ENVELOPE = {
    f"{_RESERVED}protocolVersion": MODERN,
    f"{_RESERVED}clientInfo": _CLIENT,
    f"{_RESERVED}clientCapabilities": apps.CAPABILITY,
}
# An older server hears these once, for all callers. Each question is checked against its own.
_EVERY_QUESTION: dict[str, Any] = {
    "elicitation": {"form": {}, "url": {}},
    "sampling": {"tools": {}},
    "roots": {"listChanged": True},
    **apps.CAPABILITY,
}
_FIRST_QUESTIONS: dict[str, Any] = {"sampling": {}, "roots": {"listChanged": True}}
# Some servers refuse a revision or a capability that they do not know, where they should go on.
_EARLIER = {
    "2025-06-18": _FIRST_QUESTIONS | {"elicitation": {}},
    "2025-03-26": _FIRST_QUESTIONS,
    "2024-11-05": _FIRST_QUESTIONS,
}
_ROUND_KEYS = ("inputResponses", "requestState")
_PROBE_PATIENCE = 3.0
_MAX_ROUNDS = 100
_HEADER_MISMATCH = -32020

Relist = Callable[[], Awaitable[bool]]
"""Has the server's tools listed and offered anew, and says whether that worked."""


def as_object(value: object) -> dict[str, Any]:
    value = msgspec.json.decode(value) if isinstance(value, bytes) else value
    return value if isinstance(value, dict) else {}


def _as_older(answer: bytes) -> dict[str, Any]:
    """Some servers answer the handshake with their newest revision, though that one has none."""
    hello = as_object(answer)
    return hello | {"protocolVersion": _LEGACY} if hello.get("protocolVersion") == MODERN else hello


class UpstreamSession:
    def __init__(
        self,
        peer: Peer,
        router: MessageRouter,
        background: Background,
        isolate: bool,
        relist: Relist,
    ) -> None:
        self.peer = peer
        self.router = router
        self._background = background
        self._one_at_a_time = asyncio.Lock() if isolate else None
        self._relist = relist
        self._declared = _EVERY_QUESTION
        self.capabilities: dict[str, Any] = {}
        self.server_info: dict[str, Any] = {}
        self.instructions = ""

    @property
    def is_modern(self) -> bool:
        return self.peer.protocol == MODERN

    def offers(self, capability: str, feature: str | None = None) -> bool:
        declared = self.capabilities.get(capability)
        return declared is not None and (not feature or bool(as_object(declared).get(feature)))

    async def open(self, probe: bool) -> None:
        """Agree on a protocol. Without `probe`, assume the older era."""
        hello = await (self._either_era() if probe else self._initialize())
        self.peer.protocol = str(hello.get("protocolVersion", _LEGACY))
        self.capabilities = as_object(hello.get("capabilities"))
        self.server_info = as_object(hello.get("serverInfo"))
        self.instructions = str(hello.get("instructions") or "")
        if not self.is_modern:
            self.peer.send(method="notifications/initialized")
            if self.offers("logging"):
                # Each caller's own level is applied later.
                try:
                    await asyncio.wait_for(self.request("logging/setLevel", {"level": "debug"}), 3)
                except (RpcError, UpstreamLostError, TimeoutError):
                    log.info("%s failed logging/setLevel, and may log less.", self.peer.name)

    async def _either_era(self) -> dict[str, Any]:
        # Some older servers never answer a method that they do not know, and a newer one may just
        # be slow to start. So after a while both questions are open, and the first yes wins.
        tries = [asyncio.create_task(self._discover())]
        try:
            await asyncio.wait(tries, timeout=_PROBE_PATIENCE)
            if not tries[0].done() or isinstance(tries[0].exception(), RpcError):
                tries.append(asyncio.create_task(self._initialize()))
            for answer in asyncio.as_completed(tries):
                with contextlib.suppress(RpcError, UpstreamLostError):
                    return await answer
            return tries[-1].result()
        finally:
            for each in tries:
                each.cancel()

    async def _discover(self) -> dict[str, Any]:
        found = as_object(await self.peer.request("server/discover", {"_meta": _ENVELOPE}))
        if MODERN not in (found.get("supportedVersions") or ()):
            raise RpcError({"message": f"it does not speak {MODERN}"})
        info = as_object(found.get("_meta")).get(f"{_RESERVED}serverInfo")
        return found | {"protocolVersion": MODERN, "serverInfo": info}

    async def _initialize(self) -> dict[str, Any]:
        hello = {"protocolVersion": _LEGACY, "capabilities": self._declared, "clientInfo": _CLIENT}
        try:
            return _as_older(await self.peer.request("initialize", hello))
        except RpcError:
            for revision, capabilities in _EARLIER.items():
                hello = hello | {"protocolVersion": revision, "capabilities": capabilities}
                with contextlib.suppress(RpcError):
                    return _as_older(await self.peer.request("initialize", hello))
            raise

    async def request(self, method: str, params: dict[str, Any], number: int = 0) -> bytes:
        if self.is_modern:
            params = params | {"_meta": _ENVELOPE | params.get("_meta", {})}
        return await self.peer.request(method, params, number)

    def next_cursor(self, page: dict[str, Any]) -> object:
        """None on the last page. Older servers also end with "", which is now a cursor like any."""
        cursor = page.get("nextCursor")
        return cursor if cursor or (cursor == "" and self.is_modern) else None

    async def list_all(self, method: str, key: str, max_pages: int, items: list[Any]) -> None:
        """Add each page to `items`, so that a page that fails does not cost those before it."""
        cursors: list[object] = []
        while len(cursors) < max_pages:
            try:
                json = await self.request(method, {"cursor": cursors[-1]} if cursors else {})
            except RpcError as error:
                if error.error.get("code") != METHOD_NOT_FOUND:
                    raise
                break
            page = as_object(json)
            items += page[key] if isinstance(page.get(key), list) else []
            if (cursor := self.next_cursor(page)) is None or cursor in cursors:
                break
            cursors.append(cursor)

    async def call(self, method: str, params: dict[str, Any], attempt: RunningAttempt) -> bytes:
        """Make a request for a caller, through all its rounds of questions."""
        lock = self._one_at_a_time
        async with self._turn(lock, attempt) if lock else contextlib.nullcontext():
            json, rounds = await self._round(method, params, attempt), 0
            while b'"input_required"' in json:
                if (result := as_object(json)).get("resultType") != "input_required":
                    break
                params = {key: value for key, value in params.items() if key not in _ROUND_KEYS}
                if "requestState" in result:
                    params["requestState"] = result["requestState"]
                if requests := as_object(result.get("inputRequests")):
                    if (rounds := rounds + 1) > _MAX_ROUNDS:
                        raise UnusableResultError(f"it asked over {_MAX_ROUNDS} times in one call")
                    responses = await ask(attempt, requests, self.peer.folders)
                    params["inputResponses"] = results_of(responses)
                else:
                    await asyncio.sleep(0.1)
                try:
                    json = await self._round(method, params, attempt)
                except UpstreamLostError as error:
                    error.was_sent = True  # An earlier round did run.
                    raise
            return json

    async def _round(self, method: str, params: dict[str, Any], attempt: RunningAttempt) -> bytes:
        if not (self.is_modern and method == "tools/call"):
            return await self._send(method, params, attempt)
        schemas, tool = self.peer.input_schemas, attempt.definitions
        schema = schemas.get(params["name"])
        try:
            return await self._send(method, params, attempt)
        except RpcError as error:
            if error.error.get("code") != _HEADER_MISMATCH or not await self._relist():
                raise
            # Only a new schema gives other headers. But the worker's steps checked the old one.
            if schemas.get(params["name"]) == schema or tool.breaks_pin or not tool.now():
                raise
        return await self._send(method, params, attempt)

    async def _send(self, method: str, params: dict[str, Any], attempt: RunningAttempt) -> bytes:
        call, number = attempt.call, self.peer.new_id()
        meta = {k: v for k, v in params.get("_meta", {}).items() if not k.startswith("toolbus/")}
        # The server may be somebody else's.
        meta |= tracing.without_baggage(call.trace) | {"progressToken": number}
        if self.is_modern:
            meta[f"{_RESERVED}clientCapabilities"] = apps.in_full(call.capabilities)
            if call.log_level:
                meta[f"{_RESERVED}logLevel"] = call.log_level
        elif self.router.marks_calls:
            meta = call_marks.marked(meta, number)
        params, task = params | {"_meta": meta}, None
        if method == "tools/call" and self._may_start_task(attempt):
            task = ServerTask(self.peer, self.request, self._background, attempt, self.is_modern)
            params = task.invited(params, f"{_RESERVED}clientCapabilities")
        attempt.leaves_our_hands()
        with self.router.carrying(number, attempt, task), self.peer.secrets.during_call():
            answer = await self.request(method, params, number)
            return await task.result(answer) if task else answer

    def _may_start_task(self, attempt: RunningAttempt) -> bool:
        if self.is_modern:
            return EXTENSION in as_object(self.capabilities.get("extensions"))
        execution = as_object(attempt.definitions.own.listing.get("execution"))
        return execution.get("taskSupport") == "required"

    @contextlib.asynccontextmanager
    async def _turn(self, lock: asyncio.Lock, attempt: RunningAttempt) -> AsyncIterator[None]:
        with attempt.not_started():
            try:
                await asyncio.wait_for(lock.acquire(), attempt.policy.max_wait)
            except TimeoutError:
                raise UnavailableError("takes one call at a time, and had no turn free") from None
        try:
            yield
        finally:
            if self.router.has_abandoned_calls and self.router.owner is None:
                # Only a new process is sure to have finished with an abandoned call.
                self.peer.close("it was restarted after an abandoned call")
            lock.release()
