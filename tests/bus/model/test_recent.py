"""Which entry a bounded mapping drops."""

from toolbus.model.recent import Recent


def test_the_oldest_entry_goes_and_only_moving_one_makes_it_newer():
    recent = Recent(2)
    for number, key in enumerate("abac"):
        recent.put(key, number)
    assert recent == {"b": 1, "c": 3}
    recent.move_to_end("b")
    recent.put("d", 4)
    assert list(recent) == ["b", "d"]
