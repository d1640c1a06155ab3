"""What a caller is told when a step refuses, before the tool has run and after."""

import pytest

from tests.rig.calls import new_call
from toolbus.model.errors import BrokerError, Kind
from toolbus_bridge.calls.steps.refusals import refusals
from toolbus_bridge.calls.submission import Submission
from toolbus_bridge.model.events import Events
from toolbus_bridge.model.refusal import RefusedError
from toolbus_bridge.model.results import sentence


async def told(error, is_followed):
    async def below(submission):
        submission.is_followed = is_followed
        raise error

    submission = Submission(None, None, None)
    submission.call = new_call()
    return sentence((await refusals(Events(), below, submission)).outcome)


@pytest.mark.parametrize("kind", [Kind.PERMISSION, Kind.VALIDATION])
async def test_a_write_that_was_sent_is_never_said_not_to_have_run(kind):
    assert "it did not run" in await told(RefusedError(kind, "was refused"), is_followed=False)
    assert "may have taken effect" in await told(
        RefusedError(kind, "was refused"), is_followed=True
    )


async def test_nor_when_the_broker_fails_afterwards():
    assert "it did not run" in await told(BrokerError(), is_followed=False)
    with pytest.raises(BrokerError):
        await told(BrokerError(), is_followed=True)
