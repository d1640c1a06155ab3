"""Every decision about a call that has been sent, as a pure function. `follower.py` acts on them.

Usually a call is one publish and one notice. When the notices stop, the bridge looks: it reads the
ledger, stores the call again if the queue has lost it, or withdraws a link that has not started.
Each of these is safe for any number of bridges to do at once, so any bridge can adopt a call.
"""

from msgspec.structs import replace

from toolbus.broker.notices import HandedOver, Held
from toolbus.broker.signals import CallerLeft, Cancel, Follow
from toolbus.model.envelopes import Call, Link
from toolbus.model.errors import Cause, Kind
from toolbus.model.evidence_scope import restored
from toolbus.model.half_done import half_done
from toolbus.model.outcomes import Ending, Failure, Hop, Outcome
from toolbus.stores.ledger import Claim
from toolbus.stores.queues.queue import Ticket
from toolbus_bridge.calls.tracking.messages import (
    Action,
    Dequeue,
    Do,
    Heard,
    LedgerRead,
    Moved,
    QueueChecked,
    Recorded,
    Send,
    TrackingEvent,
    TurnedAway,
    WriteEnding,
    Written,
)
from toolbus_bridge.calls.tracking.state import NO_READING, Interest, LinkStage, TrackedCall
from toolbus_bridge.calls.tracking.timing import QUIET, LocalFacts, next_look, reason_to_withdraw
from toolbus_bridge.model.refusal import BROKER_AWAY

Decision = tuple[TrackedCall, tuple[Action, ...]]
"""The next state, and what to do in order. If the last action gives an event, that comes next."""
_RETRY_AFTER = 0.25
_PARK_AFTER = 0.1
"""Most waits for a turn are shorter, and so cost no write."""
_PARK_UNKEPT_AFTER = 1.0
"""Nobody can come back for such a call, so a burst of them need not outlive its bridge."""
_TIME_TO_STOP = 1.0
"""How long a worker gets to report the attempts of a cancelled call that has no ledger record."""


def begin(call: Call, adopted: bool, now: float) -> TrackedCall:
    stage = LinkStage.UNTRACED if adopted else LinkStage.NEW
    return TrackedCall(call, stage, adopted, now, now, was_accepted=adopted)


def inherit(call: Call, parked: Ticket, now: float) -> TrackedCall:
    """For a call that another bridge has parked, before it died."""
    state = replace(begin(call, False, now), stage=LinkStage.PARKED, ticket=parked)
    return replace(state, is_in_line=True, is_inherited=True, was_accepted=True)


def transition(state: TrackedCall, event: TrackingEvent, facts: LocalFacts, now: float) -> Decision:
    if state.outcome:
        return state, ()
    link = state.call.hop.link
    match event:
        case Outcome() if event.answer or event.link >= link:
            return _conclude(state, event, facts, now)
        case Ticket(is_parked=False):
            look_at = next_look(state, facts, now, None if state.adopted else QUIET)
            return _stored(state, LinkStage.STORED, event, look_at if state.is_wanted else 0.0), ()
        case Ticket():
            return _stored(state, LinkStage.PARKED, event, look_at=0.0), ()
        case Heard.TIME_TO_LOOK:
            return _look(state, facts, now)
        case HandedOver(hop, sequence) if hop.link > link:
            ticket = Ticket(sequence, facts.connection.epoch) if sequence else None
            return _enter(state, hop, ticket, now), ()
        case Held() if event.link >= link and state.is_wanted:
            state = replace(state, is_in_line=False, held_at=now, waiting_since=now)
            return replace(state, look_at=now + QUIET), ()
        case Heard.NO_TURN:
            return _wait_for_turn(replace(state, is_in_line=True), facts, now)
        case Heard.TURN:
            return replace(state, look_at=0.0), ()
        case Interest():
            return _want(state, event, now), ()
        case Moved(successor):
            return _ask_if_delivered(_move(state, successor, now), facts, now)
        case Heard.DELIVERED if state.is_stopping:
            return replace(state, look_at=now + _TIME_TO_STOP), ()
        case Heard.UNDELIVERED if not reason_to_withdraw(state, facts, now):
            return _wait_in_backlog(state, facts, now)
        case Heard.UNDELIVERED | Heard.DELIVERED:
            return _read_ledger(state, now)
        case LedgerRead():
            return _on_ledger(state, event, facts, now)
        case QueueChecked():
            return _on_queue(state, event, facts, now)
        case Heard.MAYBE_STORED if state.stage is LinkStage.UNSENT:
            return replace(state, stage=LinkStage.UNCONFIRMED), ()
        case TurnedAway(failure) if state.may_be_refused:
            return _withdraw(state, failure, facts, now)
        # Other callers may have filled the queue, through other bridges.
        case Heard.QUEUE_FULL if state.may_be_refused:
            return state, (Do.PARK,)
        case TurnedAway() | Heard.QUEUE_FULL | Heard.BROKER_FAILED:
            return replace(state, look_at=now + _RETRY_AFTER), ()
        case Written(write, has_won=True):
            state = replace(state, ended_here=True, look_at=0.0)
            if write.recalls:
                return state, (*_cancels(state), Dequeue(Recorded(write.ending), may_fail=True))
            return _conclude(state, write.ending, facts, now)
        case Written():
            return replace(state, look_at=0.0), ()
        case Recorded(ending):
            return _conclude(state, ending, facts, now)
        case Heard.OVERDUE:
            return _conclude(replace(state, ended_here=True), _overdue(state, now), facts, now)
    return state, ()


def _stored(state: TrackedCall, stage: LinkStage, ticket: Ticket, look_at: float) -> TrackedCall:
    waits = ticket.is_parked
    return replace(
        state, stage=stage, ticket=ticket, look_at=look_at, was_accepted=True, is_in_line=waits
    )


def _wait_for_turn(state: TrackedCall, facts: LocalFacts, now: float) -> Decision:
    if state.adopted:
        return _wait(state, facts, now)  # The record in which it was found keeps it.
    if state.stage is LinkStage.PARKED:
        return _wait_in_backlog(state, facts, now)
    park_at = state.entered + (_PARK_AFTER if state.call.kept else _PARK_UNKEPT_AFTER)
    if state.may_be_refused and now < park_at:
        return replace(state, look_at=park_at), ()
    return state, (Do.PARK,)


def _want(state: TrackedCall, interest: Interest, now: float) -> TrackedCall:
    if interest is Interest.WANTED:
        return state
    if interest is Interest.SUPERSEDED:
        if state.interest not in (Interest.WANTED, Interest.ATTEMPT_ONLY):
            return state
    elif interest is not Interest.NONE:
        if state.interest is not Interest.WANTED:
            return state
        state = replace(state, repeat_due=now + state.call.repeat_window)
        # Only the ledger can say what has started.
        interest = interest if state.call.generation else Interest.NONE
    return replace(state, interest=interest, look_at=0.0)


def _conclude(state: TrackedCall, ending: Ending, facts: LocalFacts, now: float) -> Decision:
    if isinstance(ending, Hop):
        return _look(_enter(state, ending, None, now), facts, now)
    return replace(state, stage=LinkStage.ENDED, outcome=restored(ending, state.call.hop)), ()


def _enter(state: TrackedCall, hop: Hop, ticket: Ticket | None, now: float) -> TrackedCall:
    """Go on to the chain's next link, which the worker of the last one may have stored."""
    if ticket or state.adopted:
        stage = LinkStage.STORED if ticket else LinkStage.UNTRACED
    else:
        stage = LinkStage.UNCONFIRMED if state.may_be_stored else LinkStage.UNSENT
    call = state.call.at(restored(hop, state.call.hop))
    state = replace(state, call=call, stage=stage, ticket=ticket, is_in_line=False)
    return replace(state, entered=now, waiting_since=now, held_at=0.0, look_at=0.0)


def _wait(
    state: TrackedCall, facts: LocalFacts, now: float, seconds: float | None = None
) -> Decision:
    return replace(state, look_at=next_look(state, facts, now, seconds)), ()


def _wait_in_backlog(state: TrackedCall, facts: LocalFacts, now: float) -> Decision:
    return _wait(state, facts, now, min(5.0, max(1.0, (now - state.entered) / 4)))


def _is_over(state: TrackedCall, now: float) -> bool:
    return not state.is_wanted or now >= state.call.deadline


def _seen(state: TrackedCall) -> TrackedCall:
    if state.stage is not LinkStage.NEW:
        return state
    return replace(state, stage=LinkStage.UNCONFIRMED if state.call.kept else LinkStage.UNSENT)


def _untraced(state: TrackedCall) -> TrackedCall:
    return replace(state, stage=LinkStage.UNTRACED, ticket=None) if state.ticket else state


def _look(state: TrackedCall, facts: LocalFacts, now: float) -> Decision:
    """A look takes the functions below in their order, as far as it has to."""
    call, is_over = state.call, _is_over(state, now)
    if state.stage is LinkStage.NEW and not is_over and facts.is_live(call.link):
        return _seen(state), (Do.PUBLISH,)
    state = replace(state, reading=NO_READING)
    if state.interest is Interest.IF_STARTED and call.hop.link > 0:
        state, is_over = replace(state, interest=Interest.WANTED), now >= call.deadline
    if not is_over and (successor := facts.successor(call)):
        return state, (Dequeue(Moved(successor)),)
    # Its worker will consult the ledger, so a whole backlog waits without a word to the broker.
    if state.is_in_line and not (state.adopted or is_over or reason_to_withdraw(state, facts, now)):
        return state, (Do.PUBLISH,)
    return _ask_if_delivered(state, facts, now)


def _move(state: TrackedCall, successor: Link, now: float) -> TrackedCall:
    call = state.call
    call = replace(call, links=(*call.links[: call.hop.link], successor, *call.later_links))
    return replace(_untraced(_seen(state)), call=call, waiting_since=now, is_in_line=False)


def _ask_if_delivered(state: TrackedCall, facts: LocalFacts, now: float) -> Decision:
    """This question is cheap, and for most of a backlog its answer ends the look."""
    call = state.call
    first: tuple[Action, ...] = (Do.REDIRECT,) if call.link.worker else ()
    if state.adopted:
        first += (Send(call.link.tool, Follow(call.key, call.bridge)),)
    elif state.stage is LinkStage.STORED and not reason_to_withdraw(state, facts, now):
        return state, (*first, Do.ASK_IF_DELIVERED)
    state, actions = _read_ledger(state, now)
    return state, first + actions


def _read_ledger(state: TrackedCall, now: float) -> Decision:
    if state.call.generation and state.stage not in (LinkStage.NEW, LinkStage.UNSENT):
        return state, (Do.READ_LEDGER,)
    return _check_queue(_seen(state), now)


def _on_ledger(state: TrackedCall, read: LedgerRead, facts: LocalFacts, now: float) -> Decision:
    call, claim = state.call, read.reading.record
    state = replace(state, reading=read.reading)
    if not (claim or read.is_forgotten):
        return _check_queue(state, now)
    if not read.is_silent:
        return _leave_to_owner(state, facts, now)
    if not isinstance(claim, Claim):
        lost = _unknown(call, "was under way when the broker lost its data", now)
    # A claim from a backup does not show that no later link has run.
    elif claim.idempotent and not read.is_forgotten:
        if call.link.policy.resumable and call.link.policy.finishes_on_cancel:
            # It is a write that has started, so another worker finishes it, even for nobody.
            has_left = state.interest in (Interest.ATTEMPT_ONLY, Interest.IF_STARTED)
            state = replace(state, interest=Interest.WANTED) if has_left else state
        return _check_queue(state, now)
    else:
        lost = claim.abandoned(call, now)
    return state, (_write(state, lost, now, recalls=False),)


def _leave_to_owner(state: TrackedCall, facts: LocalFacts, now: float) -> Decision:
    call = state.call
    state, _ = _wait(replace(state, waiting_since=now), facts, now)
    match state.interest:
        case Interest.NONE:
            return state, _cancels(state)
        case Interest.ATTEMPT_ONLY:
            return state, (Send(call.link.tool, CallerLeft(call.key, state.repeat_due)),)
        case Interest.IF_STARTED:
            return replace(state, interest=Interest.WANTED), ()
    return state, ()


def _check_queue(state: TrackedCall, now: float) -> Decision:
    is_worth_asking = state.stage is LinkStage.STORED and not _is_over(state, now)
    return state, (Do.CHECK_QUEUE if is_worth_asking else Do.CHECK_NOTICES,)


def _on_queue(state: TrackedCall, checked: QueueChecked, facts: LocalFacts, now: float) -> Decision:
    if checked.is_gone:
        # The queue lost the call, or a worker finished it and we lost the notice.
        since = state.waiting_since if state.adopted else now
        state = replace(_untraced(state), waiting_since=since)
    if checked.has_notices:
        return state, ()
    if failure := reason_to_withdraw(state, facts, now):
        return _withdraw(state, failure, facts, now)
    # The worker of an adopted call gets time to say that it has it.
    if state.stage is LinkStage.STORED or (state.adopted and now < state.entered + QUIET):
        return _wait(state, facts, now)
    return state, (Do.PUBLISH,)


def _withdraw(state: TrackedCall, failure: Failure, facts: LocalFacts, now: float) -> Decision:
    """Take the link back. With the ledger, only winning its record makes that certain."""
    call, claim, lost = state.call, state.reading.record, []
    if state.stage is LinkStage.UNSENT:
        ending = (call.failed if facts.connection.is_up else call.given_up)(failure, [], now)
        if isinstance(ending, Outcome):
            ending.never_ran = not ending.attempts
        return _conclude(state, ending, facts, now)
    if isinstance(claim, Claim):
        lost = claim.lost_attempts(call)
        if failure.kind is not Kind.CANCELLED:
            failure = Failure(failure.tool, Kind.TIMEOUT, "lost its worker")
    if call.lineage.is_resumed or (lost and call.link.policy.resumable):
        failure = half_done(failure)
    ending = call.failed(failure, lost, now)
    if call.generation:
        return state, (_write(state, ending, now, recalls=True),)
    if not facts.connection.is_up:
        return replace(state, look_at=now + _RETRY_AFTER), ()
    if failure.kind is Kind.CANCELLED and state.stage is LinkStage.STORED and not state.is_stopping:
        # Only a worker that has the call knows of its attempts, so its outcome is the better one.
        return replace(state, is_stopping=True), (*_cancels(state), Do.ASK_IF_DELIVERED)
    return state, (*_cancels(state), Dequeue(Recorded(ending)))


def _write(state: TrackedCall, ending: Ending, now: float, recalls: bool) -> WriteEnding:
    revision = state.reading.revision
    # Nothing starts after the deadline, and a claim that went silent stays so.
    return WriteEnding(ending, revision, revision > 0 or now >= state.call.deadline, recalls)


def _cancels(state: TrackedCall) -> tuple[Action, ...]:
    # A cancelled call may have been handed over meanwhile.
    call = state.call
    links = (call.link, *(call.later_links if state.interest is Interest.NONE else ()))
    return tuple(Send(link.tool, Cancel(call.key_at(link))) for link in links)


def _unknown(call: Call, reason: str, now: float) -> Outcome:
    return call.given_up(Failure(call.link.tool, Kind.OUTCOME_UNKNOWN, reason, safe=False), [], now)


def _overdue(state: TrackedCall, now: float) -> Outcome:
    call, reason = state.call, "gave no answer by the deadline"
    if not state.may_be_stored:
        outcome = call.given_up(Failure(call.link.tool, Kind.UNAVAILABLE, BROKER_AWAY), [], now)
    elif call.is_safe_to_repeat:
        outcome = call.given_up(Failure(call.link.tool, Kind.TIMEOUT, reason), [], now)
    else:
        outcome = _unknown(call, reason, now)
    outcome.never_ran, outcome.failures[-1].cause = not state.may_be_stored, Cause.BROKER
    return outcome
