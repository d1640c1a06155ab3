"""One request to a method, from its span to its answer."""

import asyncio
from typing import Any

import grpc
import msgspec
from google.protobuf.descriptor import MethodDescriptor
from opentelemetry.trace import INVALID_SPAN, Span, SpanKind

from toolbus.model.errors import PermissionDeniedError, TransientError
from toolbus.model.evidence import Evidence
from toolbus.telemetry import tracing
from toolbus_workers.model.attempt import RunningAttempt
from toolbus_workers.model.evidence import explained
from toolbus_workers.model.tool import ToolAnswer, text_answer
from toolbus_workers.outbound.answers import json_answer
from toolbus_workers.outbound.faults import BusyError, UnreadableError, UpstreamLostError, lost
from toolbus_workers.sources.grpc.connection import Connection
from toolbus_workers.sources.grpc.metadata import Metadata
from toolbus_workers.sources.grpc.replies import Replies
from toolbus_workers.sources.grpc.statuses import Status, status_of
from toolbus_workers.sources.grpc.transcript import Transcript
from toolbus_workers.sources.grpc.well_known import needs_an_object

_MARGIN = 0.25
"""The worker's own timer must fire before gRPC's, since it knows which limit was reached."""
_OUTCOME_UNKNOWN = (
    "The outcome is unknown: the method may have done all, some or none of its work, "
    "so check before calling it again."
)


class UnauthenticatedError(Exception):
    """The server has not taken the caller's own credential."""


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
        self._must_finish = attempt.policy.finishes_on_cancel or not attempt.policy.idempotent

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
        tracing.note(self._span, {"rpc.status_code": "OK"})
        json = await self._json(data)
        is_bare = needs_an_object(self._method.output_type)
        return json_answer(b'{"value":%b}' % json if is_bare else json)

    async def _stream(self, call: Any, sent: Metadata, seconds: float) -> ToolAnswer:
        transcript = Transcript(self._json, self._connection.max_response)
        # It stops early enough for what has arrived to be the answer. Progress restarts the
        # worker's timer but not this one, so a stream that flows for ever ends too.
        seconds -= min(1.0, seconds / 5)
        try:
            async with asyncio.timeout(seconds):
                cut = await self._collect(call, transcript)
        except TimeoutError:
            if not (transcript.count or self._attempt.policy.idempotent):
                raise
            call.cancel()
            return await self._listed(transcript, f"it was still open after {seconds:.3g} s")
        except grpc.aio.AioRpcError as error:
            if not transcript.count:
                raise
            return await self._broken(transcript, await self._status(error, sent))
        return await self._listed(transcript, cut)

    async def _collect(self, call: Any, transcript: Transcript) -> str:
        """Gives the reason if it has stopped before the stream's end."""
        async for data in call:
            try:
                await transcript.add(data)
            except UnreadableError:
                if not (transcript.messages or self._must_finish):
                    raise
            if transcript.full_because and not self._must_finish:
                return transcript.full_because
            self._attempt.progress(transcript.count, None, f"Received message {transcript.count}.")
        tracing.note(self._span, {"rpc.status_code": "OK"})
        return ""

    async def _broken(self, transcript: Transcript, status: Status) -> ToolAnswer:
        how_far = await transcript.summary(self._attempt.policy.sensitive)
        fault = status.fault(self._connection, how_far)
        # A repeat would mend none of these, and the kind `permission` says that nothing ran.
        if fault is None or isinstance(fault, PermissionDeniedError | UnreadableError):
            return await self._listed(transcript, f"it failed with {status.code}", status)
        raise await self._explained(fault, status)

    async def _listed(
        self, transcript: Transcript, cut: str, status: Status | None = None
    ) -> ToolAnswer:
        result: dict[str, Any] = {"complete": not cut}
        if cut:
            count = transcript.count if self._must_finish else len(transcript.messages)
            result["cut"] = f"The stream was cut after {count} of its messages, because {cut}."
            if self._must_finish:
                result["cut"] += f" {_OUTCOME_UNKNOWN}"
        if status:
            result["error"] = status.shown()
        if self._must_finish:
            result |= await transcript.with_last()
        else:
            result["messages"] = transcript.messages
        is_error = bool(status or (cut and self._must_finish))
        return json_answer(msgspec.json.encode(result), is_error=is_error)

    async def _json(self, data: bytes | None) -> bytes:
        if data is None:
            raise UnreadableError("has no message")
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
        if status.code == "UNAUTHENTICATED" and sent.of_caller:
            raise UnauthenticatedError
        if not (fault := status.fault(self._connection)):
            # Only as text, since clients would hold `structuredContent` against the output schema.
            return text_answer(msgspec.json.encode(status.shown()).decode(), is_error=True)
        raise await self._explained(fault, status)

    async def _explained(self, fault: Exception, status: Status) -> Exception:
        """Operators get the whole status, with the details in which servers put their stacks."""
        if isinstance(fault, BusyError) and self._connection.credentials.callers:
            fault.only_this_call = status.code == "RESOURCE_EXHAUSTED"
        error = await lost(fault, self._attempt) if isinstance(fault, UpstreamLostError) else fault
        details = f"\n{msgspec.json.encode(status.details).decode()}" if status.details else ""
        return explained(error, Evidence(f"{status.code}: {status.message}{details}"))
