"""Which chunks of a restore are sent again."""

import io

import pytest

from toolbus.broker import snapshots
from toolbus.broker.connection import Connection
from toolbus.broker.login import Login
from toolbus.model.errors import BrokerError


@pytest.fixture
async def connection(rig):
    connection = Connection(rig.nats, "test", Login())
    await connection.open(30)
    yield connection
    await connection.close()


async def restore_disturbed(connection, stream, disturb):
    """Back up a stream of one message and restore it, with `disturb` sending the first chunk."""
    await connection.api(f"STREAM.CREATE.{stream}", {"name": stream, "subjects": [stream]})
    await connection.store(stream, b"kept")
    described = await snapshots.take(connection, stream, file := io.BytesIO())
    await connection.api(f"STREAM.DELETE.{stream}")
    request, disturbances = connection.request, [disturb]

    async def disturbed(subject, *args, **options):
        if subject.startswith("$JS.SNAPSHOT.RESTORE.") and disturbances:
            return await disturbances.pop()(request, subject, *args)
        return await request(subject, *args, **options)

    connection.request = disturbed
    await snapshots.load(connection, described, io.BytesIO(file.getvalue()))
    assert not disturbances


async def test_a_chunk_that_found_no_listener_is_sent_again(rig, connection):
    async def too_early(request, subject, chunk):
        return await request("nobody.listens", chunk)

    await restore_disturbed(connection, rig.namespace, too_early)
    async with rig.broker.jetstream() as js:
        assert (await js.get_msg(rig.namespace, 1)).data == b"kept"


async def test_a_chunk_that_may_have_arrived_is_not(rig, connection):
    async def answer_lost(request, subject, chunk):
        await request(subject, chunk)
        raise BrokerError("the connection to the broker was lost")

    with pytest.raises(BrokerError, match="was lost"):
        await restore_disturbed(connection, rig.namespace, answer_lost)
