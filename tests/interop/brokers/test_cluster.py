"""Replicas, on three real servers."""

import pytest

from tests.rig import Broker, Rig, as_repeat, free_port, info, text, wait_for
from tests.rig.setups.confinement import CONFIG, LARGE, PASSWORDS, as_, written_users
from toolbus.model.names import lane_of


@pytest.fixture
def cluster(tmp_path):
    brokers, ports = [], [free_port() for _ in range(3)]
    routes = ", ".join(f"nats://127.0.0.1:{port}" for port in ports)

    def start(program, users="", env=None):
        for port in ports:
            peers = f"name: c, listen: 127.0.0.1:{port}, routes: [{routes}]"
            config = f"server_name: s{port}\ncluster {{{peers}}}\n{users}"
            brokers.append(Broker(tmp_path / str(port), program, config, env=env))
        rig = Rig(tmp_path, brokers[0])
        rig.nats = ",".join(broker.url for broker in brokers)
        rig.config("[bus]\nreplicas = 3")
        return rig

    yield start
    for broker in brokers:
        broker.kill()


async def test_every_stream_is_replicated_and_outlives_a_server(cluster):
    with cluster("nats-server-current") as rig:
        rig.worker("scripted.py", env={"TOOLS": "write"})
        bridge = await rig.bridge().offers("write")
        call = ("write", {"tag": "once"}, {"toolbus/idempotency-key": "k"})
        first = await bridge.call(*call)
        async with rig.broker.jetstream() as js:
            assert {each.config.num_replicas for each in await js.streams_info()} == {3}
        rig.broker.kill()
        assert await bridge.call(*call) == as_repeat(first)
        assert text(await bridge.call("write", {"tag": "next"})) == "write did next"
        # A tool in a lane that nothing has used, while a server is missing.
        assert lane_of("", "read") != lane_of("", "write")
        rig.worker("scripted.py", env={"TOOLS": "read"})
        await bridge.offers("read")
        assert text(await bridge.call("read", {"tag": "new"})) == "read did new"


async def test_confined_workers_serve_through_any_server(cluster, tmp_path):
    with cluster("nats-server-current", written_users(tmp_path), PASSWORDS) as rig:
        rig.namespace = "bus"
        rig.config(f"{CONFIG}\n[bus]\nreplicas = 3")
        for group in ("shop", "bank"):
            rig.worker("confined_tools.py", env=as_(group, TOOLS="", SIZED=f"{group}_echo"))
        bridge = await rig.bridge(env=as_("bridge")).offers("shop_echo", "bank_echo")
        arguments = {"text": LARGE, "missing_at": "shop_echo"}
        assert info(await bridge.call("shop_echo", arguments))["served_by"] == "bank_echo"
        rig.broker.kill()
        assert text(await bridge.call("shop_echo", {"text": "on"})) == "shop_echo on"


async def test_a_version_that_is_unsafe_as_a_cluster_is_refused(cluster):
    with cluster("nats-server-oldest") as rig:
        status, _, said = await rig.run("bridge", "--port", free_port(), *rig.options)
    assert status == 1 and "Refusing nats-server 2.9.10" in said and "2.11.2" in said


async def test_a_backup_moves_a_bus_into_a_cluster_and_out_again(cluster, tmp_path):
    async def done(rig, *command):
        status, out, err = await rig.run(*command, *rig.options)
        assert status == 0, out + err
        return out

    with cluster("nats-server-current") as rig:
        call, servers = ("write", {"tag": "once"}, {"toolbus/idempotency-key": "k"}), rig.nats
        before, after = (rig.adopt(Broker(tmp_path / n, "nats-server-current")) for n in "ab")
        rig.nats = before.url
        rig.config("")
        rig.worker("scripted.py", env={"TOOLS": "write"})
        first = await (await rig.bridge().offers("write")).call(*call)
        await done(rig, "backup", "single")

        for url, replicas, source in ((servers, 3, "single"), (after.url, 1, "of-3")):
            rig.nats = url
            rig.config(f"[bus]\nreplicas = {replicas}")
            await done(rig, "restore", source)
            assert f"streams have replicas = {replicas}" in await done(rig, "doctor")
            await done(rig, "backup", f"of-{replicas}")
            rig.worker("scripted.py", env={"TOOLS": "write"})
            assert await (await rig.bridge().offers("write")).call(*call) == as_repeat(first)
        assert len(rig.journal(event="start")) == 1


async def test_the_doctor_finds_too_few_replicas_and_a_lost_server(cluster):
    async def doctor():
        return (await rig.run("doctor", *rig.options))[1]

    async def misses_the_server():
        return "are offline" in await doctor()

    with cluster("nats-server-current") as rig:
        await wait_for(rig.bridge().is_ready, 60)
        rig.config("")
        assert "replicas is 1, but streams have 3" in await doctor()
        rig.namespace, namespace = "other", rig.namespace
        assert "the loss of one server can stop the bus" in await doctor()
        rig.namespace = namespace
        await rig.broker.stop()
        await wait_for(misses_the_server, 60)
