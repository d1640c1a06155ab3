"""Questions from a running tool to its caller.

The call stays with its worker until the answer comes, in both protocol eras. So a follow-up never
has to find that worker again, and a question is never mistaken for an outcome.
"""

from __future__ import annotations

import asyncio
import secrets
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import msgspec

from toolbus.broker.notices import Question
from toolbus.broker.signals import Reply
from toolbus.model.errors import BrokerError, ToolError
from toolbus.stores.payloads import PayloadGoneError

if TYPE_CHECKING:
    from toolbus_workers.runtime.job import Job

Requests = dict[str, dict[str, Any]]
"""Each has a `method` and `params`."""
Responses = dict[str, dict[str, Any]]
"""Each has a `result` or an `error`."""
_CONNECTION_CLOSED = -32000
_CANCEL_LAG = 2.0


class UnansweredError(ToolError):
    """The caller could not be asked, or did not answer."""


@dataclass
class OpenQuestion:
    notice: Question
    replies: asyncio.Queue[Reply | None] = field(default_factory=asyncio.Queue)
    """None means that nobody is left to reply."""


def can_ask(capabilities: dict[str, Any], request: dict[str, Any]) -> bool:
    """Whether a client has declared that it takes this kind of request."""
    params = request.get("params") or {}
    match request["method"], capabilities:
        case "elicitation/create", {"elicitation": modes}:
            return params.get("mode", "form") in (modes or ["form"])
        case "sampling/createMessage", {"sampling": features}:
            return "tools" not in params or "tools" in features
        case "roots/list", {"roots": _}:
            return True
    return False


async def ask(job: Job, requests: Requests) -> Responses:
    payloads, call = job.bus.payloads, job.call
    # Giving up just before the deadline lets the tool end by itself, with a known outcome.
    by = job.stop_at - min(1.0, (job.stop_at - time.time()) / 10)
    notice_id = secrets.token_hex(16)
    try:
        async with asyncio.timeout(by - time.time()):
            json = msgspec.json.encode(requests)
            packed = await payloads.pack(json, job.link.tool, call.deadline, by)
            question = job.questions[notice_id] = OpenQuestion(
                Question(notice_id, call.key, packed)
            )
            job.tell(question.notice)
            responses: Responses = {}
            while not requests.keys() <= responses.keys():
                if (reply := await question.replies.get()) is None:
                    raise UnansweredError("The question was cancelled, since the caller has gone.")
                given = msgspec.json.decode(await payloads.unpack(reply.responses, by))
                if reply.bridge:
                    return dict(given)
                if await _is_a_goodbye(job, given):
                    continue
                responses = {key: given[key] for key in given if key in requests} | responses
                question.notice.answered = tuple(responses)
            return responses
    except (TimeoutError, BrokerError, PayloadGoneError):
        raise UnansweredError("The question to the caller got no answer in time.") from None
    finally:
        job.questions.pop(notice_id, None)


async def _is_a_goodbye(job: Job, responses: Responses) -> bool:
    """A client that gives up and closes fails its open questions, which a repeat may yet answer."""
    match list(responses.values()):
        case [{"error": {"code": code}}] if code == _CONNECTION_CLOSED and job.call.repeat_window:
            await asyncio.sleep(0 if job.was_left else _CANCEL_LAG)
            return job.was_left
    return False


def results_of(responses: Responses) -> dict[str, Any]:
    for response in responses.values():
        if "result" not in response:
            said = str(response.get("error"))[:500]
            raise UnansweredError(f"The client did not answer the question: {said}")
    return {key: response["result"] for key, response in responses.items()}
