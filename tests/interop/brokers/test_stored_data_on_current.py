"""Stored data again, on the current nats-server, with the test that has to wait."""

import pytest

from tests.rig import error_kind
from tests.stored.clients import task_result
from tests.system.test_stored_data import *  # noqa: F403


@pytest.fixture(scope="module")
def nats_server():
    return "nats-server-current"


async def test_a_call_whose_worker_died_does_not_run_again(bus):
    assert error_kind(await task_result(bus.bridge, bus.told["running"])) == "outcome_unknown"
    assert not bus.rig.journal(text="hang")
