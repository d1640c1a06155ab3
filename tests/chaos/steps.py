"""The rules for a resumable order. That no step starts twice is the checker's rule for a write."""

import hashlib
import itertools

from tests.chaos.history import AIMS, ORDER, SETTLING, STEPS, Finding


def _effects(runs, call_id):
    own = (run for run in runs if run.call_id == call_id and run.tool in STEPS)
    return [run for run in own if not run.changed_nothing]


def _in_order(call, runs, faults):
    for call_id in {run.call_id for run in runs}:
        effects = _effects(runs, call_id)
        names = list(dict.fromkeys(run.tool for run in effects))
        if names != list(STEPS[: len(names)]):
            yield "steps out of order", f"started {', '.join(run.tool for run in effects)}"
        for first, then in itertools.pairwise(effects):
            if first.tool != then.tool and not (first.ended and first.ended <= then.started):
                yield "steps out of order", f"started {then.tool} before {first.tool} had ended"


def _result_has_every_step(call, runs, faults):
    for answer in (request.answer for request in call.answered if not request.answer.error):
        values = [hashlib.sha256(line.encode()).hexdigest() for line in answer.text.split("\n")]
        done = [(run.tool, run.digest) for run in _effects(runs, answer.call_id)]
        if len(values) != len(STEPS) or done != list(zip(STEPS, values, strict=True)):
            yield "result without its steps", f"got {answer.text!r}, after {len(done)} steps"


def _names_its_steps_truly(call, runs, faults):
    """An error that admits to no step at all is held to the checker's rule for a write."""
    for answer in (request.answer for request in call.answered if request.answer.is_half_done):
        effects = _effects(runs, answer.call_id)
        ran, in_doubt = answer.steps_that("ran"), answer.steps_that("may have run")
        finished = {run.tool for run in effects if run.ended}
        is_left_out = any(run.tool not in ran | in_doubt for run in effects)
        if ran - finished or is_left_out or (in_doubt and answer.error != "outcome_unknown"):
            started = ", ".join(run.tool for run in effects) or "no step"
            yield "steps misreported", f"started {started}, and was told: {answer.text}"


def _goes_on_after_a_kill(call, runs, faults):
    """With no step in doubt and nothing else amiss, an honest error is not enough."""
    if call.aim and not call.aim.startswith("during") and call.result != "success":
        near = [f for f in faults if f.began <= call.ended and call.sent <= f.ended + SETTLING]
        if len(near) == 1:
            yield "order not finished", f"lost its worker {call.aim}, and got {call.result}"


def missed_points(history):
    """A run that aims its kills proves nothing about a point that none of them hit."""
    hit = {call.aim for call in history.calls if call.tool == ORDER}
    if any(fault.is_aimed for fault in history.faults):
        for aim in (aim for aim in AIMS if aim not in hit):
            yield Finding("fault did not bite", f"no aimed kill met an order {aim}")


RULES = (_in_order, _result_has_every_step, _names_its_steps_truly, _goes_on_after_a_kill)
