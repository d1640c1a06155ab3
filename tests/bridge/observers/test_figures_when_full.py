"""A broker too full to store counts must not leave the figures at their last good values."""

import pytest

from tests.rig import error_kind, wait_for
from tests.rig.setups.small_disk import disk_alerts, small_bus


async def test_refusals_are_counted_and_no_store_is_said_to_have_room(tmp_path):
    async with small_bus(tmp_path, disk="5MB") as (rig, bridge), rig.broker.jetstream() as js:

        async def health():
            return (await bridge.get("/admin/overview")).json()["health"]

        await bridge.call("other", {"tag": "t"})
        assert (await health())["success_rate"] == 1
        await js.add_stream(name="theirs")
        for size in (100_000, 1000, 10):
            with pytest.raises(Exception, match="resource"):
                for _ in range(200):
                    await js.publish("theirs", bytes(size))
        await wait_for(lambda: disk_alerts(bridge))
        for _ in range(3):
            assert error_kind(await bridge.call("other", {"tag": "t"})) == "unavailable"
        seen = await health()
        assert (seen["success_rate"], seen["errors"]) == (0.25, {"unavailable": 3})
        assert "too full to store counts" in seen["warnings"][0]
        storage = (await bridge.get("/admin/storage")).json()
        assert not storage["stale"] and "The broker holds" in storage["cause"]
        states = {each["name"]: each["state"] for each in storage["stores"]}
        assert states["calls"] == "crowded_out" and "ok" not in states.values()
