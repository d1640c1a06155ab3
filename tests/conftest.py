import pytest

from tests.rig import Broker, Rig
from toolbus.bus import Bus
from toolbus.config.config_file import Config


@pytest.fixture(scope="session")
def shared_broker(tmp_path_factory):
    broker = Broker(tmp_path_factory.mktemp("broker"))
    yield broker
    broker.kill()


@pytest.fixture
def rig(tmp_path, shared_broker):
    with Rig(tmp_path, shared_broker) as rig:
        yield rig


@pytest.fixture
async def bus(rig):
    """A worker's connection, for tests of the bus's own parts."""
    bus = Bus(rig.nats, rig.namespace, Config(), "worker")
    await bus.open(apply_settings=False)
    yield bus
    await bus.close()


@pytest.fixture
def lone_rig(tmp_path):
    """A rig with a broker of its own, which the test may break."""
    with Rig(tmp_path) as rig:
        yield rig


@pytest.fixture(scope="module")
def module_rig(tmp_path_factory, shared_broker):
    with Rig(tmp_path_factory.mktemp("rig"), shared_broker) as rig:
        yield rig


def pytest_collection_modifyitems(items):
    """Files that mostly wait start first, so that the others can use the processors meanwhile."""
    slow = ("long_calls", "faults", "workers", "lifecycle", "mounts", "doctor")
    items.sort(key=lambda item: not item.path.stem.endswith(slow))
