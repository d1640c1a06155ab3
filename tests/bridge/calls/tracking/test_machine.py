"""The decisions about a sent call, with no broker: in chosen cases, and in seeded runs."""

import re

import pytest

from tests.bridge.calls.tracking.simulation import START, TURNED_AWAY, Simulation, World, call_to
from tests.rig import ROOT
from toolbus.broker.signals import CallerLeft, Cancel
from toolbus.model.errors import Kind
from toolbus.model.payload import Payload
from toolbus.stores.ledger import Claim, Reading
from toolbus.stores.queues.queue import Ticket
from toolbus_bridge.calls.tracking.machine import begin, transition
from toolbus_bridge.calls.tracking.messages import (
    Do,
    Heard,
    LedgerRead,
    QueueChecked,
    Send,
    WriteEnding,
)
from toolbus_bridge.calls.tracking.state import NO_READING, Interest, LinkStage

PUBLISHED = (Heard.TIME_TO_LOOK, Ticket(1, 1))
PARKED = (Heard.TIME_TO_LOOK, Heard.NO_TURN, Ticket(1, 1, is_parked=True))
CLAIMED = Reading(Claim("worker", "token", START, idempotent=False), 7)


def after(call, *events):
    state, actions = begin(call, False, START), ()
    for event in events:
        state, actions = transition(state, event, World(), START + 1)
    return state, actions


@pytest.fixture(scope="module")
def runs():
    return [Simulation(seed).run() for seed in range(3000)]


@pytest.fixture(scope="module")
def steps(runs):
    return [step for run in runs for step in run.steps]


def test_a_quick_call_is_one_publish_and_one_notice():
    call = call_to(True)
    assert after(call, Heard.TIME_TO_LOOK)[1] == (Do.PUBLISH,)
    assert after(call, *PUBLISHED)[1] == ()
    state, actions = after(call, *PUBLISHED, outcome := call.answered(Payload(), [], False))
    assert (state.outcome, actions) == (outcome, ())


@pytest.mark.parametrize(
    ("interest", "signals"),
    [(Interest.ATTEMPT_ONLY, [CallerLeft]), (Interest.IF_STARTED, []), (Interest.NONE, [Cancel])],
)
def test_only_a_cancellation_stops_a_write_that_has_started(interest, signals):
    looked = (Heard.TIME_TO_LOOK, LedgerRead(CLAIMED, False, is_silent=False))
    state, actions = after(call_to(False), *PUBLISHED, interest, *looked)
    assert [type(each.signal) for each in actions] == signals and state.stage is LinkStage.STORED


def test_a_write_whose_owner_is_silent_ends_as_unknown_and_is_not_stopped():
    _, (write,) = after(call_to(False), *PUBLISHED, LedgerRead(CLAIMED, False, is_silent=True))
    assert write.ending.failure.kind is Kind.OUTCOME_UNKNOWN
    assert (write.revision, write.recalls) == (7, False)


def test_a_write_is_not_sent_again_to_a_broker_that_has_lost_its_ledger():
    _, waiting = after(call_to(False), *PUBLISHED, LedgerRead(NO_READING, True, is_silent=False))
    _, (write,) = after(call_to(False), *PUBLISHED, LedgerRead(NO_READING, True, is_silent=True))
    assert waiting == () and write.ending.failure.kind is Kind.OUTCOME_UNKNOWN


def test_a_full_queue_refuses_a_new_call_but_not_one_that_it_had_accepted():
    call = call_to(True)
    assert after(call, Heard.TIME_TO_LOOK, Heard.QUEUE_FULL)[1] == (Do.PARK,)
    assert after(call, Heard.TIME_TO_LOOK, Heard.QUEUE_FULL, TURNED_AWAY)[0].outcome.never_ran
    for refusal in (Heard.QUEUE_FULL, TURNED_AWAY):
        state, _ = after(call, *PUBLISHED, QueueChecked(True, False), refusal)
        assert state.stage is LinkStage.UNTRACED
        assert after(call, *PARKED, refusal)[0].stage is LinkStage.PARKED


def test_a_parked_write_waits_for_its_turn_without_asking_the_broker():
    call = call_to(False)
    assert after(call, Heard.TIME_TO_LOOK, Heard.NO_TURN)[1] == (Do.PARK,)
    assert after(call, *PARKED, Heard.TIME_TO_LOOK)[1] == (Do.PUBLISH,)
    state, actions = after(call, *PARKED, Heard.TIME_TO_LOOK, Heard.NO_TURN)
    assert actions == () and state.look_at >= START + 2


def test_a_cancellation_in_the_middle_of_a_look_is_not_put_off():
    events = (*PUBLISHED, Heard.TIME_TO_LOOK, Interest.NONE, Heard.UNDELIVERED)
    assert after(call_to(False), *events)[1] == (Do.READ_LEDGER,)


def test_a_request_that_a_repeat_has_replaced_cannot_give_the_call_up():
    state, _ = after(call_to(False), *PUBLISHED, Interest.SUPERSEDED, Interest.ATTEMPT_ONLY)
    assert state.is_wanted


def test_it_did_not_run_is_always_true(runs):
    said = [run for run in runs if run.state.outcome.never_ran]
    assert len(said) > 100 and [run.started for run in said if run.started] == []


def test_a_write_is_called_safe_to_repeat_only_on_the_ledgers_word(runs):
    checked = 0
    for run in runs:
        outcome = run.state.outcome
        writes = [link for link in run.started if not run.call.links[link].policy.idempotent]
        if writes and not outcome.answer and outcome.failures[-1].safe:
            checked += 1
            assert not any(isinstance(run.ledger[link].record, Claim) for link in writes)
    assert checked > 100


def test_with_nothing_going_wrong_a_call_gets_its_workers_outcome(runs):
    def is_left_alone(run):
        is_patient = run.call.link.policy.max_wait > 60
        return is_patient and not run.trouble and run.state.interest is Interest.WANTED

    calm = [run for run in runs if is_left_alone(run)]
    assert len(calm) > 100 and all(run.state.outcome.attempts for run in calm)


def test_nothing_is_published_that_is_unwanted_or_past_its_deadline(steps):
    publishing = [(now, state) for now, _, _, state, actions in steps if Do.PUBLISH in actions]
    assert publishing and all(
        each.is_wanted and now < each.call.deadline for now, each in publishing
    )


def test_a_living_owners_link_is_never_ended_over_its_head(steps):
    owned = [
        actions
        for _, _, event, _, actions in steps
        if isinstance(event, LedgerRead) and event.reading.record and not event.is_silent
    ]
    assert owned and all(isinstance(each, Send) for actions in owned for each in actions)
    assert any(isinstance(each, WriteEnding) for step in steps for each in step[-1])


def test_only_a_stored_link_has_a_ticket_and_a_chain_never_goes_back(steps):
    for _, before, _, state, _ in steps:
        if state.stage is not LinkStage.ENDED:
            is_parked = {LinkStage.STORED: False, LinkStage.PARKED: True}.get(state.stage)
            assert (state.ticket and state.ticket.is_parked) is is_parked
        assert state.call.hop.link >= before.call.hop.link


def test_a_run_depends_on_its_events_alone(runs):
    def decisions(run):
        return [(state.stage, state.look_at, len(actions)) for *_, state, actions in run.steps]

    assert all(decisions(Simulation(seed).run()) == decisions(runs[seed]) for seed in range(100))


def test_the_architecture_page_draws_exactly_the_ways_that_are_taken(steps):
    page = (ROOT / "docs/concepts/architecture.md").read_text()
    drawn = set(re.findall(r"^ +(\w+) --> (\w+)", page, re.MULTILINE))
    taken = {(before.stage.name, state.stage.name) for _, before, _, state, _ in steps}
    assert {(a, b) for a, b in taken if a != b and b != "ENDED"} == {
        (a, b) for a, b in drawn if a != b and b != "ENDED"
    }
