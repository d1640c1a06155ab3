"""Holds a history to the promises. A pure function of callers' answers, the journal and faults."""

import bisect
import itertools
import math
from collections import Counter, defaultdict

from tests.chaos import fairness, steps
from tests.chaos.history import (
    CROWDED_LIMIT,
    DEADLINE,
    ELECTION,
    MIXED,
    NOT_IDEMPOTENT,
    ORDER,
    OWN_LIMIT,
    SHARED_LIMIT,
    STEPS,
    Finding,
)

MIN_SUCCESS = 0.95
IN_TRANSIT = 0.5
"""For a request to reach its bridge, and the answer its caller, on a busy machine."""
LATE_TURN = 0.1
"""A worker may use a turn this much after its time."""
LONG_FREEZE = 11.0
"""A claim is given up 12 s after it was last written, which is every second."""
RECORDING = 2.0
"""How long a worker may need to store an outcome, while it and the brokers are well."""
MOVING = 6.0
"""How long a worker may need to leave a node that is cut off from its peers."""
MOST_LOSSES = 3
"""A call that has lost this many workers is given up."""


def check(history):
    """The rules look at the faults only to excuse what seems wrong, which keeps this linear."""
    runs, findings = defaultdict(list), []
    for run in sorted(history.runs, key=lambda run: run.started):
        runs[run.token].append(run)
    for call in history.calls:
        for rule in _RULES + steps.RULES * (call.tool == ORDER):
            found = rule(call, runs[call.token], history.faults)
            findings += [Finding(kind, f"{call.token} ({call.tool}) {why}") for kind, why in found]
    for limit in (SHARED_LIMIT, OWN_LIMIT, CROWDED_LIMIT):
        findings += _over_the_rate(limit, history)
    findings += steps.missed_points(history)
    return [*findings, *fairness.unfairness(history), *_few_successes(history), *_idle(history)]


def tally(history):
    """How the ordinary calls ended."""
    results = Counter(call.result for call in history.calls if call.caller == MIXED)
    return Counter({"success": 0, "outcome_unknown": 0, **results})


def _few_successes(history):
    """No bus can take a call while a foreign stream has all the room. A hoard is no excuse."""
    full = [(f.began, f.ended + ELECTION) for f in history.faults if f.action == "full-disk"]
    results = Counter(
        call.result
        for call in history.calls
        if call.caller == MIXED
        and not (call.requests and _covered(call.sent, call.requests[-1].ended, full))
    )
    if results["success"] < MIN_SUCCESS * results.total():
        yield Finding("few successes", f"{results['success']} of {results.total()} calls succeeded")


def _idle(history):
    """A run proves nothing about a kind of fault that mostly did not bite."""
    bites = defaultdict(list)
    for fault in history.faults:
        bites[fault.action].append(fault.bit)
    bites["flood"] = [len(flood.waits) >= 3 for flood in fairness.floods(history)]
    for action, bit in bites.items():
        if sum(bit) < len(bit) / 2:
            yield Finding("fault did not bite", f"{action}: {sum(bit)} of {len(bit)} did")


def repeats(history):
    """How the writes that were sent again without a key have fared."""
    firsts = (run for run in history.runs if run.tool not in STEPS[1:])
    effects = Counter(run.token for run in firsts if _took_effect(run))
    calls = [c for c in history.calls if c.was_repeated_without_key and effects[c.token]]
    crossed = [c for c in calls if any(request.ending == "crossed" for request in c.requests)]
    twice = sum(effects[call.token] > 1 for call in calls)
    return f"{len(calls)} writes, {len(crossed)} with an answer on its way, {twice} ran twice"


def _covered(start, end, spans):
    """How much of the time from `start` to `end` lies in any of `spans`."""
    total = 0.0
    for low, high in sorted(spans):
        low, high = max(low, start), min(high, end)
        if high > low:
            total, start = total + high - low, high
    return total


def _answered_in_time(call, runs, faults):
    for request in call.requests:
        own = (fault for fault in faults if fault.target == request.bridge)
        is_late = request.ended - request.sent > DEADLINE
        frozen = [(f.began, f.ended) for f in own if f.action == "freeze"] if is_late else []
        waited = request.ended - request.sent - _covered(request.sent, request.ended, frozen)
        if waited > DEADLINE + IN_TRANSIT:
            yield "unanswered by the deadline", f"waited {waited:.1f} s on {request.bridge}"
        if request.ending == "refused":
            yield "no proper answer", f"got {request.detail} from {request.bridge}"
        if request.ending == "dropped" and not any(
            fault.began <= request.ended and request.sent <= fault.ended
            for fault in faults
            if (fault.target, fault.action) == (request.bridge, "kill")
        ):
            yield "dropped by a living bridge", f"lost its connection to {request.bridge}"


def _found_again(call, runs, faults):
    working = [request for request in call.requests if request.ending == "working"]
    if call.result == "no answer":
        yield "never answered", f"made {len(call.requests)} requests"
    # A bridge that adopts a task first waits for a silent owner, and a poll shows the result later.
    overdue = DEADLINE + 20
    if working and (seconds := working[-1].sent - working[0].ended) > overdue:
        yield "unanswered by the deadline", f"was still a working task after {seconds:.1f} s"


def _started_once(call, runs, faults):
    writes = [run for run in runs if run.tool in NOT_IDEMPOTENT]
    # The links of a chain do one write between them, and each step of an order does its own.
    alike = [[r for r in writes if r.tool == s] for s in STEPS] if call.tool == ORDER else [writes]
    for first, again in itertools.chain(*map(itertools.pairwise, alike)):
        if first.changed_nothing:
            continue
        step = f"{first.tool} " * (call.tool == ORDER)
        where = f"started {step}in process {first.pid}, then in {again.pid}"
        if first.call_id == again.call_id or not call.was_repeated_without_key:
            yield "second start", where
        elif not _went_unread(call, first, again.started, faults):
            yield "repeat ran again", where


def _went_unread(call, run, by, faults):
    """Whether the run's answer had left its bridge in the window that promise 6 leaves open.

    An older client's cancellation takes the answer back, unless a fault keeps it from the bridge.
    """
    crossed = [r for r in call.requests if r.ending == "crossed" and run.started <= r.ended <= by]
    in_the_way = (f for f in faults if f.target.startswith(("bridge", "broker")))
    return bool(crossed) and (
        not call.legacy
        or any(f.began <= by and crossed[0].sent <= f.ended + ELECTION for f in in_the_way)
    )


def _write_finished(call, runs, faults):
    for run in runs:
        # A worker that has only lost its link can still finish what it began.
        hits = (f for f in faults if f.pid == run.pid and f.action != "black-hole")
        if (run.tool in NOT_IDEMPOTENT and run.ended is None) and not any(
            _loses_a_worker(f, faults) and f.ended >= run.started for f in hits
        ):
            yield "write cut short", f"never ended in process {run.pid}"


def _did_not_run_is_true(call, runs, faults):
    for request in call.answered:
        answer = request.answer
        # A key whose call did not run is free again, so a repeat may start another call.
        ran = [r for r in runs if r.call_id == answer.call_id or not call.keyed]
        if call.was_repeated_without_key:
            ran = [run for run in ran if _speaks_for(call, request, run, faults)]
        writes = [run for run in ran if run.tool in NOT_IDEMPOTENT]
        is_final = answer.error and answer.error != "still_running"
        admits_effects = answer.is_half_done or "may have taken effect" in answer.text
        is_called_harmless = is_final and not admits_effects
        # A chain's kind is that of its last link.
        last = [r for r in writes if r.tool != call.tool or "its fallback" not in answer.text]
        if (answer.says_did_not_run and ran) or (answer.error == "unavailable" and last):
            yield "ran after all", f"was told: {answer.text}"
        elif (
            call.keyed
            and answer.says_did_not_run
            and any(run.started < request.sent for run in runs)
        ):
            yield "ran after all", f"ran under its key, and was then told: {answer.text}"
        elif is_called_harmless and not all(run.changed_nothing for run in writes):
            yield "ran after all", f"took effect, and was told: {answer.text}"


def _speaks_for(call, request, run, faults):
    """Whether the answer to a repeat without a key is also about this run.

    It is not if that changed nothing, or in the cases where promise 6 makes a repeat a new call.
    """
    return run.call_id == request.answer.call_id or (
        _took_effect(run)
        and not _met_an_outage(request, faults)
        and not _went_unread(call, run, request.sent, faults)
    )


def _took_effect(run):
    return run.tool in NOT_IDEMPOTENT and not run.changed_nothing


def _got_its_own_answer(call, runs, faults):
    returned = {(run.digest, run.tool, run.call_id) for run in runs}
    for answer in (request.answer for request in call.answered):
        if not answer.error and (answer.digest, answer.served_by, answer.call_id) not in returned:
            yield "wrong answer", f"got what no run of it returned: {answer.text[:60]}"


def _met_an_outage(request, faults):
    """Whether its bridge said that it could not look for an earlier call, and had cause to."""
    return (request.answer.says_could_not_look or request.answer.says_broker_is_away) and any(
        fault.began <= request.ended and request.sent <= fault.ended + ELECTION
        for fault in faults
        if _cuts_off(request.bridge, fault)
    )


def _cuts_off(bridge, fault):
    is_own = fault.target == bridge and fault.action in ("black-hole", "freeze")
    return is_own or fault.target.startswith("broker")


def _could_not_hear(request, runs, faults):
    """Whether an outage lasted from the end of the call's work until its deadline (promise 3)."""
    if not request.answer.says_nothing_was_heard:
        return False
    own = (run for run in runs if run.call_id == request.answer.call_id)
    ends = (run.ended for run in own if run.ended and run.ended < request.ended)
    since = min(max(ends, default=math.inf), request.ended - 2 * RECORDING)
    outages = [(f.began, f.ended + ELECTION) for f in faults if _cuts_off(request.bridge, f)]
    return request.ended - since - _covered(since, request.ended, outages) <= RECORDING


def _was_not_kept(call, runs, faults):
    """Whether it was asked for again, and its outcome came to a broker that others had filled."""

    def arrived_by(run):
        slow = (f for f in faults if f.action == "slow-link" and f.pid == run.pid)
        return run.ended + RECORDING * any(f.began <= run.ended <= f.ended for f in slow)

    return len(call.requests) > 1 and any(
        fault.action == "full-disk" and fault.began <= arrived_by(run) and run.ended <= fault.ended
        for run in runs
        if run.ended
        for fault in faults
    )


def _repeats_agree(call, runs, faults):
    informed = (r for r in call.answered if not _could_not_hear(r, runs, faults))
    answers = [r.answer for r in informed if not _met_an_outage(r, faults)]
    answers = [answer for answer in answers if not answer.says_did_not_run]
    if len({(each.call_id, each.error or each.digest) for each in answers}) > 1 and not (
        _was_not_kept(call, runs, faults)
    ):
        yield "repeats disagree", "got " + " and ".join(repr(each.text[:120]) for each in answers)


def _unknown_is_explained(call, runs, faults):
    for request in call.answered:
        answer = request.answer
        if answer.error != "outcome_unknown" or _met_an_outage(request, faults):
            continue
        if _could_not_hear(request, runs, faults):
            continue
        if _was_not_kept(call, runs, faults):
            return
        sent = call.sent
        meanwhile = [fault for fault in faults if sent <= fault.began <= request.ended]
        losses = [fault for fault in meanwhile if _loses_a_worker(fault, faults)]
        tool = answer.served_by
        if tool == ORDER:
            if len(losses) >= MOST_LOSSES and not answer.steps_that("ran"):
                continue
            # A worker that comes back to find its successor lost too ends the order.
            if len(losses) >= 2 and "this worker has lost the call" in answer.text:
                continue
            if _was_refused_after_a_lost_bridge(request, faults):
                continue
            # An order's lost worker is replaced, so only that of a step leaves a doubt. But a
            # second run that a step's failure ends cannot know how far the first one got.
            in_doubt = answer.steps_that("may have run", by_name=True)
            if answer.doubts_later_steps:
                if not _was_taken_over([r for r in runs if r.tool == ORDER], losses, faults):
                    in_doubt = set()
                elif not in_doubt and "stopped at its call of" in answer.text:
                    continue
            tool = in_doubt.pop() if len(in_doubt) == 1 else ORDER
        # With no start, nothing tells which worker had claimed the link.
        if own := [run for run in runs if run.tool == tool]:
            losses = [fault for fault in losses if _interrupted(own[-1], fault, faults)]
        if not losses or tool not in NOT_IDEMPOTENT:
            yield "unexplained unknown", f"was told: {answer.text}"
            return


def _was_taken_over(orders, losses, faults):
    """An order is taken over after a few seconds of silence, so a partition is enough."""
    return any(_interrupted(run, loss, faults) for run in orders for loss in losses) or any(
        fault.action == "partition" and first.started <= fault.ended and fault.began <= then.started
        for first, then in itertools.pairwise(orders)
        for fault in faults
    )


def _was_refused_after_a_lost_bridge(request, faults):
    """That bridge may still send the step for which the next one has no room."""
    during = [f for f in faults if f.began <= request.ended and request.sent <= f.ended]
    lost = [f for f in during if f.target.startswith("bridge") and f.action != "slow-link"]
    fills = [f for f in during if f.action == "full-disk"]
    return (
        "has no room left on the broker's disk" in request.answer.text
        and len(request.answer.steps_that("may have run", by_name=True)) == 1
        and any(loss.began <= full.ended for loss in lost for full in fills)
    )


def _loses_a_worker(fault, faults):
    """Only death or long silence does. A slow link, a flood, a full disk or a partition does not.

    But a partition adds to a silence the time that the worker needs to find another node.
    """
    if not fault.target.startswith("worker") or fault.action == "slow-link":
        return False
    must_move = any(
        each.action == "partition" and each.began <= fault.ended and fault.began <= each.ended
        for each in faults
    )
    return fault.action == "kill" or fault.ended - fault.began + must_move * MOVING >= LONG_FREEZE


def _interrupted(run, loss, faults):
    """Whether `loss` hit the worker of `run` before it could have stored the outcome."""
    if loss.pid != run.pid:
        return False
    ended = min(run.ended or math.inf, loss.began)
    held_up = [(f.began, f.ended + ELECTION) for f in faults if f.target.startswith("broker")]
    held_up += [(f.began, f.ended) for f in faults if f.pid == run.pid]
    return loss.began - ended - _covered(ended, loss.began, held_up) <= RECORDING


def _over_the_rate(limit, history):
    """Any n starts in a row must span (n - burst) intervals, less the lateness of one turn.

    The only other allowance: a freeze can catch a start between the bus's last look at the clock
    and the tool's first line, so a worker's first start just after a thaw is not counted.
    """
    runs = sorted(history.runs, key=lambda run: run.started)
    times, caught = [run.started for run in runs], set()
    for thaw in (fault for fault in history.faults if fault.action == "freeze"):
        after = bisect.bisect_left(times, thaw.ended), bisect.bisect(times, thaw.ended + LATE_TURN)
        caught.add(next((n for n in range(*after) if runs[n].pid == thaw.pid), None))
    interval, due = 1 / limit.per_second, -math.inf
    for run in (run for n, run in enumerate(runs) if run.tool in limit.tools and n not in caught):
        early = due - (limit.burst - 1) * interval - run.started
        if early > LATE_TURN:
            why = f"{run.token} ({run.tool}) started {early:.3f} s early for {limit.per_second}/s"
            yield Finding("rate exceeded", why)
            due = run.started
        due = max(due, run.started) + interval


_RULES = (
    _answered_in_time,
    _found_again,
    _started_once,
    _write_finished,
    _did_not_run_is_true,
    _got_its_own_answer,
    _repeats_agree,
    _unknown_is_explained,
)
