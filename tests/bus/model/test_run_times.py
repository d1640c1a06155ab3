"""How late an attempt may start, for a call that came at 1000 and must end by 1005."""

import math

import pytest

from toolbus.model.outcomes import Attempt
from toolbus.model.run_times import RunTimes


def after(*seconds, asking=0.0, is_cut_off=False):
    run_times = RunTimes()
    for each in seconds:
        run_times.note(Attempt("tool", "worker", 990, seconds=each, asking=asking), is_cut_off)
    return run_times


def time_needed(run_times, **options):
    return 1005 - run_times.latest_start(1000, 1005, 1000, **options)


def test_the_margin_shrinks_as_the_evidence_grows():
    one, few, many = (time_needed(after(*[1.0] * count)) for count in (1, 5, 200))
    assert 2.5 > one > few > many > 1.1


def test_the_tail_decides_but_not_a_rare_outlier():
    uneven = after(*[0.5] * 160, *[3.0] * 40)
    assert time_needed(uneven) > 3
    assert time_needed(uneven, risk=0.5) < 1
    assert time_needed(after(*[0.5] * 199, 3.0)) < 1


def test_a_call_that_has_not_waited_is_always_tried():
    assert after(4.4).latest_start(1000, 1005, 1000) == 1000.5


def test_runs_that_would_never_have_fitted_say_nothing():
    assert after(8.0).latest_start(1000, 1005, 1000) == math.inf
    assert time_needed(after(0.5, 8.0)) == time_needed(after(0.5))


def test_an_attempt_that_was_cut_off_would_have_needed_more():
    cut_off = after(1.0, is_cut_off=True)
    assert time_needed(cut_off) > time_needed(after(1.0))
    assert cut_off.mean(1000) is None


def test_the_wait_for_a_persons_answer_is_not_the_tools():
    assert after(4.0, asking=3.5).mean(1000) == pytest.approx(0.5)


def test_old_runs_are_forgotten():
    assert after(1.0).latest_start(1300, 1305, 1300) == math.inf
