"""A job's line to its caller: notices, questions, and whether anybody is still there.

The call stays with its worker until the answer comes, in both protocol eras. So a follow-up never
has to find that worker again, and a question is never mistaken for an outcome.
"""

import asyncio
import secrets
import time
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from toolbus.broker.notices import Notice, Notices, Question
from toolbus.broker.signals import CallerAnswered
from toolbus.model.envelopes import Call
from toolbus.model.errors import BrokerError
from toolbus.stores.payloads import PayloadGoneError, Payloads
from toolbus_workers.model.questions import Requests, Responses, UnansweredError

_CONNECTION_CLOSED = -32000
_CANCEL_LAG = 2.0


@dataclass
class _OpenQuestion:
    notice: Question
    replies: asyncio.Queue[CallerAnswered | None] = field(default_factory=asyncio.Queue)
    """None means that nobody is left to reply."""


class CallerLine:
    def __init__(self, call: Call, notices: Notices) -> None:
        self._call = call
        self._notices = notices
        self.bridges = {call.bridge}
        self.questions: dict[str, _OpenQuestion] = {}
        self.repeat_due: float | None = None
        """Set while the caller is gone: by when a repeat must come."""
        self.has_ever_left = False

    @property
    def is_gone(self) -> bool:
        return self.repeat_due is not None

    def tell(self, notice: Notice) -> None:
        """Send a notice to the caller's bridge, in order."""
        self._notices.send(self._call, notice, self.bridges)

    async def ask(self, requests: Requests, payloads: Payloads, stop_at: float) -> Responses:
        call, notice_id = self._call, secrets.token_hex(16)
        # Giving up just before the deadline lets the tool end by itself, with a known outcome.
        by = stop_at - min(1.0, (stop_at - time.time()) / 10)
        try:
            async with asyncio.timeout(by - time.time()):
                json = msgspec.json.encode(requests)
                packed = await payloads.pack(json, call.link.tool, call.deadline, by)
                question = _OpenQuestion(Question(notice_id, call.key, packed))
                self.questions[notice_id] = question
                self.tell(question.notice)
                responses: Responses = {}
                while not requests.keys() <= responses.keys():
                    if (reply := await question.replies.get()) is None:
                        raise UnansweredError(
                            "The question was cancelled, since the caller has gone."
                        )
                    given = msgspec.json.decode(await payloads.unpack(reply.responses, by))
                    if reply.bridge:
                        return dict(given)
                    if await self._is_a_goodbye(given):
                        continue
                    responses = {key: given[key] for key in given if key in requests} | responses
                    question.notice.answered = tuple(responses)
                return responses
        except asyncio.CancelledError:
            if withdrawn := self.questions.get(notice_id):
                # With nothing left to answer, the client is told to close its form.
                self.tell(replace(withdrawn.notice, answered=tuple(requests)))
            raise
        except (TimeoutError, BrokerError, PayloadGoneError):
            raise UnansweredError("The question to the caller got no answer in time.") from None
        finally:
            self.questions.pop(notice_id, None)

    def take_reply(self, reply: CallerAnswered) -> None:
        if reply.caller == self._call.caller and (question := self.questions.get(reply.question)):
            question.replies.put_nowait(reply)
            if reply.bridge:
                self._call.bridge = reply.bridge
                self.bridges.add(reply.bridge)

    def end_hopeless_questions(self) -> None:
        if self.repeat_due is not None and self.repeat_due < time.time():
            for question in self.questions.values():
                question.replies.put_nowait(None)

    async def _is_a_goodbye(self, responses: Responses) -> bool:
        """A client that gives up and closes fails its questions, which a repeat may yet answer."""
        match list(responses.values()):
            case [{"error": {"code": code}}] if code == _CONNECTION_CLOSED:
                if self._call.repeat_window:
                    await asyncio.sleep(0 if self.has_ever_left else _CANCEL_LAG)
                    return self.has_ever_left
        return False
