"""One request to a method, from its span to its answer."""

import asyncio
from typing import Any

import grpc
import msgspec
from google.protobuf.descriptor import MethodDescriptor
from opentelemetry.trace import INVALID_SPAN, Span, SpanKind

from toolbus.model.errors import TransientError
from toolbus.telemetry import tracing
from toolbus_workers.model.attempt import RunningAttempt
from toolbus_workers.model.tool import ToolAnswer, text_answer
from toolbus_workers.outbound.answers import json_answer
from toolbus_workers.outbound.faults import (
    BusyError,
    TooLargeError,
    UnreadableError,
    UpstreamLostError,
    lost,
)
from toolbus_workers.sources.grpc.connection import Connection
from toolbus_workers.sources.grpc.metadata import Metadata
from toolbus_workers.sources.grpc.replies import Replies
from toolbus_workers.sources.grpc.statuses import Status, status_of
from toolbus_workers.sources.grpc.well_known import needs_an_object

MAX_MESSAGES = 1000
_MARGIN = 0.25
"""The worker's own timer must fire before gRPC's, since it knows which limit was reached."""


class Exchange:
    def __init__(
        self,
        connection: Connection,
        replies: Replies,
        method: MethodDescriptor,
        attempt: RunningAttempt,
    ) -> None:
        self._connection, self._replies = connection, replies
        self._method, self._attempt = method, attempt
        self._name = f"{method.containing_service.full_name}/{method.name}"
        self._span: Span = INVALID_SPAN

    async def run(self, request: bytes, sent: Metadata, seconds: float) -> ToolAnswer:
        attributes = {
            "rpc.system.name": "grpc",
            "rpc.method": self._name,
            "server.address": self._connection.host,
            "server.port": self._connection.port,
        }
        with tracing.span(self._name, attributes, SpanKind.CLIENT) as self._span:
            channel, is_stream = self._connection.channel, self._method.server_streaming
            start = channel.unary_stream if is_stream else channel.unary_unary
            pairs = sent.pairs(tracing.without_baggage(self._attempt.call.trace))
            call = start(f"/{self._name}")(request, metadata=pairs, timeout=seconds + _MARGIN)
            try:
                return await (self._stream(call, sent, seconds) if is_stream else self._one(call))
            except grpc.aio.AioRpcError as error:
                status = await self._status(error, sent)
            except UnreadableError as error:
                raise await lost(error, self._attempt) from None
            finally:
                call.cancel()
        return await self._refused(status, sent)

    async def _one(self, call: Any) -> ToolAnswer:
        data = await call
        self._span.set_attribute("rpc.status_code", "OK")
        json = await self._json(data)
        is_bare = needs_an_object(self._method.output_type)
        return json_answer(b'{"value":%b}' % json if is_bare else json)

    async def _stream(self, call: Any, sent: Metadata, seconds: float) -> ToolAnswer:
        messages: list[msgspec.Raw] = []
        status = None
        # It stops early enough for what has arrived to be the answer.
        seconds -= min(1.0, seconds / 5)
        try:
            async with asyncio.timeout(seconds):
                cut = await self._collect(call, messages)
        except TimeoutError:
            if not messages and self._attempt.definitions.is_write:
                raise
            cut = f"it was still open after {seconds:.3g} s"
        except UnreadableError as error:
            if not messages:
                raise
            cut = f"the next message could not be taken: {error}"
        except grpc.aio.AioRpcError as error:
            if not messages:
                raise
            status = await self._status(error, sent)
            cut = f"it failed with {status.code}"
            if isinstance(fault := status.fault(self._connection), BusyError):
                await self._attempt.slow_down(fault.retry_after)
        if not cut:
            return json_answer(msgspec.json.encode({"messages": messages, "complete": True}))
        said = f"The stream was cut after {len(messages)} of its messages, because {cut}."
        if not self._attempt.policy.idempotent:
            said += " The method has run, at least in part, so check before calling it again."
        result = {"complete": False, "cut": said} | ({"error": status.shown()} if status else {})
        json = msgspec.json.encode(result | {"messages": messages})
        return json_answer(json, is_error=status is not None)

    async def _collect(self, call: Any, messages: list[msgspec.Raw]) -> str:
        """Add the stream's messages to the list. Gives the reason if that was not all of them."""
        room = limit = self._connection.max_response
        async for data in call:
            if len(messages) == MAX_MESSAGES:
                return f"a result has at most {MAX_MESSAGES}"
            json = await self._json(data)
            if (room := room - len(json) - 1) < 0:
                return f"more would be over the limit of {limit / 2**20:.3g} MiB"
            messages.append(msgspec.Raw(json))
            self._attempt.progress(len(messages), None, f"Received message {len(messages)}.")
        self._span.set_attribute("rpc.status_code", "OK")
        return ""

    async def _json(self, data: bytes | None) -> bytes:
        if data is None:
            raise UnreadableError("has no message")
        if len(data) > self._connection.max_response:
            raise TooLargeError(self._connection.max_response)
        return await self._replies.json(data, self._method.output_type, self._attempt.seconds_left)

    async def _status(self, error: grpc.aio.AioRpcError, sent: Metadata) -> Status:
        self._span.set_attribute("rpc.status_code", error.code().name)
        tracing.mark_failed(self._span, error.code().name)
        if error.code() is grpc.StatusCode.UNAUTHENTICATED:
            self._connection.credentials.refused(sent)
        return await status_of(error, sent, self._replies, self._attempt.seconds_left)

    async def _refused(self, status: Status, sent: Metadata) -> ToolAnswer:
        policy, is_first = self._attempt.policy, self._attempt.number == 1
        has_stale_token = status.code == "UNAUTHENTICATED" and sent.token and is_first
        if has_stale_token and policy.idempotent and policy.retries:
            raise TransientError("its server refused the OAuth token, so a new one is fetched")
        if not (fault := status.fault(self._connection)):
            # Only as text, since clients would hold `structuredContent` against the output schema.
            return text_answer(msgspec.json.encode(status.shown()).decode(), is_error=True)
        raise await lost(fault, self._attempt) if isinstance(fault, UpstreamLostError) else fault
