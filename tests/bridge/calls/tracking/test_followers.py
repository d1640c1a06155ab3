"""What a bridge has left to do when calls have ended."""

import asyncio
import time

from msgspec.structs import replace

from tests.rig.calls import new_call
from toolbus.config.config_file import Config
from toolbus.config.policies import Policies
from toolbus.model.envelopes import Link
from toolbus.model.errors import Kind
from toolbus.model.outcomes import Failure
from toolbus.model.policy import Policy
from toolbus_bridge.access.rules import Rules
from toolbus_bridge.app import Bridge


async def test_an_outcome_that_makes_no_sense_costs_other_calls_no_record(bus, caplog):
    bridge = Bridge(bus, Config().bridge(), Policies(), Rules(Config()))
    followers = bridge.path.followers
    links = (Link("write", "0.0.0", Policy(risk=0)),)
    odd, sound = (followers.add(replace(new_call(), links=links), b"{}") for _ in range(2))
    failed = sound.call.given_up(Failure("write", Kind.FAILED, "broke"), [], time.time())
    odd.hear(replace(failed, failures=()))
    sound.hear(failed)
    await asyncio.gather(odd.run(), sound.run())
    await followers.close()
    assert [entry.call_id for entry in bridge.recent_failures] == [sound.call.id]
    assert bridge.recorder.counter.take().tool("write").outcomes == {"failed": 1}
    assert f"Could not count or audit call {odd.call.id}" in caplog.text
