"""The tests of confined workers again, on the current nats-server."""

import pytest

from tests.system.test_confined_workers import *  # noqa: F403


@pytest.fixture(scope="module")
def nats_server():
    return "nats-server-current"
