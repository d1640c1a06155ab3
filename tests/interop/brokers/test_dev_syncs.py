"""`toolbus dev` puts each write on the disk where its nats-server can, and cuts none short."""

import os

import pytest

from tests.rig import free_port, program
from tests.rig.clients import TASKS, http_client
from tests.rig.setups.dev import dev, scripted
from tests.rig.setups.doctor import doctor, own_broker


@pytest.mark.parametrize(
    ("broker", "args", "syncs", "warns"),
    [
        ("current", [], True, False),
        ("current", ["--no-data"], False, False),
        ("oldest", [], False, True),
    ],
)
async def test_what_is_kept_is_synced(rig, broker, args, syncs, warns):
    (rig.folder / "bin").mkdir()
    port = free_port()
    script = f'#!/bin/sh\nexec {program("nats-server-" + broker)} -m {port} "$@"'
    rig.write("bin/nats-server", script).chmod(0o755)
    bus = await dev(rig, *args, env={"PATH": f"{rig.folder}/bin{os.pathsep}{os.environ['PATH']}"})
    async with http_client() as http:
        settings = (await http.get(f"http://127.0.0.1:{port}/varz")).json()["jetstream"]["config"]
    assert settings.get("sync_always", False) == syncs
    assert ("power loss" in bus.log) == warns


async def test_the_doctor_names_a_broker_that_cannot_sync(rig):
    await own_broker(rig, "nats-server-oldest")
    assert (await doctor(rig)).says("broker", "warning", "cannot sync")


async def test_it_stops_only_once_a_task_that_writes_has_finished(rig):
    rig.config('[bridge]\ntask_after = "100ms"')
    bus = await scripted(rig)
    await bus.call("write", {"tag": "long", "script": {"write": ["sleep 13"]}}, TASKS)
    await rig.noted(tag="long")
    assert await bus.stop() == 0
    assert [each["event"] for each in rig.journal(tag="long")] == ["start", "end"]
