"""Calls whose version loses its last worker, while the next version runs in a confined group."""

import asyncio

import pytest

from tests.rig import error_kind, info, text, wait_for
from tests.rig.setups.confinement import LARGE, as_, confined_rig


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with confined_rig(tmp_path_factory.mktemp("succession"), "nats-server") as rig:
        rig.front = rig.bridge(env=as_("bridge"))
        yield rig
        assert not any("NATS denies" in each.log for each in rig.processes)


async def worker(rig, user, prefix, version, **env):
    started = rig.worker(
        "releases/versioned.py", env=as_(user, PREFIX=prefix, VERSION=version, **env)
    )
    await started.logged("Serving")
    await rig.front.offers(f"{prefix}look", f"{prefix}change")
    return started


async def test_a_call_that_has_started_does_not_start_again_in_another_group(rig):
    old = await worker(rig, "free", "shop_a_", "1.4.0", SECONDS_A_CALL="60")
    running = rig.front.begin("shop_a_change", {"text": ""})
    await rig.noted(tool="shop_a_change")
    old.kill()
    await worker(rig, "shop", "shop_a_", "1.5.0")
    assert error_kind(await running) == "outcome_unknown"
    assert len(rig.journal(tool="shop_a_change")) == 1


async def test_large_calls_move_within_a_group_and_without_the_ledger_into_one(rig):
    moves = {"shop_b_change": "shop", "shop_c_look": "free"}
    olds = [await worker(rig, user, tool[:7], "1.4.0") for tool, user in moves.items()]
    await asyncio.gather(*(each.stop() for each in olds))
    queued = [rig.front.begin(tool, {"text": LARGE}) for tool in moves]

    async def is_queued():
        held = await rig.broker.queued("bus", user="free", password="secret-of-free")
        return all(f".{tool}.1_4_0." in str(held) for tool in moves)

    await wait_for(is_queued)
    await asyncio.gather(*(worker(rig, "shop", tool[:7], "1.5.0") for tool in moves))
    for tool, result in zip(moves, await asyncio.gather(*queued), strict=True):
        assert info(result)["version"] == "1.5.0" and text(result) == f"1.5.0 {LARGE}"
        assert len(rig.journal(tool=tool)) == 1
