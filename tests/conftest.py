import signal

import pytest

from tests.rig import ROOT, Broker, Rig
from tests.rig.tracebacks import watch
from toolbus.bus import Bus
from toolbus.config.config_file import Config

SLOW_FILES = [
    "cli/test_batch_at_scale.py",
    "workers/sources/mcp/test_affinity_faults.py",
    "system/verdict/test_random_outages.py",
    "system/test_long_calls.py",
    "system/inner/test_inner_faults.py",
    "system/inner/test_inner_rules.py",
    "system/inner/test_inner_calls.py",
    "system/inner/test_inner_paths.py",
    "system/inner/test_inner_restore.py",
    "system/verdict/test_lost_tools.py",
    "system/verdict/test_full_broker.py",
    "system/verdict/test_verdict.py",
    "workers/runtime/test_blocked_loops.py",
    "workers/sources/mcp/test_own_keys.py",
    "workers/sources/mcp/test_own_processes.py",
    "system/test_broker_faults.py",
    "workers/runtime/test_crashing_calls.py",
    "system/confinement/test_confined_workers.py",
    "bridge/calls/repeats/test_repeats.py",
    "workers/runtime/test_timed_out_writes.py",
    "bus/stores/test_payloads.py",
    "workers/runtime/test_registration.py",
    "system/test_slow_network.py",
    "system/test_lost_workers.py",
    "bus/broker/test_account_limits.py",
    "system/test_leaf_links.py",
    "bridge/operations/test_ended_calls.py",
    "bridge/operations/test_expected_waits.py",
    "system/test_leaf_nodes.py",
    "bus/stores/queues/test_lanes.py",
    "system/test_worker_faults.py",
    "bridge/calls/repeats/test_delivery.py",
    "bridge/http/test_slow_peers.py",
    "bridge/http/test_large_calls.py",
    "system/test_lifecycle.py",
    "system/test_rolling_deploys.py",
    "workers/test_reloading.py",
    "cli/test_dev_reloading.py",
    "bridge/operations/test_controls.py",
    "system/test_sealed_arguments.py",
    "system/test_sealed_processes.py",
    "bridge/calls/repeats/test_repeats_by_caller.py",
    "workers/runtime/test_error_kinds.py",
    "bridge/access/test_identity.py",
    "bridge/catalog/test_succession.py",
    "bridge/catalog/test_versions.py",
    "workers/sources/mcp/test_lazy_mounts.py",
    "workers/runtime/test_limits.py",
    "bridge/calls/turns/test_fair_turns.py",
    "workers/sources/mcp/test_mount_processes.py",
    "workers/sources/mcp/test_failing_lists.py",
    "workers/sources/mcp/test_lost_sessions.py",
    "bridge/catalog/test_absent_tools.py",
    "bridge/calls/cache/test_hits.py",
    "bridge/calls/cache/test_emptying.py",
    "bridge/calls/cache/test_runs.py",
    "bridge/access/test_approval_waits.py",
    "bridge/access/test_approved_calls.py",
    "bridge/calls/fitting/test_max_result.py",
    "bridge/hooks/test_hook_files.py",
    "cli/test_batch_faults.py",
    "cli/test_batch_pace.py",
    "cli/test_batch.py",
    "cli/test_batch_setbacks.py",
]
"""Those that take 15 seconds or more, roughly the longest first."""


@pytest.fixture(scope="session")
def shared_broker(tmp_path_factory):
    broker = Broker(tmp_path_factory.mktemp("broker"))
    yield broker
    broker.kill()


@pytest.fixture(
    scope="module",
    params=["nats-server", pytest.param("nats-server-current", marks=pytest.mark.interop)],
)
def nats_server(request):
    """The broker's program, for tests that the interop suite runs again on the current one."""
    return request.param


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


def _fail_for_tracebacks():
    if reports := watch.unexpected():
        advice = "If a tool raises this on purpose, say so with `expect_traceback`."
        pytest.fail("\n\n".join([*reports, advice]), pytrace=False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    result = yield
    _fail_for_tracebacks()
    return result


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown():
    try:
        return (yield)
    finally:
        try:
            _fail_for_tracebacks()
        finally:
            watch.expected.clear()


def pytest_configure(config):
    # A shell's background job ignores Ctrl-C, and so would every process that a test starts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line("markers", "interop: belongs to `make test-interop`, not `make test`")


def pytest_itemcollected(item):
    if item.path.is_relative_to(ROOT / "tests/interop"):
        item.add_marker("interop")


def pytest_collection_modifyitems(items):
    """Files that mostly wait start first, so that the others can use the processors meanwhile."""
    places = {ROOT / "tests" / file: place for place, file in enumerate(SLOW_FILES)}
    assert all(path.exists() for path in places), "a file in SLOW_FILES has moved"
    items.sort(key=lambda item: places.get(item.path, len(places)))
