"""Whose rights an inner call has, which bridge may make it, and how long its steps are known."""

import asyncio

import pytest

from tests.rig import error_kind, info, text, wait_for
from tests.rig.clients import bearer, http_client
from tests.rig.docs import blocks
from tests.rig.services.issuer import Issuer
from tests.rig.services.on_behalf_of import EntraTokens
from tests.rig.services.rest import Rest
from tests.rig.setups.confinement import LARGE, as_, confined_rig, joined
from tests.rig.setups.credentials import ENCRYPTION
from tests.rig.setups.exchange import EVERYONE, exchanging, serve
from tests.rig.setups.orders import (
    ONCE_EACH,
    STEPS,
    count,
    held,
    mend,
    replay,
    step_starts,
    tell,
    value,
)
from toolbus import TransientError
from toolbus.broker.signals import StepNews
from toolbus.broker.step_line import EVERY_BRIDGE, Outer, Seek
from toolbus.config.config_file import Config
from toolbus.model.errors import SetupError
from toolbus.model.examples import Example
from toolbus.model.names import tool_scope
from toolbus_workers import Context, Toolset

GUIDE = "docs/guides/inner-calls.md"
CALLERS = """
[approval]
by = ["operator"]
[roles.clerk]
tools = ["order", "charge", "ship", "mail"]
max_risk = 3
[callers.ann]
tokens = ["ann"]
roles = ["clerk"]
[callers.bob]
tokens = ["bob"]
roles = ["clerk"]
budget = "8/day"
answer_within = "1h"
[callers.root]
tokens = ["root"]
roles = ["operator"]
"""


def test_the_guides_example_in_the_pytest_kit(toolbus):
    (source,), names, done = blocks(GUIDE, "python"), {"__name__": __name__}, []
    exec(source, names)
    tools = names["tools"]

    @tools.tool
    def charge(amount: int) -> dict[str, str]:
        done.append(amount)
        return {"id": "p1"}

    @tools.tool
    def ship(item: str, payment: str) -> int:
        done.append((item, payment))
        return 7

    @tools.tool
    def mail(text: str) -> None:
        done.append(text)

    result = toolbus(tools).call("place_order", item="lamp", price=30)
    assert result.text == "Ordered. The parcel is 7."
    assert done == [30, ("lamp", "p1"), "Your lamp is in parcel 7."]


def test_steps_that_are_gathered_keep_their_keys_in_whatever_order_they_start(toolbus):
    tools, runs = Toolset(), []

    @tools.tool(resumable=True, backoff="1ms")
    async def outer(ctx: Context) -> list[int]:
        calls = [ctx.call("double", {"number": number}) for number in range(5)]
        if ctx.attempt == 1:
            await asyncio.gather(*reversed(calls))
            raise TransientError
        return await asyncio.gather(*calls)

    @tools.tool
    def double(number: int) -> int:
        runs.append(number)
        return 2 * number

    result = toolbus(tools).call("outer")
    assert (result.structured, result.attempts, len(runs)) == ([0, 2, 4, 6, 8], 2, 5)


def test_a_self_test_can_make_inner_calls_and_sensitive_fields_stay_masked(toolbus):
    tools = Toolset()

    @tools.tool(read_only=True, sensitive=["pin"], examples=[Example("Try.", {"pin": "hunter2"})])
    async def outer(pin: str, ctx: Context) -> str:
        return await ctx.call("inner", {"pin": pin})

    @tools.tool(read_only=True)
    def inner(pin: str) -> str:
        return "fine"

    base = toolbus(tools).url.removesuffix("/mcp")

    async def audited():
        async with http_client() as http:
            return (await http.get(f"{base}/admin/audit?tool=inner")).json()["records"]

    [record] = asyncio.run(wait_for(audited))
    assert (record["caller"], record["outcome"]) == ("(self-test)", "success")
    assert record["arguments"] == {"pin": "***"}


def test_a_resumable_tool_cannot_be_idempotent():
    policies = Config(sections={"tools": {"order": {"resumable": True}}}).policies()
    with pytest.raises(SetupError, match="a resumable tool is a write"):
        policies.resolve("order", {"idempotent": True})


async def test_a_mounted_tool_cannot_be_resumable(rig):
    rig.config("[tools.crm_lookup]\nresumable = true\nidempotent = false")
    servers = rig.write("crm.json", {"mcpServers": {"crm": rig.server("crashing_server.py")}})
    await rig.worker(servers).logged("crm_lookup cannot be resumable")


async def test_roles_approvals_and_budgets_apply_to_each_step(rig):
    rig.config(CALLERS + "[tools.ship]\nrisk = 3")
    rig.worker("orders.py")
    bridge = await rig.bridge(token="root").offers("order", *STEPS)

    def order(caller, tag, *steps):
        return bridge.begin("order", {"tag": tag, "steps": steps}, headers=bearer(caller))

    refused = await order("ann", "role", "spare")
    assert error_kind(refused) == "permission" and "your roles allow" in text(refused)

    async def waiting():
        return (await bridge.get("/admin/approvals")).json()["approvals"]

    call = order("ann", "approved", *STEPS)
    [approval] = await wait_for(waiting)
    assert (approval["caller"], approval["tool"]) == ("ann", "ship")
    assert step_starts(rig, "approved") == {"charge": 1}
    async with http_client(headers=bridge.headers) as http:
        await http.post(f"{bridge.base}/admin/approvals/{approval['id']}/approve")
    assert set(value(await call)) == set(STEPS)

    # Each call costs 1. After the first two, the outer calls hold all that is left.
    assert value(await order("bob", "priced", "charge"))
    tags = [f"held-{number}" for number in range(6)]
    for tag in tags:
        tell(rig, tag, "before-charge", "hold")
    calls = [order("bob", tag, "charge") for tag in tags]
    for tag in tags:
        await rig.noted(tag=tag, point="before-charge")
    mend(rig, tags[0], "before-charge")
    assert value(await calls[0])
    for tag, call in zip(tags[1:], calls[1:], strict=True):
        mend(rig, tag, "before-charge")
        last = await call
    assert "your budget of 8 is spent" in text(last)


async def test_an_inner_call_has_the_callers_claims_and_exchanges_its_token(rig):
    with Issuer() as issuer, EntraTokens(issuer) as provider, Rest() as rest:
        rig.config(ENCRYPTION + EVERYONE + issuer.toml + 'claims = ["team"]\n')
        serve(rig, {"hr": exchanging(rig, rest, "hr", exchange="onBehalfOf", scopes="s")})
        rig.worker("orders.py")
        bridge = rig.bridge(token=issuer.token(roles=["staff"], team="red"))
        await bridge.offers("attempt", "hr_read", "charge")
        calls = [{"tool": "hr_read"}, {"tool": "charge", "arguments": {"tag": "a"}}]
        assert value(await bridge.call("attempt", {"calls": calls}))
        assert provider.owner(rest.last) == "ada"
        assert rig.journal(event="start", tool="charge")[0]["claims"] == {"team": "red"}


async def test_a_bridge_with_other_rules_does_not_stand_in(rig):
    rig.config(rules := CALLERS + '[tools.order]\nmax_wait = "1s"\n')
    others = {
        "open": "",
        "wider": rules.replace('["order", "charge", "ship", "mail"]', '["*"]'),
        "lenient": rules.replace('by = ["operator"]', 'by = ["user"]'),
    }
    worker, own = rig.worker("orders.py"), rig.bridge(token="root")
    for name, toml in others.items():
        await rig.bridge("--config", rig.write(f"{name}.toml", toml), token="root").offers("order")
    await own.offers("order", *STEPS)
    own.headers = bearer("ann")
    call = await held(rig, own, "a", "before-ship")
    own.kill()
    await asyncio.gather(call, return_exceptions=True)
    mend(rig, "a", "before-ship")
    await worker.logged("no bridge took the call")
    assert step_starts(rig, "a") == {"charge": 1}

    own.start()
    own.headers = bearer("root")
    await own.offers("order")

    async def letters():
        return (await own.get("/admin/dead")).json()["dead_letters"]

    [letter] = await wait_for(letters)
    assert (await replay(rig, own, letter["id"]))[0] == 0
    assert step_starts(rig, "a") == ONCE_EACH


async def test_steps_are_known_while_their_call_lasts_and_a_later_replay_is_warned(rig):
    rig.config('[bus]\nkeep_keys = "1s"\n[tools]\ncharge.deadline = "1s"\norder.deadline = "6s"')
    rig.worker("orders.py")
    bridge = await rig.bridge().offers("order", *STEPS)
    call = await held(rig, bridge, "a", "before-ship")
    await asyncio.sleep(1.5)
    tell(rig, "a", "ship", "denied")
    tell(rig, "a", "before-ship", "transient")
    await rig.noted(2, event="start", tool="order")
    mend(rig, "a", "before-ship")
    letter = info(await call)["id"]
    assert step_starts(rig, "a")["charge"] == 1

    async def needs_force():
        return (await bridge.get(f"/admin/dead/{letter}")).json()["needs_force"]

    await wait_for(needs_force)
    status, said = await replay(rig, bridge, letter)
    assert status and "have expired, so a replay may run every step again" in said
    assert step_starts(rig, "a")["charge"] == 1


async def test_a_confined_group_calls_only_its_own_tools_and_those_it_is_given(tmp_path):
    with confined_rig(tmp_path, "nats-server") as rig:
        config = (rig.folder / "toolbus.toml").read_text()
        config = config.replace("[workers.bank]", 'calls = ["mail", "echo"]\n[workers.bank]')
        rig.config(config + '[tools.shop_gift]\nfallback = ["bank_pay"]\nretries = 0')
        own = "shop_order shop_pack shop_gift shop_echo"
        shop = rig.worker("orders.py", env=as_("shop", TOOLS=own))
        rig.worker("orders.py", env=as_("bank", TOOLS="bank_pay"))
        rig.worker("orders.py", env=as_("free", TOOLS="order mail charge echo"))
        bridges = [rig.bridge(env=as_("bridge")) for _ in range(2)]
        first, second = [await each.offers(*own.split(), "bank_pay", "mail") for each in bridges]

        def order(tag, *steps):
            return first.call("shop_order", {"tag": tag, "steps": steps})

        assert set(value(await order("own", "shop_pack", "mail"))) == {"shop_pack", "mail"}
        assert text(await first.call("shop_echo", {"value": LARGE, "by": "echo"})) == LARGE
        for tool in ("bank_pay", "charge"):
            refused = await order("other", tool)
            assert error_kind(refused) == "permission" and "[workers.shop]" in text(refused)
        tell(rig, "other", "shop_gift", "missing")
        assert error_kind(await order("other", "shop_gift")) == "not_found"
        assert not count(rig, "other")

        # Another bridge finds the call in the group's queue, and serves no call that is not there.
        call = await held(rig, first, "lost", "before-mail", "shop_order", steps=["mail"])
        first.kill()
        await asyncio.gather(call, return_exceptions=True)
        async with joined(rig, "shop") as bus:
            offers = []
            bus.signals.on(StepNews, offers.append)
            await bus.signals.join(tool_scope("shop_order"))
            for sequence in range(1, 20):
                made_up = Outer("0" * 44, "shop_order", "shop", sequence)
                await bus.step_line.send(EVERY_BRIDGE, Seek(made_up, "made-up"))
            mend(rig, "lost", "before-mail")
            await rig.noted(event="effect", tag="lost")
            await wait_for(lambda: offers)
        assert "made-up" not in {each.ask for each in offers}
        assert all("NATS denies" not in each.log for each in (shop, second))
