"""What `toolbus doctor` can learn only from a current nats-server."""

from tests.rig import free_port
from tests.rig.setups.doctor import doctor, own_broker


async def test_a_broker_that_syncs_each_write_and_an_account_with_a_limit(rig):
    monitor = f"127.0.0.1:{free_port()}"
    account = "accounts { A { jetstream { max_file: 1MB }, users: [{ user: a, password: b }] } }"
    config = f"http: {monitor}\n{account}"
    await own_broker(rig, "nats-server-current", config=config, jetstream="sync_interval: always")
    rig.config('[nats]\nuser = "a"\npassword = "b"')
    async with rig.broker.jetstream(user="a", password="b") as js:
        await js.add_stream(name="filler", subjects=["filler"])
        await js.publish("filler", b"x" * 900_000)
    found = await doctor(rig, "--monitor", monitor)
    assert found.says("broker", "ok", "syncs each write")
    assert found.says("broker", "warning", "This account uses 0.9 MiB of 1.0 MiB")
    assert found.says("clocks", "ok", "This machine is within")
