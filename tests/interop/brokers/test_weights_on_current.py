"""The tests of weights again, on the current nats-server."""

import pytest

from tests.bus.stores.test_weights import *  # noqa: F403


@pytest.fixture(scope="module")
def nats_server():
    return "nats-server-current"
