"""Which exceptions speak of a call's values, and which of a sick service.

test_breaker.py follows some of each kind through the bus.
"""

import pytest

from tests.fixtures.picky_tools import ACTS
from toolbus.model.outcomes import Failure
from toolbus_workers.runtime.failures import Outage, Rejection, classify

OF_VALUES = ["number", "key", "zone", "zero", "json", "file", "row", "404", "wrapped"]
BLAMED = {
    **dict.fromkeys(OF_VALUES, Rejection),
    **dict.fromkeys(["500", "401", "refused", "disguised"], Outage),
    **dict.fromkeys(["own", "garbled"], Failure),
}


@pytest.mark.parametrize("act", BLAMED)
def test_what_a_tool_raises_is_put_down_to_its_cause(act):
    with pytest.raises(Exception) as raised:
        ACTS[act]("pear")
    assert classify(raised.value, {"act": act, "value": "pear"}) is BLAMED[act]
