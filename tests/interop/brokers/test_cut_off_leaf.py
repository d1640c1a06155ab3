"""A worker whose leaf node loses the hub, while the bridge and another worker are on the hub."""

from tests.rig import error_kind, text
from tests.rig.setups.leaves import leaf_rig


async def test_its_write_does_not_run_again_and_it_comes_back(tmp_path):
    async with leaf_rig(tmp_path, "nats-server-current") as rig:
        on_leaf = rig.worker("paying_tools.py")
        rig.nats = rig.broker.url
        bridge = await rig.bridge().offers("pay")
        call = bridge.begin("pay", {"tag": "a", "gate": True})
        await rig.noted(event="charge")
        on_hub = rig.worker("paying_tools.py")
        await bridge.sees_workers(2)

        rig.link.cut()
        assert error_kind(await call) == "outcome_unknown"
        rig.write("a", "")
        await on_hub.stop()
        await rig.link.mend()
        await on_leaf.logged("Reached the JetStream domain")
        assert text(await bridge.call("pay", {"tag": "b"})).startswith("paid b")
        assert len(rig.journal(event="charge", tag="a")) == 1
