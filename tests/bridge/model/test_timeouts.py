"""What a bridge concludes from the ages at which a client's requests leave."""

import math

import pytest

from toolbus_bridge.model.timeouts import ClientTimeout


def after_leaving(*ages, apart=1.0):
    timeout = ClientTimeout()
    for number, age in enumerate(ages):
        timeout.note_left(age, 1000 + number * apart)
    return timeout


def test_three_requests_that_leave_at_one_age_show_a_timer_for_ten_minutes():
    timeout = after_leaving(5.0, 5.1, 4.95)
    assert (timeout.seconds(1600), timeout.seconds(1603)) == (5.0, math.inf)


@pytest.mark.parametrize(
    ("ages", "apart"),
    [((5, 5), 2), ((5, 9, 5, 2, 5), 1), ((5, 5, 5, 5), 0.1), ((5, 5, 5), 700)],
    ids=["too few", "a person's moods", "one crash", "far apart"],
)
def test_other_departures_show_none(ages, apart):
    assert after_leaving(*ages, apart=apart).seconds(1000 + len(ages) * apart) == math.inf


def test_a_request_that_stays_longer_refutes_the_guess():
    timeout = after_leaving(5, 5, 5)
    timeout.note_stayed(4.8, 1003)
    assert timeout.seconds(1003) == 5
    timeout.note_stayed(8, 1004)
    for now in (1005, 1006, 1007, 1008):
        timeout.note_left(5, now)
    assert timeout.seconds(1008) == math.inf


def test_a_new_timer_replaces_the_old_one():
    assert after_leaving(5, 5, 5, 20, 20, 20).seconds(1006) == 20
