"""`/mcp`. A well-formed call takes a short way; the SDK answers all else, errors too.

The SDK's per-request machinery costs several times a call's whole trip through the bus.
"""

import asyncio
import functools
import logging
from codecs import BOM_UTF8
from collections.abc import Awaitable
from typing import Any

import msgspec
from mcp import MCPError
from mcp.server.streamable_http import check_accept_headers
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared import inbound
from mcp_types import (
    DEFAULT_NEGOTIATED_VERSION,
    INTERNAL_ERROR,
    INVALID_REQUEST,
    MISSING_REQUIRED_CLIENT_CAPABILITY,
)
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from msgspec.structs import replace
from starlette.requests import Request as HttpRequest
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from toolbus.model.bounds import MAX_MESSAGE
from toolbus.model.envelopes import READ_BY_CALLER
from toolbus_bridge.mcp.batches import BATCH_PROTOCOL, serve_batch
from toolbus_bridge.mcp.bodies import Body, read_body
from toolbus_bridge.mcp.exchange import IS_CLOSED, Exchange, in_parts, send_error
from toolbus_bridge.mcp.front import Front
from toolbus_bridge.mcp.revisions import is_modern
from toolbus_bridge.mcp.sdk_server import SdkServer, current_caller
from toolbus_bridge.mcp.sessions import MAX_SESSION_ID, new_session_id, read_session_id
from toolbus_bridge.mcp.well_formed import is_well_formed
from toolbus_bridge.model.caller import Caller
from toolbus_bridge.model.client import Client
from toolbus_bridge.model.request import Request

log = logging.getLogger(__name__)

SESSION_HEADER = "mcp-session-id"


@functools.lru_cache(maxsize=64)
def _accepts(accept: str) -> tuple[bool, bool]:
    """Whether a client takes JSON, and whether it takes an event stream."""
    headers = [(b"accept", accept.encode("latin-1"))]
    return check_accept_headers(HttpRequest({"type": "http", "headers": headers}))


def _decoded(body: Body) -> Any:
    try:
        return msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return None


def _replaying(body: Body, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": bytes(body)}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay


def _with_header(scope: Scope, headers: dict[str, str], name: str, value: str) -> Scope:
    """Set a header both in `headers` and for the SDK, which reads the first of its name."""
    headers[name] = value
    return {**scope, "headers": [(name.encode(), value.encode("latin-1")), *scope["headers"]]}


def _with_session(send: Send, session: str) -> Send:
    async def sending(message: Message) -> None:
        if message["type"] == "http.response.start" and message["status"] == 200:
            header = (SESSION_HEADER.encode(), session.encode())
            message = {**message, "headers": [*message["headers"], header]}
        await send(message)

    return sending


def _client_of(context: Any) -> Client:
    client: Client = context.request.scope["toolbus.client"]
    return client


class Endpoint:
    def __init__(self, front: Front) -> None:
        self._front = front
        self.sdk = StreamableHTTPSessionManager(
            SdkServer(front, _client_of),
            json_response=True,
            stateless=True,
            max_request_body_size=MAX_MESSAGE,
        )

    def end_streams(self) -> None:
        """End the responses that would otherwise stay open for ever."""
        self._front.end_streams()

    async def serve(
        self, scope: Scope, headers: dict[str, str], who: Caller, receive: Receive, send: Send
    ) -> None:
        # HTTP gives both a plain meaning, but the SDK would refuse them.
        if not headers.get("accept"):
            scope = _with_header(scope, headers, "accept", "*/*")
        if (kind := headers.get("content-type", "")) != kind.lower():
            scope = _with_header(scope, headers, "content-type", kind.lower())
        protocol = headers.get(inbound.MCP_PROTOCOL_VERSION_HEADER, DEFAULT_NEGOTIATED_VERSION)
        named = headers.get(SESSION_HEADER) or None
        session = named if protocol in HANDSHAKE_PROTOCOL_VERSIONS else None
        client = Client(who, protocol, session, headers, is_disconnected=scope["state"][IS_CLOSED])
        if session is not None and read_session_id(session[:MAX_SESSION_ID]) is None:
            return await send_error(send, 404, INVALID_REQUEST, "Session not found")
        if session and scope["method"] == "GET" and _accepts(headers["accept"])[1]:
            return await self._announce(client, Exchange(receive, send, can_stream=True))
        if scope["method"] != "POST":
            return await self._leave_to_sdk(scope, client, receive, send)
        if (body := await read_body(receive, send, client, self._front.rooms)) is None:
            return None
        body = body[len(BOM_UTF8) :] if body.startswith(BOM_UTF8) else body
        answering = self._post(scope, client, body, receive, send)
        del body  # It has been parsed, and the call may be long.
        return await answering

    def _post(
        self,
        scope: Scope,
        client: Client,
        body: Body,
        receive: Receive,
        send: Send,
        in_batch: bool = False,
    ) -> Awaitable[None]:
        headers = client.headers
        takes_json, takes_stream = _accepts(headers["accept"])
        is_json = headers.get("content-type", "").partition(";")[0] == "application/json"
        message: Any = _decoded(body) if is_json and takes_json else None
        method = message.get("method") if isinstance(message, dict) else None
        if method in READ_BY_CALLER and is_well_formed(message, scope, client, self._front):
            exchange = Exchange(receive, send, takes_stream and not in_batch)
            if in_batch:
                client = replace(client)
            else:
                client.when_sent = exchange.before_end.append
            return self._call(
                Request(message["id"], message["method"], message["params"], client), exchange
            )
        if (
            message
            and isinstance(message, list)
            and client.protocol == BATCH_PROTOCOL
            and not in_batch
        ):
            whole = Exchange(receive, send, can_stream=False)
            client.when_sent = whole.before_end.append
            serve_one = functools.partial(self._post, scope, client, in_batch=True)
            return serve_batch(message, serve_one, send, whole)
        return self._post_other(scope, client, message, _replaying(body, receive), send)

    async def _post_other(
        self, scope: Scope, client: Client, message: Any, receive: Receive, send: Send
    ) -> None:
        is_legacy = client.protocol in HANDSHAKE_PROTOCOL_VERSIONS
        match message:
            case {"method": "initialize", "params": dict(params)} if is_legacy:
                send = _with_session(send, new_session_id(params.get("capabilities")))
            case {"method": "notifications/cancelled", "params": {"requestId": cancelled}}:
                if isinstance(cancelled, str | int):
                    await self._front.cancellations.cancel(client, cancelled)
            case {"method": "notifications/roots/list_changed"} if is_legacy:
                await self._front.sessions.note_new_roots(client)
            case {"method": "tasks/get"}:
                self._front.rooms.results.enter()  # The SDK fetches it in a task of its own.
            case {"result": _} | {"error": _} if is_legacy:
                if await self._front.forwarder.take_response(client.who, message):
                    return await Response(status_code=202)(scope, receive, send)
        return await self._leave_to_sdk(scope, client, receive, send)

    async def _leave_to_sdk(
        self, scope: Scope, client: Client, receive: Receive, send: Send
    ) -> None:
        current_caller.set(client.who)
        await self.sdk.handle_request({**scope, "toolbus.client": client}, receive, in_parts(send))

    async def _call(self, request: Request, exchange: Exchange) -> None:
        task, client = asyncio.current_task(), request.client
        assert task is not None
        client.send = exchange.send if exchange.can_stream else None
        # Only in the newer protocol does a closed stream mean "cancel".
        exchange.watch(
            self._front.alarms, self._front.background, task.cancel if is_modern(client) else bool
        )
        answer: dict[str, Any]
        status = 200
        try:
            with self._front.cancellations.cancellable(client, request.id, task.cancel):
                answer = {"result": await self._front.serve(request)}
        except asyncio.CancelledError:
            task.uncancel()
            return await exchange.finish_unanswered()
        except MCPError as error:
            answer = {"error": error.error.model_dump(exclude_none=True)}
            if is_modern(client) and error.code == MISSING_REQUIRED_CLIENT_CAPABILITY:
                status = inbound.ERROR_CODE_HTTP_STATUS[error.code]
        except Exception:
            log.exception("A call broke in the bridge.")
            answer = {"error": {"code": INTERNAL_ERROR, "message": "Internal server error"}}
        finishing = exchange.finish({"jsonrpc": "2.0", "id": request.id, **answer}, status)
        del answer
        return await finishing

    async def _announce(self, client: Client, exchange: Exchange) -> None:
        """An older client's GET stream."""
        client.send = exchange.send
        with self._front.subscribers.listening(client) as listener:
            exchange.watch(self._front.alarms, self._front.background, listener.end)
            try:
                await exchange.ping()
                async for method, params in listener:
                    await client.notify(method, params)
                await exchange.finish_unanswered()
            finally:
                exchange.stop_watching()
