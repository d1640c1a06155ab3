"""The idempotency key of an inner call, and when its step may run again. There is no I/O here."""

import time

from msgspec.structs import replace

from toolbus.model.envelopes import Call
from toolbus.model.errors import Kind
from toolbus.model.fingerprints import fingerprint
from toolbus.model.half_done import can_resume
from toolbus.model.lineage import STEP_PREFIX
from toolbus.model.outcomes import Outcome
from toolbus_bridge.model.refusal import RefusedError


def step_key(outer: Call, tool: str, step: str | int) -> str:
    """The outer link counts too, since a fallback's steps are its own."""
    first = outer.lineage.first or outer.id
    return STEP_PREFIX + fingerprint([first, outer.link.tool, tool, step])[:32]


def may_run_again(earlier: Call, outcome: Outcome, call: Call) -> bool:
    """Whether `call` may take the step's key from an earlier call that has ended."""
    if outcome.answer:
        # A fallback's steps are its own, so a new call would not find them done.
        keeps_its_steps = call.link.tool == outcome.tool or not outcome.had_effects
        return outcome.is_error and earlier.id in call.lineage.redo and keeps_its_steps
    if earlier.lineage.ask == call.lineage.ask:
        # Two bridges were asked for one `ctx.call`, whose tool may have acted on the failure.
        return outcome.caller_left
    if outcome.failure.safe:
        return True
    is_same_tool = call.link.tool == outcome.tool
    return is_same_tool and (earlier.id in call.lineage.redo or can_resume(earlier, outcome))


def go_on_from(earlier: Call, outcome: Outcome, call: Call) -> None:
    """Have `call` know that the earlier one may have done some of its own steps."""
    if outcome.answer:
        may_have_steps = outcome.had_effects
    else:
        failure = outcome.failure
        may_have_steps = failure.is_half_done or (not failure.safe and can_resume(earlier, outcome))
    if may_have_steps:
        call.lineage, call.links = replace(call.lineage, is_resumed=True), call.links[:1]


def loss_of_records(outer: Call, generation: str) -> str | None:
    """Why a step's key may be free although the step has run, as a refusal's reason."""
    if outer.link.policy.idempotent:
        return None
    if outer.generation != generation:
        cause = "the broker has lost data"
    elif 0 < outer.lineage.expires < time.time():
        cause = "their records have expired"
    else:
        return None
    return f"may be among the steps that {outer.link.tool} has done, since {cause}"


def other_arguments() -> RefusedError:
    reason = "was given other arguments for this step than when it was first called"
    advice = "have the tool that calls it give each step the same arguments on every run"
    return RefusedError(Kind.VALIDATION, reason, advice=advice)
