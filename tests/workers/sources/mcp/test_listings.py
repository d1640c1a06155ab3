"""What is kept of a server's lists."""

import pytest

from toolbus_workers.sources.mcp.listings import ResourceShape, usable


@pytest.mark.parametrize(
    ("time", "is_kept"),
    [
        ("2026-01-02T03:04:05Z", True),
        ("2026-01-02T03:04:05.678+01:00", True),
        ("2026-01-02T03:04:05", False),
        ("yesterday", False),
    ],
)
def test_a_time_that_would_cost_the_typescript_client_its_list_is_left_out(time, is_kept):
    plain = {"name": "a", "uri": "file:///a"}
    dated = plain | {"annotations": {"lastModified": time}}
    assert usable([dated], ResourceShape, []) == [dated if is_kept else plain]
