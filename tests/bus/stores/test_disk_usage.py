"""The rule by which tools and callers share a budget."""

import math
from collections import Counter

from toolbus.stores.disk_usage import Usage

ADA, BOB, OTHER = ("pay", "ada"), ("pay", "bob"), ("other", "ada")


def usage_with(held, used=None, left=math.inf, old=0):
    return Usage.measured("ledger", 1000, used or sum(held.values()), Counter(held), left, old)


def flood(held, party):
    while usage_with(held).takes(party, 1):
        held[party] += 1
    return held[party]


def test_each_flood_leaves_room_for_the_next():
    held = Counter()
    assert [flood(held, each) for each in (ADA, BOB, OTHER)] == [751, 93, 118]
    assert usage_with(held).takes(("third", "ada"), 10)


def test_one_tool_with_many_callers_leaves_room_for_other_tools():
    held = Counter()
    for number in range(50):
        flood(held, ("pay", str(number)))
    assert held.total() < 860 and flood(held, OTHER) > 100


def test_the_warning_comes_before_the_first_refusal():
    usage = usage_with({ADA: 610})
    assert (usage.is_filling, usage.filler, usage.refused_tools) == (True, "pay", set())
    assert usage.takes(ADA, 1) and not usage.takes_reads(ADA) and usage.takes_reads(OTHER)


def test_a_store_over_its_budget_refuses_only_the_tool_that_overran_it():
    usage = usage_with({ADA: 3000})
    assert usage.refused_tools == {"pay"} and not usage.takes(BOB, 1) and usage.takes(OTHER, 100)


def test_only_what_is_nobodys_and_new_is_passing():
    usage = usage_with({ADA: 100}, used=900)
    usage.settled = 300
    assert usage.passing == 500


def test_data_from_before_the_budgets_stops_nobody_while_the_broker_has_room():
    assert usage_with({}, used=3000, old=3000).takes(ADA, 100)
    assert not usage_with({}, used=3000, left=50, old=3000).takes(ADA, 100)


def test_newer_data_that_is_nobodys_stops_the_store_at_its_budget():
    assert usage_with({}, used=900).free == 100
    usage = usage_with({}, used=3150, old=3000)
    assert not usage.takes(ADA, 1) and "All calls that would add to it are refused" in usage.summary
