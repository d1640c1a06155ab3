"""Two workers' leases on one call, on a real broker."""

import asyncio

import pytest

from tests.rig.calls import new_call
from toolbus.model.errors import Kind
from toolbus.model.outcomes import Failure
from toolbus.model.payload import Payload
from toolbus.stores.lease import Lease


async def test_one_of_many_wins_the_claim_and_all_get_its_ending(bus):
    call = new_call()
    leases = [Lease(bus.ledger, call, f"w{n}", idempotent=False) for n in range(20)]
    holds = {asyncio.ensure_future(lease.hold()): lease for lease in leases}
    (won,), lost = await asyncio.wait(holds, return_when=asyncio.FIRST_COMPLETED)
    ending = await holds[won].end(lambda: call.answered(Payload(), [], False))
    assert won.result() is None and await asyncio.gather(*lost) == [ending] * 19


async def test_a_worker_that_stops_waiting_cannot_write_over_the_owners_claim(bus):
    call = new_call()
    owner, other = (Lease(bus.ledger, call, name, idempotent=False) for name in "ab")
    assert await owner.hold() is None
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(other.hold(), 0.5)
    never_started = call.failed(
        Failure("write", Kind.UNAVAILABLE, "could not start"), [], call.accepted
    )
    giving_up = asyncio.ensure_future(other.end(lambda: never_started))
    await asyncio.wait([giving_up], timeout=0.5)
    ending = await owner.end(lambda: call.answered(Payload(), [], False))
    assert ending.answer and await giving_up == ending


async def test_a_late_outcome_does_not_replace_the_ending_that_another_has_recorded(bus):
    call = new_call()
    lease = Lease(bus.ledger, call, "worker", idempotent=False)
    await lease.hold()
    claim, revision = await bus.ledger.read(call)
    await bus.ledger.write(call, claim.abandoned(call, call.accepted), revision)
    given_up = await lease.renew()
    await lease.end_if_ours(call.answered(Payload(), [], False))
    assert not given_up.answer and await bus.ledger.outcome(call) == given_up
