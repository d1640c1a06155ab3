"""The bus learns how much the broker lets it store."""

import pytest

from tests.rig.setups.limited import account, limited_rig, opened

MIB = 1 << 20


async def test_the_servers_limit_is_found_and_nothing_is_changed(tmp_path, nats_server):
    async with (
        limited_rig(tmp_path, nats_server, "", "max_file_store: 100MB") as rig,
        opened(rig, "bridge") as bus,
        rig.broker.jetstream() as js,
    ):
        before = (await bus.history.stream.info())["config"]
        assert bus.disk.limit == pytest.approx(100 * MIB, rel=0.01)
        assert bus.disk.usage["ledger"].budget == pytest.approx(16 * MIB, rel=0.01)

        # What others in the account reserve is not in use yet, but what they store is.
        await js.add_stream(name="theirs", max_bytes=90 * MIB)
        for _ in range(50):
            await js.publish("theirs", bytes(MIB - 1000))
        await bus.disk.review()
        assert bus.disk.limit == pytest.approx(100 * MIB, rel=0.01)
        assert bus.disk.usage["ledger"].budget == pytest.approx(8 * MIB, rel=0.02)
        assert (await bus.history.stream.info())["config"] == before
        assert before["max_bytes"] == -1


async def test_an_accounts_limit_comes_first_and_is_followed(tmp_path, nats_server):
    async with (
        limited_rig(tmp_path, nats_server, account("max_file: 10MB")) as rig,
        opened(rig, "bridge") as bus,
    ):
        assert bus.disk.limit == 10 * MIB
        await rig.broker.reload(account("max_file: 20MB"))
        await bus.disk.read()
        assert bus.disk.limit == 20 * MIB


async def test_an_account_that_wants_sizes_learns_the_servers_limit(tmp_path, nats_server):
    config = account("max_bytes_required: true")
    async with (
        limited_rig(tmp_path, nats_server, config, "max_file_store: 2GB") as rig,
        opened(rig, "bridge") as bus,
    ):
        assert bus.disk.limit == pytest.approx(2048 * MIB, rel=0.01)
