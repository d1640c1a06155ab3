"""What a bridge has left to do when calls have ended."""

import asyncio

from msgspec.structs import replace

from tests.rig.calls import new_call
from toolbus.config.config_file import Config, Policies
from toolbus.model.envelopes import Failure, Link
from toolbus.model.errors import Kind
from toolbus.model.policy import Policy
from toolbus_bridge.calls.tracking.following import Following
from toolbus_bridge.catalog.directory import Directory
from toolbus_bridge.catalog.guards import Guards
from toolbus_bridge.observers.audit.auditor import Auditor
from toolbus_bridge.observers.stats.counter import Counter


async def test_an_outcome_that_makes_no_sense_costs_other_calls_no_record(bus, caplog):
    directory, auditor = (
        Directory(
            bus.catalog, bus.controls, bus.connection, bus.process, 30, Policies(), Guards(Config())
        ),
        Auditor(bus),
    )
    following = Following(bus, directory, auditor, Counter(bus, directory))
    links = (Link("write", "0.0.0", Policy(risk=0)),)
    odd, sound = (following.follower(replace(new_call(), links=links), b"{}") for _ in range(2))
    failed = sound.call.given_up(Failure("write", Kind.FAILED, "broke"), [])
    odd.hear(replace(failed, failures=()))
    sound.hear(failed)
    await asyncio.gather(odd.run(), sound.run())
    await following.close()
    assert [entry.call_id for entry in auditor.unaudited] == [sound.call.id]
    assert following.counter.take().tool("write").outcomes == {"failed": 1}
    assert f"Could not count or audit call {odd.call.id}" in caplog.text
