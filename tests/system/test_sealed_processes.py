"""Sensitive arguments stay sealed as processes come and go, and those leave no core dump."""

import resource
import secrets

import pytest

from tests.rig import probe, text, wait_for
from tests.rig.clients import TASKS
from tests.rig.setups.probed import CONFIG, TOOLS, Fleet


@pytest.fixture
def marker():
    return f"marker{secrets.token_hex(8)}"


async def test_when_inherited_and_relayed_to_a_busy_mount_and_after_its_end(rig, marker):
    servers = {"mcpServers": {"notebook": rig.server("notebook_server.py", prefix="")}}
    options = rig.write("mcp.json", servers), "--slots-per-tool", "1"
    fleet = Fleet(rig, *options)
    for worker in (fleet.worker, fleet.start("second worker", *options)):
        await worker.logged("Serving")
    first = await rig.bridge(token="root").offers("write")
    await fleet.bridge.offers("write")
    await first.call("write", {"text": "This ties the caller to one worker."})
    await first.call("write", {"until": "go"}, TASKS)
    await rig.noted(until="go")
    await first.call("write", {"pin_code": marker}, TASKS)
    # The heir of this parked call knows nothing of the running one, and so sends it on.
    first.kill()

    async def is_in_a_waiting_room():
        found = [await probe.holders(port, "JS.ACK") for port in fleet.ports.values()]
        return "Delivery < Arrival < dict" in str(found)

    await wait_for(is_in_a_waiting_room)
    await fleet.assert_sealed(marker, fleet.ports)
    rig.write("go", "")
    await rig.noted(event="end", pin_code=marker)
    await fleet.assert_sealed(marker, fleet.ports)


STAMPING = """
from toolbus_bridge import Hooks
hooks = Hooks()

@hooks.around("*_paced", "plain_first")
async def stamp(call, proceed):
    return await proceed(call.replace(arguments={"tag": call.arguments["tag"] + "!"}))
"""


@pytest.mark.parametrize("tool", ["marked_paced", "plain_first"])
async def test_while_a_hook_that_has_changed_them_waits(rig, marker, tool):
    """Only its fallback marks the second tool's argument."""
    fleet = Fleet(rig)
    await fleet.bridge.offers(*TOOLS.split())
    rig.write("rules.py", STAMPING)
    rig.config(CONFIG.replace("[bridge]", '[bridge]\nhooks = ["rules.py"]'))
    await fleet.bridge.logged("Reloaded the hooks")
    assert text(await fleet.bridge.call(tool, {"tag": "first"})).endswith("first!")
    call = fleet.bridge.begin(tool, {"tag": marker})
    await fleet.waiting(tool, "turn", 1)
    await fleet.assert_sealed(marker)
    call.cancel()


async def test_no_core_dump_after_the_first_such_call_nor_a_leak_without_a_worker(rig, marker):
    fleet = Fleet(rig)
    await fleet.bridge.offers(*TOOLS.split())
    await fleet.bridge.call("plain_paced", {"tag": "harmless"})
    for port in fleet.ports.values():
        state = await probe.core_dumps(port)
        assert state["limit"] == resource.getrlimit(resource.RLIMIT_CORE)[1]
        assert state.get("dumpable", 1) == 1
    await fleet.bridge.call("marked_running", {"tag": "secret"})
    for port in fleet.ports.values():
        assert set((await probe.core_dumps(port)).values()) == {0}

    await fleet.worker.stop()
    call = fleet.bridge.begin("marked_running", {"tag": marker})
    await fleet.waiting("marked_running", "no_worker", 1)
    await fleet.assert_sealed(marker, ["bridge"])
    fleet.worker.start()
    assert text(await call) == f"marked_running did {marker}"
