"""The failure of a call whose inner calls have, or may have, taken effect."""

from collections.abc import Sequence

from toolbus.model.envelopes import Call
from toolbus.model.errors import Kind
from toolbus.model.outcomes import Failure, Outcome

_MOST_NAMED = 10


def half_done(
    failure: Failure,
    ran: Sequence[str] = (),
    may_have_run: Sequence[str] = (),
    is_all: bool = False,
) -> Failure:
    """`failure`, but such that nothing retries it, falls back from it, or frees its key.

    Unless the steps named are all, it says that others may have run.
    """
    is_known = is_all and ran and not may_have_run and failure.kind is not Kind.OUTCOME_UNKNOWN
    return Failure(
        failure.tool,
        Kind.FAILED if is_known else Kind.OUTCOME_UNKNOWN,
        f"{failure.reason}; {steps_done(ran, may_have_run, is_all)}",
        safe=False,
        stopped=failure.stopped or failure.kind is Kind.CANCELLED,
        evidence=failure.evidence,
        is_half_done=True,
        in_doubt=failure.in_doubt,
    )


def steps_done(ran: Sequence[str], may_have_run: Sequence[str], is_all: bool) -> str:
    said = [
        f"{_listed(steps)} {what}"
        for steps, what in ((ran, "ran"), (may_have_run, "may have run"))
        if steps
    ]
    if not said:
        return "some of its steps may have run"
    later = "" if is_all else ", and later steps may have run"
    return f"of its steps, {' and '.join(said)}{later}"


def can_resume(call: Call, outcome: Outcome) -> bool:
    """Whether a new call of the same tool, with the same steps, would repeat no effect."""
    link = call.links[outcome.link]
    return link.policy.resumable and link.tool == call.tool


def _listed(steps: Sequence[str]) -> str:
    more = len(steps) - _MOST_NAMED
    return ", ".join(steps[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
