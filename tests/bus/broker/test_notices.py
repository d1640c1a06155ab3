"""What workers tell a bridge, on a real broker."""

import msgspec

from tests.rig import wait_for
from tests.rig.calls import new_call
from toolbus.broker.notices import Held, Progress
from toolbus.model import codec
from toolbus.model.payload import Payload


async def listening(bus):
    heard = []
    await bus.notices.listen("b", lambda _, notice: heard.append(notice))
    return heard


async def test_notices_share_messages_and_keep_their_order_whatever_their_size(bus):
    call, heard = new_call(), await listening(bus)
    sent = [Progress(n, message="x" * (400_000 if n % 100 == 50 else 500)) for n in range(500)]
    before = bus.connection.client.stats["out_msgs"]
    for notice in sent:
        bus.notices.send(call, notice, ["b"])
    await wait_for(lambda: len(heard) == len(sent))
    assert heard == sent and bus.connection.client.stats["out_msgs"] - before < 50


async def test_a_flood_of_progress_is_cut_but_the_outcome_arrives(bus):
    call, heard = new_call(), await listening(bus)
    outcome = call.answered(Payload(), [], False)
    for notice in (*map(Progress, range(30_000)), outcome):
        bus.notices.send(call, notice, ["b"])
    await wait_for(lambda: heard and heard[-1] == outcome)
    assert len(heard) == 10_001


async def test_a_notice_of_a_later_release_costs_the_others_nothing(rig, bus):
    heard, held = await listening(bus), Held(0, tool="write")
    batch = codec.encode([("1", msgspec.Raw(b'{"type": "newer"}')), ("2", held)])
    bus.connection.publish(f"{rig.namespace}.reply.b.write", batch)
    assert await wait_for(lambda: heard) == [held]
