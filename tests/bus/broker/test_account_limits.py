"""Bridges and workers on an account with limits: they fit within them, or name them."""

import json

import pytest

from tests.rig import wait_for
from tests.rig.setups.doctor import doctor
from tests.rig.setups.limited import NAMES, TOOLS, account, answer_all, limited_rig

HOSTED = """
    max_streams: 20, max_consumers: 50, max_ack_pending: 100, max_mem: 0
    max_file: 300MB, disk_max_stream_bytes: 40MB, max_bytes_required: true
"""
WORDY = """
import secrets

def wordy() -> None: ...
wordy.__doc__ = secrets.token_urlsafe(12_000)
tools.tool(wordy)
"""
SERVER = "limits { duplicate_window: '500ms', max_request_batch: 8 }"


async def test_all_tools_are_served_under_every_limit_at_once(tmp_path, nats_server):
    config = account(HOSTED, "max_payload: 128KB, max_subscriptions: 100, max_connections: 10")
    async with limited_rig(tmp_path, nats_server, config, SERVER) as rig:
        processes = [rig.worker(tmp_path / "tools.py"), rig.worker(tmp_path / "tools.py")]
        bridge = rig.bridge()
        await answer_all(bridge)
        await answer_all(bridge, NAMES[:1], "x" * 300_000)
        assert (await bridge.health())["status"] == "ok"
        found = await doctor(rig)
        assert found.status == 0, found
        assert found.says("broker", "ok", "max_streams = 20, max_consumers = 50")
        for process in (*processes, bridge):
            assert "WARNING" not in process.log and "ERROR" not in process.log


async def test_a_definition_over_max_payload_is_withheld(tmp_path, nats_server):
    async with limited_rig(tmp_path, nats_server, account(connections="max_payload: 8KB")) as rig:
        worker = rig.worker(rig.write("tools.py", TOOLS + WORDY))
        await answer_all(rig.bridge(), NAMES[:1], "x" * 20_000)
        await worker.logged("max_payload = 8192")
        assert "wordy is withheld" in worker.log


@pytest.mark.parametrize(
    ("tight", "roomy", "words"),
    [
        (
            account("max_streams: 15, max_consumers: 12"),
            account("max_streams: 15, max_consumers: 50"),
            "max_consumers = 12",
        ),
        (
            account(connections="max_subscriptions: 28"),
            account(connections="max_subscriptions: 100"),
            "28 subscriptions (max_subscriptions)",
        ),
    ],
    ids=["consumers", "subscriptions"],
)
async def test_what_does_not_fit_is_withheld_until_the_limit_is_raised(
    tmp_path, nats_server, tight, roomy, words
):
    async with limited_rig(tmp_path, nats_server, tight) as rig:
        worker, bridge = rig.worker(tmp_path / "tools.py"), await rig.bridge().offers()

        async def names_eight():
            return sum(words in each for each in (await bridge.health())["problems"]) == 8

        await wait_for(names_eight)
        assert (await bridge.health())["status"] == "degraded"
        served = await bridge.tools()
        assert len(served) == 12
        await answer_all(bridge, list(served))
        assert worker.log.count(words) == 8
        _, said, _ = await rig.run("status", "--json", "--url", bridge.base)
        assert sum(words in each for each in json.loads(said)["problems"]) == 8
        assert (await doctor(rig)).says("broker", "problem", words)

        await rig.broker.reload(roomy)
        await answer_all(bridge)
        assert (await bridge.health())["status"] == "ok"
