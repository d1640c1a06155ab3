"""The checker finds each way in which an order can go wrong, and passes its sound twin."""

import hashlib
from dataclasses import replace

import pytest

from tests.chaos.checker import check
from tests.chaos.history import AIMS, ORDER, STEPS, Answer, Call, History, Request, Run
from tests.chaos.test_checker import BRIDGE_KILL, DROPPED, FULL_DISK, PARTITION, answered, worker


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


def result(*values):
    return Answer("id", ORDER, "\n".join(values), "whole")


def error(kind, text):
    return Answer("id", ORDER, f"order stopped; {text}; so tell the user.", "", kind)


WHOLE = Run("mine", ORDER, "id", pid=1, started=0.5, ended=9, digest="whole")
LOST = replace(WHOLE, started=0.1, ended=None, digest=None)
CHARGE, SHIP, MAIL = (
    Run("mine", step, "id", pid=2, started=2 * n + 1, ended=2 * n + 2, digest=digest(step))
    for n, step in enumerate(STEPS)
)
CUT_SHIP = replace(SHIP, ended=None, digest=None)
RESULT = result(*STEPS)
IN_DOUBT = error("outcome_unknown", "of its steps, charge ran and ship may have run")
SOME = error("outcome_unknown", "some of its steps may have run")
KILL_OF_ORDER, KILL_OF_SHIP = worker("kill", 3.5), worker("kill", 3.5, pid=2)


def found(answer, runs, faults=(), before=(), **call):
    calls = [Call("mine", ORDER, requests=[*before, answered(answer)], **call)]
    return {each.kind for each in check(History(calls, runs, list(faults)))} - {"few successes"}


def test_an_order_may_start_again_but_no_step_that_took_effect():
    runs = [LOST, WHOLE, CHARGE, SHIP, MAIL]
    refused = replace(SHIP, started=2.5, ended=2.5, digest=None, changed_nothing=True)
    assert not found(RESULT, [*runs, refused])
    assert "second start" in found(RESULT, [*runs, replace(CHARGE, started=2.2, ended=2.4)])


def test_a_repeat_without_a_key_does_no_step_again():
    first = replace(CHARGE, call_id="first", started=0.2, ended=0.3)
    runs = [first, WHOLE, CHARGE, SHIP, MAIL]
    assert found(RESULT, runs, [BRIDGE_KILL], [DROPPED]) == {"repeat ran again"}
    assert not found(RESULT, runs, before=[Request("bridge 0", 0, 0.4, "crossed")])


@pytest.mark.parametrize(
    "steps",
    [[SHIP], [CHARGE, MAIL], [replace(CHARGE, started=8), SHIP], [replace(CHARGE, ended=4), SHIP]],
)
def test_a_step_starts_only_after_the_one_before(steps):
    assert "steps out of order" in found(SOME, steps)


@pytest.mark.parametrize(
    ("answer", "steps"),
    [
        (RESULT, [CHARGE, SHIP]),
        (result("charge", "ship"), [CHARGE, SHIP]),
        (result("charge", "another", "mail"), [CHARGE, SHIP, MAIL]),
    ],
)
def test_a_result_has_the_value_of_every_step(answer, steps):
    assert found(answer, [WHOLE, *steps]) == {"result without its steps"}


@pytest.mark.parametrize(
    ("answer", "true", "false"),
    [
        (error("failed", "of its steps, charge ran"), [CHARGE], [CHARGE, SHIP]),
        (error("failed", "of its steps, charge, ship ran"), [CHARGE, SHIP], [CHARGE]),
        (error("failed", "of its steps, charge, ship ran"), [CHARGE, SHIP], [CHARGE, CUT_SHIP]),
        (IN_DOUBT, [CHARGE, CUT_SHIP], [CHARGE, SHIP, MAIL]),
        (
            error("outcome_unknown", "of its steps, charge ran, and later steps may have run"),
            [CHARGE, SHIP, MAIL],
            [],
        ),
    ],
)
def test_an_error_names_the_steps_that_ran_and_no_others(answer, true, false):
    assert "steps misreported" not in found(answer, true)
    assert "steps misreported" in found(answer, false)


def test_a_step_in_doubt_makes_the_outcome_unknown():
    assert found(replace(IN_DOUBT, error="failed"), [CHARGE, SHIP]) == {"steps misreported"}


@pytest.mark.parametrize("text", ["it did not run", "a repeat would do no harm"])
def test_an_order_is_called_harmless_only_if_no_step_ran(text):
    assert found(error("timeout", text), [CHARGE]) == {"ran after all"}
    assert not found(error("timeout", text), [])


def test_an_unknown_outcome_takes_the_loss_of_a_steps_worker_or_of_three():
    assert not found(IN_DOUBT, [LOST, CHARGE, CUT_SHIP], [KILL_OF_SHIP])
    for answer in (IN_DOUBT, SOME):
        assert found(answer, [LOST, CHARGE, SHIP], [KILL_OF_ORDER]) == {"unexplained unknown"}
    assert not found(SOME, [LOST, CHARGE], [worker("kill", n, pid=n) for n in (1, 3, 4)])


def test_later_steps_are_in_doubt_only_after_the_order_has_lost_its_worker():
    def stopped(steps):
        said = f"order stopped at its call of ship; of its steps, {steps}"
        return replace(SOME, text=f"{said}, and later steps may have run; so tell the user.")

    in_ship, at_ship = stopped("charge ran and ship may have run"), stopped("charge ran")
    runs = [LOST, CHARGE, CUT_SHIP]
    assert not found(in_ship, runs, [KILL_OF_ORDER, KILL_OF_SHIP])
    assert not found(at_ship, [LOST, CHARGE], [KILL_OF_ORDER])
    again = [*runs, replace(LOST, pid=3, started=15)]
    assert not found(in_ship, again, [PARTITION, KILL_OF_SHIP])
    assert found(in_ship, runs, [PARTITION, KILL_OF_SHIP]) and found(in_ship, again, [KILL_OF_SHIP])
    at_charge = replace(SOME, text=f"order stopped at its call of charge; {SOME.text}")
    assert not found(at_charge, [LOST], [KILL_OF_ORDER]) and found(at_charge, [LOST])
    for answer, kill in (
        (in_ship, KILL_OF_ORDER),
        (in_ship, KILL_OF_SHIP),
        (at_ship, KILL_OF_SHIP),
    ):
        assert "unexplained unknown" in found(answer, runs, [kill])


def test_a_worker_that_was_taken_for_dead_ends_an_order_only_if_another_was_lost_too():
    answer = replace(SOME, text=f"this worker has lost the call of order; {SOME.text}")
    hole = worker("black-hole", 3, seconds=14)
    assert found(answer, [LOST, CHARGE], [hole]) == {"unexplained unknown"}
    assert not found(answer, [LOST, CHARGE], [hole, worker("kill", 20, pid=3)])


def test_a_step_that_finds_no_room_is_in_doubt_only_after_a_bridge_was_lost():
    answer = replace(IN_DOUBT, text=f"ship has no room left on the broker's disk; {IN_DOUBT.text}")
    assert not found(answer, [LOST, CHARGE], [BRIDGE_KILL, FULL_DISK])
    for faults in (
        [BRIDGE_KILL],
        [FULL_DISK],
        [FULL_DISK, replace(BRIDGE_KILL, began=25, ended=26)],
    ):
        assert found(answer, [LOST, CHARGE], faults) == {"unexplained unknown"}
    assert found(IN_DOUBT, [LOST, CHARGE], [BRIDGE_KILL, FULL_DISK]) == {"unexplained unknown"}


def test_an_order_that_lost_only_its_own_worker_is_finished():
    stopped = error("failed", "of its steps, charge ran")
    runs, faults = [LOST, CHARGE], [KILL_OF_ORDER]
    assert found(stopped, runs, faults, aim="before ship") == {"order not finished"}
    assert not found(stopped, runs, [*faults, BRIDGE_KILL], aim="before ship")


def test_aimed_kills_must_hit_every_point():
    def missed(aims):
        calls = [
            Call(aim, ORDER, caller="ambushed", aim=aim, requests=[answered(SOME)]) for aim in aims
        ]
        findings = check(History(calls, [], [replace(KILL_OF_ORDER, is_aimed=True)]))
        return [each.detail for each in findings if each.kind == "fault did not bite"]

    assert not missed(AIMS)
    assert missed(AIMS.keys() - {"during ship"}) == ["no aimed kill met an order during ship"]
