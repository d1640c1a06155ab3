"""A tool's questions, and the way back for their answers. Any bridge can carry an answer."""

import contextlib
import re
import time
from typing import Any

import msgspec

from toolbus.broker.notices import Question
from toolbus.broker.signals import Reply
from toolbus.bus import Bus
from toolbus.model.errors import BrokerError
from toolbus.model.subjects import tool_scope
from toolbus.stores.payloads import PayloadGoneError

_REQUEST_ID = re.compile(r"toolbus/([\w=-]{1,128}\.[0-9a-f]{44})/([0-9a-f]{32})/(.*)", re.A | re.S)
_PATIENCE = 10.0


async def open_requests(bus: Bus, question: Question) -> dict[str, Any]:
    """The requests that still need an answer. Empty for now if the broker is away."""
    try:
        requests = msgspec.json.decode(await bus.payloads.unpack(question.requests, by=0))
    except (BrokerError, PayloadGoneError):
        return {}
    return {key: request for key, request in requests.items() if key not in question.answered}


async def send_reply(
    bus: Bus, key: str, question: str, caller: str, responses: dict[str, Any], bridge: str = ""
) -> None:
    tool, now = key.partition(".")[0], time.time()
    with contextlib.suppress(BrokerError):
        json = msgspec.json.encode(responses)
        packed = await bus.payloads.pack(json, tool, now + 60, by=now + _PATIENCE)
        await bus.signals.send(tool_scope(tool), Reply(key, question, caller, packed, bridge))


def request_id(question: Question, key: str) -> str:
    """The JSON-RPC id under which an older client is asked. It says where the answer must go."""
    return f"toolbus/{question.key}/{question.id}/{key}"


async def take_response(bus: Bus, caller: str, message: dict[str, Any]) -> bool:
    """Pass on an older client's response, if it is to one of our requests."""
    if not (match := _REQUEST_ID.fullmatch(str(message.get("id")))):
        return False
    key, question, name = match.groups()
    response = {part: message[part] for part in ("result", "error") if part in message}
    await send_reply(bus, key, question, caller, {name: response})
    return True
