"""Evidence fits the room that it is given, and keeps what says most."""

import pytest

from toolbus.model.evidence import Evidence

LINES = "\n".join(f"line {number}" for number in range(2000))


@pytest.mark.parametrize("room", [150, 300, 512, 1000, 5000])
@pytest.mark.parametrize("text", ["x" * 9000, '\x01é"😀' * 3000, LINES])
def test_it_fits_its_room_as_json(room, text):
    fitted = Evidence(text, text, text, like="0" * 44).within(room)
    assert fitted.size <= room and fitted.is_cut


def test_the_ends_are_kept():
    fitted = Evidence(f"KeyError: {'x' * 9000} at last", LINES, LINES).within(1000)
    assert fitted.message.startswith("KeyError: x") and fitted.message.endswith("x at last")
    for text in (fitted.traceback, fitted.stderr):
        assert text.startswith("[…]\nline 19") and text.endswith("line 1998\nline 1999")


def test_without_room_it_only_says_that_it_was_cut():
    assert Evidence("message", LINES).within(-5) == Evidence(is_cut=True)
