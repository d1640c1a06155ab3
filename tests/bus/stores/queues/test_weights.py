"""Shares are counted, between confined workers, which have the fewest rights."""

import asyncio
from collections import Counter

import pytest

from tests.rig import wait_for
from tests.rig.setups.confinement import as_, confined_rig, joined

SLOTS = 5


@pytest.fixture(scope="module")
def rig(nats_server, tmp_path_factory):
    with confined_rig(tmp_path_factory.mktemp("weights"), nats_server) as rig:
        env = as_("shop", TOOLS="shop_light shop_heavy")
        rig.weak = rig.worker("scripted.py", "--slots-per-tool", SLOTS, env=env)
        rig.strong = rig.worker("scripted.py", "--slots-per-tool", SLOTS, "--weight", 1.8, env=env)
        rig.front = rig.bridge(env=as_("bridge"))
        yield rig


@pytest.fixture
async def bridge(rig):
    await rig.front.offers("shop_light", "shop_heavy")
    for worker in (rig.weak, rig.strong):
        await worker.logged("Serving")
    return rig.front


def shares(rig, tool):
    calls = Counter(each["pid"] for each in rig.journal(event="start", tool=tool))
    return calls[rig.weak.pid], calls[rig.strong.pid]


async def test_one_call_at_a_time_is_shared_by_weight(rig, bridge):
    for _ in range(200):
        await bridge.call("shop_light", {"tag": ""})
    weak, strong = shares(rig, "shop_light")
    assert strong / weak == pytest.approx(1.8, rel=0.15)


async def test_a_backlog_fills_every_slot_and_no_more(rig, bridge):
    """The calls end in waves, so that the shares do not depend on which process gets to run."""
    calls = [
        bridge.begin("shop_heavy", {"tag": f"{n}", "script": {"shop_heavy": [f"until go-{n}"]}})
        for n in range(4 * 14)
    ]
    async with joined(rig, "bridge") as bus:

        async def no_pull_is_open():
            state = await bus.connection.api("CONSUMER.INFO.bus_calls~shop.shop_heavy~0_0_0~any")
            return not state["num_waiting"]

        for wave in range(1, 5):
            started = await rig.noted(14 * wave, event="start", tool="shop_heavy")
            await wait_for(no_pull_is_open)
            assert shares(rig, "shop_heavy") == (5 * wave, 9 * wave)
            for each in started:
                rig.write(f"go-{each['tag']}", "")
    assert not any(result["isError"] for result in await asyncio.gather(*calls))


@pytest.mark.parametrize("weight", ["0.5", "17", "nan"])
async def test_a_weight_out_of_range_is_refused(rig, weight):
    status, _, errors = await rig.run("worker", "tools.py", "--weight", weight)
    assert status != 0
    assert "--weight must be from 1 to 16" in errors
