"""A tool's questions, and the way back for their answers. Any bridge can carry an answer.

Where a client cannot be asked while its request is open, the question ends that request. The
client's next request brings the answer, and begins another round of the same call.
"""

import contextlib
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
from mcp import MCPError
from mcp_types import INVALID_PARAMS

from toolbus.broker.connection import persist
from toolbus.broker.notices import Question
from toolbus.broker.signals import CallerAnswered, Signals
from toolbus.model.envelopes import Call
from toolbus.model.errors import BrokerError
from toolbus.model.fingerprints import fingerprint
from toolbus.model.names import tool_scope
from toolbus.stores.keys import Keyed, Keys
from toolbus.stores.payloads import PayloadGoneError, Payloads
from toolbus_bridge.model.refusal import broker_away
from toolbus_bridge.model.replies import InputNeeded
from toolbus_bridge.model.request import Request

_PATIENCE = 10.0
_OF_A_REPEAT = "/repeat"


class Round(NamedTuple):
    """What a request that answers a question brings, and the call that it is for."""

    call: Call
    question: str
    responses: dict[str, Any]
    is_repeat: bool
    """The request of a former round joined an earlier one's call."""


@dataclass
class Questions:
    process: str
    keys: Keys
    payloads: Payloads
    signals: Signals

    async def open_requests(self, question: Question) -> dict[str, Any]:
        """The requests that still need an answer. Empty for now if the broker is away."""
        try:
            requests = msgspec.json.decode(await self.payloads.unpack(question.requests, by=0))
        except (BrokerError, PayloadGoneError):
            return {}
        return {key: request for key, request in requests.items() if key not in question.answered}

    async def reply(
        self, key: str, question: str, caller: str, responses: dict[str, Any], bridge: str = ""
    ) -> None:
        tool, now = key.partition(".")[0], time.time()
        with contextlib.suppress(BrokerError):
            json = msgspec.json.encode(responses)
            packed = await self.payloads.pack(json, tool, now + 60, by=now + _PATIENCE)
            await self.signals.send(
                tool_scope(tool), CallerAnswered(key, question, caller, packed, bridge)
            )

    async def end_round(
        self, request: Request, call: Call, question: Question, is_repeat: bool
    ) -> InputNeeded | None:
        """The reply that asks the client, or None if the broker is away."""
        if not (requests := await self.open_requests(question)):
            return None
        try:
            await self.keys.keep_round(question.id, Keyed(call, _fingerprint(request)))
        except BrokerError:
            return None
        # The last round must still say that it is a repeat. With a key, the caller knows.
        mark = _OF_A_REPEAT if is_repeat and request.key is None else ""
        return InputNeeded(call, requests, question.id + mark)

    async def next_round(self, request: Request, state: str) -> Round:
        question = state.removesuffix(_OF_A_REPEAT)
        try:
            found = await persist(lambda: self.keys.find_round(question), time.time() + _PATIENCE)
        except BrokerError:
            raise broker_away() from None
        is_ours = found and found.fingerprint == _fingerprint(request)
        if not (found and is_ours and (found.call.generation or time.time() < found.call.deadline)):
            raise MCPError(
                INVALID_PARAMS, "The requestState is not this request's, or has expired."
            )
        given = request.given.get("inputResponses") or {}
        responses = {key: {"result": result} for key, result in given.items()}
        return Round(found.call, question, responses, is_repeat=question != state)

    async def reply_to(self, round_: Round) -> None:
        call = round_.call
        for key in map(call.key_at, call.links[call.hop.link :]):
            await self.reply(key, round_.question, call.caller, round_.responses, self.process)


def _fingerprint(request: Request) -> str:
    target = request.given.get("name") or request.given.get("uri")
    return fingerprint([request.client.caller, request.method, target, request.sent_arguments])
