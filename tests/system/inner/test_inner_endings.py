"""However an outer call ends, its caller hears what its steps did, and it can be finished."""

import asyncio

from tests.rig import error_kind, info, text
from tests.rig.setups.orders import ONCE_EACH, QUICK, STEPS, count, held, mend, replay, tell


async def serving(rig, config=""):
    rig.config(config + QUICK)
    rig.worker("sagas.py")
    outer = ("order", "saga", "apology", "forgetful", "shipper")
    return await rig.bridge().offers(*outer, "refund", *STEPS)


async def test_a_steps_own_error_leaves_a_letter_that_force_finishes(rig):
    bridge = await serving(rig)

    async def failed(tag, tool="order", **arguments):
        tell(rig, tag, "ship", "no")
        result = await bridge.call(tool, {"tag": tag, **arguments})
        mend(rig, tag, "ship")
        return result

    result = await failed("plain")
    assert error_kind(result) == "failed" and "would do those steps again" in text(result)
    status, said = await replay(rig, bridge, info(result)["id"])
    assert status and "would end the same way" in said and "--force" in said
    assert (await replay(rig, bridge, info(result)["id"], "--force"))[0] == 0
    assert count(rig, "plain") == ONCE_EACH and count(rig, "plain", "start")["ship"] == 2

    nested = await failed("nested", steps=["charge", "shipper"])
    assert (await replay(rig, bridge, info(nested)["id"], "--force"))[0] == 0
    assert count(rig, "nested") == {"charge": 1, "ship": 1}

    refunded = await failed("refunded", "saga")
    assert (await replay(rig, bridge, info(refunded)["id"], "--force"))[0]
    assert count(rig, "refunded") == {"charge": 1, "refund": 1}

    alone = await failed("alone", steps=["ship"])
    assert text(alone) == "out of stock" and not {"error", "had_effects"} & set(info(alone))

    own = await bridge.call("apology", {"tag": "own"})
    assert own["isError"] and error_kind(own) is None and info(own)["had_effects"]
    answer, warning = (each["text"] for each in own["content"])
    assert answer == "sorry" and "of its steps, charge ran;" in warning


async def test_a_tool_that_returns_before_its_call_has_ended_fails(rig):
    bridge = await serving(rig)
    forgot = await bridge.call("forgetful", {"tag": "unawaited", "how": "unawaited"})
    assert error_kind(forgot) == "failed" and not count(rig, "unawaited", "start")
    assert "without awaiting its ctx.call of ship, which was not made" in text(forgot)

    async def returned(how):
        tell(rig, how, "ship", "hold")
        call = await held(rig, bridge, how, "end", "forgetful", how=how)
        await rig.noted(tag=how, point="ship")
        mend(rig, how, "end")
        result = await call
        mend(rig, how, "ship")
        return result

    early = await returned("early")
    assert error_kind(early) == "outcome_unknown" and "ship may have run" in text(early)
    assert "returned while its ctx.call of ship was under way" in text(early)
    assert text(await returned("cancelled")) == "done"


async def test_a_step_that_the_deadline_would_cut_off_does_not_start(rig):
    bridge = await serving(rig)
    usual = await held(rig, bridge, "usual", "ship")
    await asyncio.sleep(3)
    mend(rig, "usual", "ship")
    await usual

    late = await held(rig, bridge, "late", "before-ship", meta={"toolbus/deadline-seconds": 12})
    await asyncio.sleep(6)
    mend(rig, "late", "before-ship")
    result = await late
    assert error_kind(result) == "failed" and "unlikely to finish" in text(result)
    assert count(rig, "late", "start")["ship"] == 0
    assert (await replay(rig, bridge, info(result)["id"]))[0] == 0
    assert count(rig, "late") == ONCE_EACH
