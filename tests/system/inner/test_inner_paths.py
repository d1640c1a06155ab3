"""Every run of a tool takes the path of its earlier runs, and says no more than it knows."""

import asyncio
import random
import time

from tests.rig import error_kind, info, text, wait_for
from tests.rig.clients import http_client
from tests.rig.setups.orders import ONCE_EACH, QUICK, STEPS, count, held, mend, replay, tell, value
from toolbus.config.config_file import Config
from toolbus.model.lineage import Lineage
from toolbus_bridge.access.rules import Rules
from toolbus_bridge.calls.inner.step_counts import StepCounts

PLAIN = QUICK + "breaker_failures = 0\n"
OUTER = {"TOOLS": "looper saga order plain_order"}
INNER = {"TOOLS": "charge ship mail refund"}
REFUNDED = {"charge": 1, "refund": 1}
ANN = '[roles.r]\ntools = ["saga", "order", "charge", "refund", "mail", "ship"]\n'
ANN += '[callers.ann]\ntokens = ["ann"]\nroles = ["r"]\n'
HOOKS = """
from pathlib import Path
import toolbus
from toolbus_bridge import Hooks

hooks = Hooks()

@hooks.around("ship")
async def guard(call, proceed):
    if Path(call.arguments["tag"] + ".refuse").exists():
        raise toolbus.PermissionDeniedError("not today")
    result = await proceed(call)
    if Path(call.arguments["tag"] + ".withhold").exists():
        raise toolbus.PermissionDeniedError("not for you")
    return result
"""


async def test_a_takeover_takes_the_same_path_and_does_not_claim_to_know_all_steps(rig):
    rig.config(PLAIN)
    first, _ = rig.worker("sagas.py", env=OUTER), rig.worker("sagas.py", env=INNER)
    bridge = await rig.bridge().offers("looper", "saga", "order", "refund", *STEPS)
    calls = {}
    for tag, step in (("loop", None), ("named", "box")):
        tell(rig, tag, "ship", "harmless")
        tell(rig, tag, "end", "hold")
        calls[tag] = await held(rig, bridge, tag, "between", "looper", step=step)
        mend(rig, tag, "ship")
        mend(rig, tag, "between")
        await rig.noted(tag=tag, point="end")
    tell(rig, "saga", "ship", "harmless")
    calls["saga"] = await held(rig, bridge, "saga", "end", "saga")
    mend(rig, "saga", "ship")
    early = await held(rig, bridge, "early", "before-mail")
    first.kill()
    for tag in calls:
        mend(rig, tag, "end")
    tell(rig, "early", "before-ship", "denied")
    rig.worker("sagas.py", env=OUTER)

    for tag in ("loop", "named"):
        assert not (await calls[tag]).get("isError") and count(rig, tag) == {"ship": 1}
    assert (await calls["saga"])["isError"] and count(rig, "saga") == REFUNDED
    before, after = ((e["cls"], e["said"]) for e in rig.journal(event="caught", tag="saga"))
    assert before == after
    assert error_kind(await early) == "outcome_unknown"
    assert "charge ran, and later steps may have run" in text(await early)


async def test_a_replay_takes_the_same_path(rig):
    rig.config(f'[bridge]\nhooks = ["{rig.write("guard.py", HOOKS)}"]\n' + PLAIN)
    rig.worker("sagas.py")
    bridge = await rig.bridge().offers("saga", "order", "crowd", "echo", "refund", *STEPS)

    async def failed(tag, point, what, tool="saga", **arguments):
        tell(rig, tag, point, what)
        result = await bridge.call(tool, {"tag": tag, **arguments})
        mend(rig, tag, point)
        assert result["isError"]
        return result

    async def compensated(tag, point, what, **arguments):
        result = await failed(tag, point, what, **arguments)
        status, said = await replay(rig, bridge, info(result)["id"], "--force")
        assert status and "a replay would end the same way" in said
        assert count(rig, tag) == REFUNDED

    await compensated("harmless", "ship", "harmless")
    await compensated("doubt", "ship", "transient")
    await compensated("hook", "refuse", "yes")
    await compensated("unknown", "ship", "", second="nothing")

    nested = await failed("nested", "ship", "denied", "order", steps=["saga"])
    assert (await replay(rig, bridge, info(nested)["id"]))[0]
    assert count(rig, "nested") == REFUNDED

    # No call was made after this failure, though many were sent.
    crowd = await failed("crowd", "refuse", "yes", "crowd")
    assert (await replay(rig, bridge, info(crowd)["id"]))[0] == 0
    assert count(rig, "crowd") == {"charge": 1, "ship": 1}

    withheld = await failed("withheld", "withhold", "yes", "order")
    assert error_kind(withheld) == "failed" and "of its steps, charge, ship ran;" in text(withheld)
    assert (await replay(rig, bridge, info(withheld)["id"]))[0] == 0
    assert count(rig, "withheld") == ONCE_EACH

    shipped = await failed("shipped", "end", "denied")
    tell(rig, "shipped", "refuse", "yes")
    status, said = await replay(rig, bridge, info(shipped)["id"])
    assert status and "refund was not called" in said
    assert count(rig, "shipped") == {"charge": 1, "ship": 1}


async def test_random_programs_leave_the_effects_of_one_path(rig):
    rig.config("[tools.coin]\nbreaker_failures = 0")
    rig.worker("sagas.py")
    bridge, dice = await rig.bridge().offers("program", "coin"), random.Random(1)

    def program(tag):
        lanes = [dice.sample(range(4), 2) for _ in range(dice.randint(1, 3))]
        cuts = [dice.randint(1, 4) for _ in range(dice.randint(1, 3))]
        return bridge.begin("program", {"tag": tag, "lanes": lanes, "cuts": cuts})

    for tag, call in {f"p{number}": program(f"p{number}") for number in range(25)}.items():
        path = value(await call)
        effects = [each["node"] for each in rig.journal(event="effect", tag=tag)]
        assert sorted(effects) == sorted(path)


async def test_a_deploy_that_changes_a_role_goes_on_where_the_caller_repeats(rig):
    rig.config(ANN)
    rig.worker("sagas.py", env=INNER)
    rig.worker("sagas.py", env=OUTER)
    old = rig.bridge(token="ann")
    new = rig.bridge("--config", rig.write("new.toml", ANN.replace(', "ship"', "")), token="ann")
    for each in (old, new):
        await each.offers("saga", "order", "charge")
    keys = {tag: {"toolbus/idempotency-key": tag} for tag in "ab"}
    calls = [
        await held(rig, old, "a", "before-mail", meta=keys["a"]),
        await held(rig, old, "b", "end", "saga", meta=keys["b"]),
    ]
    old.kill()
    await asyncio.gather(*calls, return_exceptions=True)
    mend(rig, "a", "before-mail")
    assert set(value(await new.call("order", {"tag": "a"}, keys["a"]))) == set(STEPS)

    # The retry may no longer call ship, which has run.
    tell(rig, "b", "end", "transient")
    assert (await new.call("saga", {"tag": "b"}, keys["b"]))["isError"]
    [caught] = rig.journal(event="caught", tag="b")
    assert caught["cls"] == "CallError" and "ship ran earlier" in caught["said"]
    assert count(rig, "b") == {"charge": 1, "ship": 1}


async def test_a_step_that_no_bridge_took_did_not_run(rig):
    rig.config('[tools.order]\nmax_wait = "1s"')
    worker = rig.worker("orders.py")
    bridge = await rig.bridge().offers("order", *STEPS)
    call = await held(rig, bridge, "a", "before-ship")
    bridge.kill()
    await asyncio.gather(call, return_exceptions=True)
    mend(rig, "a", "before-ship")
    await worker.logged("ship was not called: no bridge took the call")


def test_terms_are_of_rights_alone():
    def terms(**role):
        sections = {"roles": {"r": role}, "callers": {"ann": {"tokens": ["a"], "roles": ["r"]}}}
        return Rules(Config(sections=sections)).caller("ann").terms

    assert terms(tools=["a", "b"]) == terms(tools=["b", "a"], search_mode=True, share=2)
    others = ({}, {"grants": ["a"]}, {"max_risk": 3}, {"budget": "1/day"}, {"rate": "1/s"})
    assert len({terms(tools=["a"], **each) for each in others}) == len(others)


async def test_the_only_worker_finishes_its_outer_calls_when_it_is_stopped(rig):
    worker = rig.worker("orders.py")
    bridge = await rig.bridge().offers("order", "plain_order", *STEPS)
    calls = {t: await held(rig, bridge, t, "before-ship", t) for t in ("order", "plain_order")}
    stopping = asyncio.ensure_future(worker.stop())
    await worker.logged("Stopping once")
    for tag, call in calls.items():
        mend(rig, tag, "before-ship")
        assert set(value(await call)) == set(STEPS) and count(rig, tag) == ONCE_EACH
    await stopping


async def test_stopping_workers_hand_back_a_call_that_waits_and_a_stopping_bridge_goes_on(rig):
    rig.config('[tools.ship]\non_cancel = "stop"')
    worker, _ = rig.worker("orders.py", env=OUTER), rig.worker("orders.py", env=INNER)
    bridge = await rig.bridge().offers("order", *STEPS)
    call = await held(rig, bridge, "a", "ship")
    await worker.stop()
    rig.worker("orders.py", env=OUTER)
    await rig.noted(2, tag="a", point="before-ship")
    stopping = asyncio.ensure_future(bridge.stop())
    await asyncio.sleep(0.5)
    mend(rig, "a", "ship")
    assert set(value(await call)) == set(STEPS) and info(await call)["attempts"] == 1
    assert count(rig, "a", "start") == ONCE_EACH | {"order": 2}
    await stopping


async def test_a_stopping_bridge_does_not_refuse_a_step_that_waits_for_an_approver(rig):
    rig.config("[tools.ship]\nrisk = 3")
    rig.worker("sagas.py")
    old, new = [await each.offers("saga", *STEPS) for each in (rig.bridge(), rig.bridge())]
    call = old.begin("saga", {"tag": "a"})

    async def waiting():
        return (await new.get("/admin/approvals")).json()["approvals"]

    [approval] = await wait_for(waiting)
    stopping = asyncio.ensure_future(old.stop())
    await asyncio.sleep(1)
    async with http_client() as http:
        await http.post(f"{new.base}/admin/approvals/{approval['id']}/approve")
    assert not (await call).get("isError") and count(rig, "a") == {"charge": 1, "ship": 1}
    await stopping


async def test_the_count_of_steps_is_released_when_its_call_ends_or_is_overdue():
    counts = StepCounts()
    for root, seconds in (("ends", 60), ("unheard", 0.01)):
        assert counts.admits(Lineage(root=root, root_deadline=time.time() + seconds), "key")
    counts.release("ends")
    assert len(counts) == 1
    await wait_for(lambda: not counts)
