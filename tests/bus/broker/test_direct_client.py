"""Our own way in and out of nats-py's client, held against that client's usual one."""

import asyncio

import nats
import nats.errors
import pytest

from tests.rig import wait_for

MESSAGES = [
    (b"", None),
    (b"a\r\nPUB b 0\r\n\r\n", None),
    (bytes(200_000), {"One": "1"}),
    ("é".encode(), {"One": "é: 1", "Two": ""}),
]


@pytest.fixture
async def other(rig):
    client = await nats.connect(rig.nats)
    yield client
    await client.close()


async def test_what_we_send_arrives_as_nats_py_would_send_it(bus, other):
    theirs = await other.subscribe(inbox := bus.connection.new_inbox())
    await other.flush()
    for data, headers in MESSAGES:
        bus.connection.publish(inbox, data, "back", headers)
    for data, headers in MESSAGES:
        message = await theirs.next_msg(10)
        assert (message.data, message.reply, message.headers) == (data, "back", headers)


@pytest.mark.parametrize("error", [ValueError, asyncio.CancelledError])
async def test_messages_are_heard_in_order_though_their_handler_fails(bus, other, caplog, error):
    heard = []

    def hear(message):
        heard.append((message.data, message.headers))
        raise error("the handler broke")

    await bus.connection.subscribe(inbox := bus.connection.new_inbox(), hear)
    await bus.connection.client.flush()
    for data, headers in MESSAGES:
        await other.publish(inbox, data, headers=headers)
    await wait_for(lambda: len(heard) == len(MESSAGES))
    assert heard == MESSAGES and "the handler broke" in caplog.text
    assert bus.connection.epoch == 0


async def test_a_handler_is_let_go_with_its_subscription(bus):
    handlers = bus.connection.client._handlers
    await bus.connection.subscribe(inbox := bus.connection.new_inbox(), print)
    assert print in handlers.values()
    await bus.connection.unsubscribe(inbox)
    assert print not in handlers.values()


@pytest.mark.parametrize("headers", [{"A": "1\r\nB: 2"}, {"A\n": "1"}, {"A": "1", "B": "\r"}])
async def test_a_header_cannot_bring_another(bus, headers):
    with pytest.raises(nats.errors.BadHeaderError):
        bus.connection.client.send("anywhere", b"", "", headers)


async def test_an_answer_to_nobody_is_dropped_and_the_connection_stays(bus, caplog):
    bus.connection.publish("", b"lost")
    await bus.connection.client.flush()
    assert "Dropped a message" in caplog.text and bus.connection.epoch == 0


async def test_the_requests_of_one_turn_share_a_write(bus, monkeypatch):
    transport, writes = bus.connection.client._transport, []
    write = transport.writelines
    monkeypatch.setattr(transport, "writelines", lambda data: write(data) or writes.append(data))
    await asyncio.gather(*(bus.connection.request("$JS.API.INFO", b" ") for _ in range(20)))
    ours = [sum(each.endswith(b" 1\r\n \r\n") for each in data) for data in writes]
    assert [count for count in ours if count] == [20]
