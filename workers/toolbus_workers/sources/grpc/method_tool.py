"""One method of a gRPC service, as a tool."""

import asyncio
import contextlib
import time
from functools import partial
from typing import Any, NoReturn

import msgspec
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.descriptor_pb2 import MethodOptions

from toolbus.model.catalog import DEFAULT_VERSION
from toolbus.model.errors import PermissionDeniedError, RateLimitError, ToolError, TransientError
from toolbus.model.policy import FINISH
from toolbus_workers.model.attempt import RunningAttempt
from toolbus_workers.model.keyring import LackError
from toolbus_workers.model.no_token import RefusedWriteError
from toolbus_workers.model.source import MAX_DEFINITION
from toolbus_workers.model.tool import InvalidArgumentsError, Run, ToolAnswer, UnavailableError
from toolbus_workers.outbound.callers import Caller
from toolbus_workers.outbound.faults import UnreachableError
from toolbus_workers.outbound.remote_tool import RemoteTool
from toolbus_workers.outbound.service import UnservableError
from toolbus_workers.outbound.users.token_source import Refusal
from toolbus_workers.sources.grpc import requests
from toolbus_workers.sources.grpc.connection import Connection
from toolbus_workers.sources.grpc.descriptors import Descriptors
from toolbus_workers.sources.grpc.exchange import Exchange, UnauthenticatedError
from toolbus_workers.sources.grpc.metadata import Metadata
from toolbus_workers.sources.grpc.replies import SMALL, Replies
from toolbus_workers.sources.grpc.schemas import Schemas
from toolbus_workers.sources.grpc.transcript import MAX_MESSAGES

_MAX_DESCRIPTION = 2000
_HINTS_AND_POLICY: dict[int, tuple[dict[str, bool], dict[str, Any]]] = {
    MethodOptions.NO_SIDE_EFFECTS: ({"readOnlyHint": True}, {"idempotent": True}),
    MethodOptions.IDEMPOTENT: (
        {"readOnlyHint": False, "idempotentHint": True},
        {"idempotent": True, "on_cancel": FINISH},
    ),
    MethodOptions.IDEMPOTENCY_UNKNOWN: ({"readOnlyHint": False}, {}),
}


class MethodTool(RemoteTool):
    sees_client = False

    def __init__(
        self,
        connection: Connection,
        replies: Replies,
        method: MethodDescriptor,
        origin: str,
        name: str,
    ) -> None:
        """Raises UnservableError."""
        if method.client_streaming:
            raise UnservableError("it takes a stream of requests, and a call has only one")
        self._connection, self._replies, self._method = connection, replies, method
        hints, declared = _HINTS_AND_POLICY[method.GetOptions().idempotency_level]
        if redacted := replies.descriptors.redacted(method.input_type, method.output_type):
            declared = declared | {"sensitive": redacted}
        listing = {"name": name, **_listing(method, replies.descriptors), "annotations": hints}
        super().__init__(DEFAULT_VERSION, listing, declared, origin)

    def bind(self, params: dict[str, Any]) -> Run:
        arguments = params.get("arguments") or {}
        if len(msgspec.json.encode(arguments)) <= SMALL:
            with contextlib.suppress(requests.UnknownTypeError):
                return partial(self._send, self._encode(arguments))
        return partial(self._encode_and_send, arguments)

    def _encode(self, arguments: dict[str, Any]) -> bytes:
        return requests.encode(arguments, self._method.input_type, self._replies.descriptors)

    async def _encode_and_send(
        self, arguments: dict[str, Any], attempt: RunningAttempt
    ) -> ToolAnswer:
        """For arguments that would hold up the loop, or whose types must be looked up."""
        request = None
        with attempt.not_started():
            while request is None:
                try:
                    request = await asyncio.to_thread(self._encode, arguments)
                except InvalidArgumentsError as error:
                    names = {error.name} if isinstance(error, requests.UnknownTypeError) else set()
                    if not await self._replies.look_up(names):
                        raise ToolError(f"The arguments are not valid: {error}.") from None
        return await self._send(request, attempt)

    async def _send(self, request: bytes, attempt: RunningAttempt) -> ToolAnswer:
        callers = self._connection.credentials.callers
        caller = await callers.of(attempt) if callers else None
        while True:
            try:
                return await self._send_once(request, attempt, caller)
            except UnauthenticatedError:
                assert caller
                if not attempt.policy.idempotent:
                    await _end_write(caller)
                await caller.renew(Refusal(), attempt)

    async def _send_once(
        self, request: bytes, attempt: RunningAttempt, caller: Caller | None
    ) -> ToolAnswer:
        sent = await self._ready(attempt, caller)
        exchange = Exchange(self._connection, self._replies, self._method, attempt)
        # An unmarked method that is only said to be idempotent is most often a read.
        is_marked = self._method.GetOptions().idempotency_level == MethodOptions.IDEMPOTENT
        is_write = attempt.definitions.is_write and (is_marked or attempt.policy.finishes_on_cancel)
        is_repeatable_write = attempt.policy.idempotent and is_write
        if self._method.server_streaming or not is_repeatable_write:
            return await exchange.run(request, sent, attempt.seconds_left)
        # It stays open after its timeout, so that it cannot land after its own retry.
        seconds = attempt.call.deadline - time.time()
        return await self.answer_to(exchange.run(request, sent, seconds), attempt)

    async def _ready(self, attempt: RunningAttempt, caller: Caller | None) -> Metadata:
        with attempt.not_started():
            try:
                return await self._connection.ready(caller)
            except UnreachableError as error:
                said = f"its server could not be reached: {error}"
                raise TransientError(said, changed_nothing=True) from None


async def _end_write(caller: Caller) -> NoReturn:
    """No status proves that a method has not run, so a new token is only for the next call."""
    said = "had your token refused by its server"
    try:
        await caller.renew(Refusal())  # Not as a wait of the attempt, which has started.
    except LackError as error:
        error.changed_nothing = False
        raise
    except (PermissionDeniedError, RateLimitError, TransientError, UnavailableError):
        raise RefusedWriteError(f"{said}, and got no new one") from None
    raise RefusedWriteError(f"{said}, and has a new one for the next call")


def _listing(method: MethodDescriptor, descriptors: Descriptors) -> dict[str, Any]:
    comment = descriptors.comment
    notes = [comment(method.full_name)[:_MAX_DESCRIPTION] or f"Calls {method.full_name}."]
    if method.GetOptions().deprecated:
        notes.append("Deprecated.")
    if method.server_streaming:
        notes.append(f"Gives the messages of a stream, at most {MAX_MESSAGES}.")
    listing = {
        "description": " ".join(notes),
        "inputSchema": Schemas(comment, is_reply=False).of_one(method.input_type),
    }
    schemas = Schemas(comment, is_reply=True)
    of_reply = schemas.of_stream if method.server_streaming else schemas.of_one
    whole = listing | {"outputSchema": of_reply(method.output_type)}
    return whole if len(msgspec.json.encode(whole)) < MAX_DEFINITION // 2 else listing
