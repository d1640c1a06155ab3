"""The three replies that a request can get."""

from enum import Enum
from typing import Any

from msgspec import Struct

from toolbus.model.envelopes import Call
from toolbus.model.errors import Kind
from toolbus.model.outcomes import Outcome
from toolbus.model.spending import Balance


class Repeat(Enum):
    """How a request came to get the outcome of an earlier one."""

    BY_KEY = "key"
    BY_ARGUMENTS = "arguments"


class Cut(Struct):
    """What a caller gets in place of a result that is over its `max_result`."""

    json: bytes
    facts: dict[str, object] = {}
    """For `_meta`."""


class Answer(Struct):
    """An outcome, with the tool's JSON if there is any."""

    call: Call
    outcome: Outcome
    json: bytes | None = None
    state_lost: bool = False
    """The caller's instance of the mounted server had been replaced."""
    repeat: Repeat | None = None
    may_be_no_object: bool = False
    """The called tool's output schema is not that of an object."""
    balance: Balance | None = None
    """What is left of the caller's budget."""
    link: str | None = None
    """Where the caller can sign in, if the call lacked that. It is for this request alone."""
    cut: Cut | None = None
    as_stored: "Answer | None" = None
    """Set if a step has changed the result: the answer that the broker has, and a repeat gets."""
    is_owed: bool = False
    """It is no delivery: a hook has withheld the outcome, or the rest of a cut one is not kept."""
    in_batch: bool = False
    """Its request is told what a batch needs to find its pace, and to tell errors apart."""

    @property
    def is_still_running(self) -> bool:
        """It ends the request, but the call goes on and a repeat joins it."""
        return self.json is None and self.outcome.failure.kind is Kind.STILL_RUNNING


class InputNeeded(Struct):
    """The client is to send its request again, with `state` and its responses to `requests`."""

    call: Call
    requests: dict[str, Any]
    state: str


class Task(Struct):
    """The call goes on, and the client can ask any bridge for it by its id."""

    call: Call


class HeldTask(Task):
    """A task whose call needed an approver. Its `call` is never published."""

    id: str
    """That of the request for approval."""
    message: str
    expires: float
    call_id: str = ""
    """Set once it has started, as this call."""
    outcome: Outcome | None = None
    """Set if it has ended without starting."""


Reply = Answer | InputNeeded | Task
