"""What an operator is shown of inner calls, and of calls that a hook or the cache has answered."""

import pytest

from tests.rig import info, wait_for
from tests.rig.setups.hooked import Hooked
from tests.rig.setups.orders import held, mend, tell, value
from tests.rig.setups.steps import ANN, asking_two_deep, half_done, start


@pytest.fixture(scope="module")
async def bridge(module_rig):
    return await start(module_rig)


@pytest.fixture
def cli(module_rig, bridge):
    async def run(*words, token="root"):
        _, out, err = await module_rig.run(*words, "--url", bridge.base, "--token", token)
        return " ".join((out + err).split())

    return run


async def get(bridge, path):
    response = await bridge.get(f"/admin/{path}")
    assert response.status_code == 200, response.text
    return response.json()


def outline(calls):
    return [(each["depth"], each["tool"], each["why"] or each["state"]) for each in calls]


async def test_a_call_waits_for_its_step_and_that_for_an_approver(bridge, cli):
    calling, request = await asking_two_deep(bridge, "deep")
    listing = await get(bridge, "calls")
    outer, order, _ = listing["live"]
    waits = [(0, "attempt", "inner_call"), (1, "order", "inner_call"), (2, "bank_pay", "approval")]
    assert outline(listing["live"]) == waits and (listing["waiting"], listing["running"]) == (3, 0)
    cause = "Waits for its inner call of order, which waits for its inner call of bank_pay: Waits "
    assert outer["cause"].startswith(f"{cause}for a person's approval")
    assert request["id"] in outer["advice"]
    [filtered] = (await get(bridge, "calls?tool=attempt"))["live"]
    assert filtered["cause"] == outer["cause"]
    assert request["step_of"] == {"id": order["id"], "tools": ["attempt", "order"]}

    shown = await get(bridge, f"calls/{outer['id']}")
    assert (shown["cause"], shown["timeline"][-1]["text"]) == (outer["cause"],) * 2
    steps = [(0, "order", "inner_call"), (1, "charge", "succeeded"), (1, "bank_pay", "approval")]
    assert outline(shown["inner_calls"]) == steps
    for step in shown["inner_calls"][1:]:
        step = await get(bridge, f"calls/{step['id']}")
        assert (step["parent"], step["parent_tool"]) == (order["id"], "order")

    assert "| | bank_pay ann waiting (approval)" in await cli("calls")
    said = await cli("calls", order["id"][-8:])
    assert f"step of attempt {outer['id']}" in said and "charge ann succeeded" in said
    said = await cli("approvals", "list", token="lead")
    assert f"It is a step of order (call {order['id']}), which is a step of attempt." in said

    await cli("approvals", "approve", request["id"])
    value(await calling)
    steps = [(0, "order"), (1, "charge"), (1, "bank_pay"), (1, "mail")]
    shown = await get(bridge, f"calls/{outer['id']}")
    assert outline(shown["inner_calls"]) == [(*each, "succeeded") for each in steps]


async def test_another_bridge_shows_each_call_with_only_its_own_steps(bridge, module_rig):
    other = await module_rig.bridge(token="root").offers("order")
    calls = [await held(module_rig, bridge, tag, "ship") for tag in "ab"]

    async def live():
        found = (await get(other, "calls"))["live"]
        return len(found) == 4 and found

    found = await wait_for(live)
    assert outline(found) == [(0, "order", "inner_call"), (1, "ship", "running")] * 2
    assert found[0]["cause"] == "Waits for its inner call of ship, which is running."

    async def steps():
        inner = (await get(other, f"calls/{found[2]['id']}"))["inner_calls"]
        return outline(inner) == [(0, "charge", "succeeded"), (0, "ship", "running")] and inner

    assert {each["parent"] for each in await wait_for(steps)} == {found[2]["id"]}
    for tag, call in zip("ab", calls, strict=True):
        mend(module_rig, tag, "ship")
        value(await call)
    await other.stop()


async def test_a_half_done_call_and_its_replays(bridge, module_rig, cli):
    first = await half_done(module_rig, bridge, "half", fault="harmless")
    call, letter = await get(bridge, f"calls/{first}"), await get(bridge, f"dead/{first}")
    assert call["cause"].endswith("; of its steps, charge ran.")
    assert (call["half_done"], call["in_doubt"], letter["half_done"]) == (True, False, True)
    assert "A replay goes on where it stopped." in call["advice"]
    steps = [(0, "charge", "succeeded"), (0, "ship", "failed")]
    assert outline(call["inner_calls"]) == outline(letter["inner_calls"]) == steps
    for words in (["calls"], ["calls", first], ["dead", "list"], ["dead", "show", first]):
        said = await cli(*words)
        assert "half done" in said and "may have taken effect" not in said
    assert "charge ann succeeded" in said
    for path, rows in (("calls", "finished"), ("dead", "dead_letters")):
        assert first in [e["id"] for e in (await get(bridge, f"{path}?find=half+done"))[rows]]

    mend(module_rig, "half", "ship")
    tell(module_rig, "half", "mail", "harmless")
    await cli("dead", "replay", first)
    second = (await get(bridge, "dead"))["dead_letters"][0]["id"]
    mend(module_rig, "half", "mail")
    await cli("dead", "replay", second)
    third = (await get(bridge, "calls?tool=order"))["finished"][0]["id"]
    shown = await get(bridge, f"calls/{third}")
    assert (shown["state"], shown["replay_of"]) == ("succeeded", second)
    assert [(e["parent"], e["tool"], e["state"]) for e in shown["inner_calls"]] == [
        (first, "charge", "succeeded"),
        (first, "ship", "failed"),
        (second, "ship", "succeeded"),
        (second, "mail", "failed"),
        (third, "mail", "succeeded"),
    ]
    assert f"Inner calls of the earlier run {first}" in await cli("calls", third)


@pytest.mark.parametrize(
    ("tool", "fault", "steps", "doubt"),
    [
        ("order", "transient", "charge ran and ship may have run.", "the step in doubt again"),
        ("plain_order", "harmless", "of its steps, charge ran.", "the tool is not resumable"),
    ],
)
async def test_a_letter_says_why_it_needs_force(bridge, module_rig, cli, tool, fault, steps, doubt):
    call_id = await half_done(module_rig, bridge, tool, tool, fault)
    call = await get(bridge, f"calls/{call_id}")
    assert call["cause"].endswith(steps) and "--force" in call["advice"]
    assert call["in_doubt"] == (fault == "transient")
    assert doubt in await cli("dead", "show", call_id)


async def test_all_of_a_thousand_steps_are_listed(bridge):
    result = await bridge.begin("fan", {"wide": 1000}, headers=ANN)
    assert value(result)
    shown = await get(bridge, f"calls/{info(result)['id']}")
    began = [each["began"] for each in shown["inner_calls"]]
    assert (len(began), shown["warnings"]) == (1000, []) and began == sorted(began)


async def test_a_cache_hit(bridge, cli):
    async def hit():
        about = info(await bridge.begin("look", {"tag": "hit"}, headers=ANN))
        return about.get("cached") and about["id"]

    assert "The cache answered, so look did not run." in await cli("calls", await wait_for(hit))


async def test_calls_that_a_hook_has_ended(rig):
    hooked = await Hooked.on(rig)

    async def shown(order):
        hooked.tell(order, outer=order)
        call = await hooked.admin(f"calls/{info(await hooked.call(order, amount=7))['id']}")
        return call, [each["text"] for each in call["timeline"] if each["what"] == "hook"]

    call, did = await shown("refuse")
    assert (call["state"], did) == ("failed", ["The hook outer refused it."])
    assert call["advice"] == "If such calls should be allowed, change the hook outer."

    call, did = await shown("answer")
    assert (call["state"], did) == ("succeeded", ["The hook outer answered in the tool's place."])
    assert call["cause"] == "The hook outer answered, so pay did not run."
    assert (await hooked.admin("calls"))["finished"][0]["id"] == call["id"]

    call, did = await shown("then_refuse")
    assert (call["state"], call["withheld_by"]) == ("succeeded", "outer")
    assert call["cause"] == "The hook outer kept the outcome from its caller."
