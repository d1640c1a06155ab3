"""The rule by which tools and callers share a budget."""

import math
from collections import Counter

from toolbus.stores.room import Room

ADA, BOB, OTHER = ("pay", "ada"), ("pay", "bob"), ("other", "ada")


def room_with(held, used=None, left=math.inf):
    return Room.measured("ledger", 1000, used or sum(held.values()), Counter(held), left)


def flood(held, party):
    while room_with(held).takes(party, 1):
        held[party] += 1
    return held[party]


def test_each_flood_leaves_room_for_the_next():
    held = Counter()
    assert [flood(held, each) for each in (ADA, BOB, OTHER)] == [751, 93, 118]
    assert room_with(held).takes(("third", "ada"), 10)


def test_one_tool_with_many_callers_leaves_room_for_other_tools():
    held = Counter()
    for number in range(50):
        flood(held, ("pay", str(number)))
    assert held.total() < 860 and flood(held, OTHER) > 100


def test_the_warning_comes_before_the_first_refusal():
    room = room_with({ADA: 610})
    assert (room.is_filling, room.filler, room.refused_tools) == (True, "pay", set())
    assert room.takes(ADA, 1) and not room.takes_reads(ADA) and room.takes_reads(OTHER)


def test_a_store_over_its_budget_refuses_only_the_tool_that_overran_it():
    room = room_with({ADA: 3000})
    assert room.refused_tools == {"pay"} and not room.takes(BOB, 1) and room.takes(OTHER, 100)


def test_data_from_before_the_budgets_stops_nobody_while_the_broker_has_room():
    assert room_with({}, used=3000).takes(ADA, 100)
    assert not room_with({}, used=3000, left=50).takes(ADA, 100)
