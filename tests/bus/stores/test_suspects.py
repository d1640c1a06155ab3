"""The calls that are suspected of crashing workers."""

import pytest

from tests.rig import wait_for
from tests.rig.calls import new_call


@pytest.fixture
def rig(lone_rig):
    return lone_rig


async def test_a_call_is_cleared_without_waiting_for_the_broker(rig, bus):
    """A wait could pass the deadline, and so lose the answer of a tool that has run."""
    call = new_call()
    await bus.suspects.add(call)
    assert bus.suspects.like(call)
    rig.broker.freeze()
    bus.suspects.clear(call)
    assert not bus.suspects.like(call)
    rig.broker.thaw()

    async def is_cleared_for_all():
        record, _ = await bus.suspects.read(call.link.tool)
        return not record.calls

    await wait_for(is_cleared_for_all)
