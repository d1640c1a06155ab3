import asyncio

import pytest

from toolbus.concurrency.timers import MOMENT, Alarms, Timeout


async def test_alarms_ring_in_order_whether_short_or_long():
    alarms, rung, last = Alarms(), [], asyncio.Event()
    alarms.after(8 * MOMENT, last.set)
    for name, seconds in (("long", 4 * MOMENT), ("short", MOMENT / 2), ("overdue", -1)):
        alarms.after(seconds, lambda name=name: rung.append(name))
    await last.wait()
    assert rung == ["overdue", "short", "long"]


async def test_a_cancelled_alarm_stays_silent_before_and_after_it_has_a_timer():
    alarms, rung, last = Alarms(), [], asyncio.Event()
    early, late = (alarms.after(10 * MOMENT, lambda: rung.append(1)) for _ in range(2))
    alarms.after(11 * MOMENT, last.set)
    early.cancel()
    while late.timer is None:
        await asyncio.sleep(0)
    late.cancel()
    await last.wait()
    assert not rung


async def test_a_timeout_stops_its_block_and_leaves_the_task_uncancelled():
    with pytest.raises(TimeoutError), Timeout(Alarms(), 2 * MOMENT) as timeout:
        await asyncio.Future()
    assert timeout.has_expired and not asyncio.current_task().cancelling()


async def test_an_outer_timeout_passes_through_an_inner_one():
    alarms = Alarms()
    with pytest.raises(TimeoutError), Timeout(alarms, 0), Timeout(alarms, 60) as inner:
        await asyncio.Future()
    assert not inner.has_expired


async def test_a_cancellation_that_comes_with_the_timeout_wins():
    async def work():
        with Timeout(Alarms(), 0):
            try:
                await asyncio.Future()
            finally:
                asyncio.current_task().cancel()

    with pytest.raises(asyncio.CancelledError):
        await asyncio.create_task(work())


async def test_a_timeout_can_be_suspended_and_restarted_but_not_after_its_block():
    with pytest.raises(TimeoutError), Timeout(Alarms(), 0) as timeout:
        timeout.restart()
        await asyncio.sleep(2 * MOMENT)
        assert not timeout.has_expired
        timeout.restart(0)
        await asyncio.Future()
    with Timeout(Alarms(), 60) as ended:
        pass
    ended.restart(0)
    await asyncio.sleep(MOMENT)
    assert not ended.has_expired
