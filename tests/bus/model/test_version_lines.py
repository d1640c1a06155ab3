"""Which versions promise not to break each other."""

import pytest

from toolbus.model.versions import Version, line_of, next_line


@pytest.mark.parametrize(
    ("version", "line", "following"),
    [("1.4.2", "1", "2.0.0"), ("0.3.1", "0.3", "0.4.0"), ("2.0.0-rc.1+build", "2", "3.0.0")],
)
def test_a_line_ends_where_a_caret_range_does(version, line, following):
    assert (line_of(Version(version)), str(next_line(Version(version)))) == (line, following)
