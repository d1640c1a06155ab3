"""Programs that take each caller's own key from their environment."""

import asyncio
import json

import psutil
import pytest

from tests.rig import error_kind, text, wait_for
from tests.rig.askable import User
from tests.rig.setups.affinity import is_told
from tests.rig.setups.credentials import ENCRYPTION, remove, store_secret, token
from tests.rig.setups.own_rights import ask, bus_with, call, comes_to_list, listed, listening, said
from toolbus.bus import Bus
from toolbus.config.config_file import Config
from toolbus.stores.credentials.store import Shelf, Slot

ADAS, BOBS, NEW = "key-of-ada-58213907", "key-of-bob-77410362", "key-of-ann-99054118"


async def accounts(rig, *args, more=""):
    server = rig.server("account_server.py", *args, env={"ACCOUNT_KEY": "${user:account}"})
    (worker,), bridge = await bus_with(rig, {"my": server}, more=more)
    await store_secret(bridge, "ada", "account", ADAS)
    await comes_to_list(bridge, "ada", "my_whoami")
    return worker, bridge


async def whoami(bridge, user):
    name, pid = (await said(bridge, user, "my_whoami")).split()
    return name, int(pid)


@pytest.mark.parametrize("era", ["newer", "older"])
async def test_each_caller_has_its_own_process_and_sees_only_its_own_words(rig, era):
    worker, bridge = await accounts(rig, era)

    async def all_shown(user):
        methods = ("tools/list", "prompts/list", "resources/templates/list", "server/discover")
        return json.dumps([(await ask(bridge, user, each))["result"] for each in methods])

    assert "ada" not in await all_shown("bob")
    await store_secret(bridge, "bob", "account", BOBS)
    (ada, adas_pid), (bob, bobs_pid) = await whoami(bridge, "ada"), await whoami(bridge, "bob")
    assert (ada, bob) == ("ada", "bob")
    assert adas_pid != bobs_pid
    for user, other in (("ada", "bob"), ("bob", "ada")):
        shown = await all_shown(user)
        own = (f"a project of {user}", f"{user}-plans", f"Greets {user}", f"act for {user}")
        assert all(each in shown for each in (*own, f"diary://{user}/")), shown
        assert other not in shown
        plans = f"{user}-plans"
        assert await said(bridge, user, "my_open_project", project=plans) == plans
        prompt = await ask(bridge, user, "prompts/get", name=f"my_greet_{user}")
        assert prompt["result"]["messages"][0]["content"]["text"] == f"Hello, {user}."
        diary = await ask(bridge, user, "resources/read", uri=f"diary://{user}/monday")
        assert diary["result"]["contents"][0]["text"] == f"{user} on monday"
    assert await said(bridge, "ada", "my_connect_tool") == "its own"

    await call(bridge, "ada", "my_unlock")
    await comes_to_list(bridge, "ada", "my_vault_of_ada")
    assert "my_vault_of_ada" not in await listed(bridge, "bob")

    await store_secret(bridge, "ada", "account", NEW)
    await wait_for(lambda: not psutil.pid_exists(adas_pid))
    after = await call(bridge, "ada", "my_whoami")
    assert text(after).startswith("ann ")
    assert is_told(after)
    await remove(bridge, "bob", "account")
    await wait_for(lambda: not psutil.pid_exists(bobs_pid))

    crashed = await call(bridge, "ada", "my_crash")
    assert error_kind(crashed) == "outcome_unknown"
    assert "Cannot go on" not in text(crashed)
    await worker.logged("Cannot go on with ***")
    assert "could not start" in await store_secret(bridge, "bob", "account", "wrong-31415926")
    await worker.logged("*** is not a key")
    assert not any(key in worker.log + bridge.log for key in (ADAS, BOBS, NEW, "wrong-31415926"))
    assert (await whoami(bridge, "ada"))[0] == "ann"


async def test_a_key_is_not_called_good_before_a_slow_server_has_tried_it(rig):
    _, bridge = await accounts(rig)
    storing = asyncio.ensure_future(store_secret(bridge, "bob", "account", "slow-27182818"))
    await asyncio.sleep(6)
    rig.write("slow-27182818", "")
    assert "could not start" in await storing
    assert "may still refuse it" in await store_secret(bridge, "bob", "account", "slow-16180339")


async def test_arguments_are_judged_only_by_the_callers_own_listing(rig):
    _, bridge = await accounts(rig)
    assert "ada-plans" in await said(bridge, "ada", "my_open_project", project="x")
    refused = await said(bridge, "bob", "my_open_project", project="x")
    assert "credentials set account" in refused and "ada" not in refused
    await store_secret(bridge, "bob", "account", BOBS)
    await comes_to_list(bridge, "bob", "my_open_project")
    for user, other in (("ada", "bob"), ("bob", "ada")):
        wrong = await call(bridge, user, "my_open_project", project="x")
        assert error_kind(wrong) == "validation"
        assert f"{user}-plans" in text(wrong) and other not in text(wrong)
    # A key that its server refuses is stored, but lists nothing.
    await remove(bridge, "bob", "account")
    await store_secret(bridge, "bob", "account", "wrong-31415926")
    unlisted = await call(bridge, "bob", "my_open_project", project="x")
    assert error_kind(unlisted) != "validation" and "ada" not in text(unlisted)


async def test_strangers_are_not_shown_what_was_listed_for_their_name(rig):
    rig.config(ENCRYPTION)
    server = rig.server("account_server.py", env={"ACCOUNT_KEY": "${user:account}"})
    rig.worker(rig.write("mcp.json", {"mcpServers": {"my": server}}))
    laptop, shared = rig.bridge(), rig.bridge("--allow-anonymous")
    for bridge in (laptop, shared):
        await bridge.offers("my_connect")
    await store_secret(laptop, None, "account", ADAS)
    await comes_to_list(laptop, None, "my_whoami")
    assert set(await listed(shared, None)) == {"my_connect"}
    assert "act for" not in json.dumps(await ask(shared, None, "server/discover"))


async def test_pinned_tools_run_with_or_without_annotations(rig):
    _, bridge = await accounts(rig, more='[tools."my_*"]\npinned = true\n')
    assert (await whoami(bridge, "ada"))[0] == "ada"
    assert await said(bridge, "ada", "my_connect_tool") == "its own"


async def test_a_process_ends_with_its_credential_even_if_the_signal_is_lost(rig):
    _, bridge = await accounts(rig)
    _, pid = await whoami(bridge, "ada")
    bus = Bus(rig.nats, rig.namespace, Config.load(rig.folder / "toolbus.toml"), "worker")
    await bus.open(apply_settings=False)
    try:
        await bus.credentials.remove(Slot.of(Shelf.SECRET, "account", "ada"))
    finally:
        await bus.close()
    assert set(await listed(bridge, "ada")) == {"my_connect"}
    await wait_for(lambda: not psutil.pid_exists(pid))

    async def has_gone():
        return "my_whoami" not in (await bridge.get("/admin/tools")).text

    await wait_for(has_gone)


@pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")
async def test_twins_subscriptions_and_completions_are_each_callers_own(rig):
    env = rig.env | {"ACCOUNT_KEY": "${user:account}"}
    servers = {
        "ask": rig.server("asking_server.py", env=env),
        "my": rig.server("sdk_server.py", env=env),
    }
    (worker,), bridge = await bus_with(rig, servers)
    for user, key in (("ada", ADAS), ("bob", BOBS)):
        await store_secret(bridge, user, "account", key)
        await comes_to_list(bridge, user, "ask_elicit", "my_write_note")
        async with User(user).at(bridge.url, "older", token(user)) as client:
            assert (await client.call_tool("ask_elicit", {"tag": user})).content[0].text == user
    children = psutil.Process(worker.pid).children()
    asking = [each for each in children if "asking_server.py" in " ".join(each.cmdline())]
    assert sorted(each.environ()["ACCOUNT_KEY"] for each in asking) == [ADAS, ADAS, BOBS, BOBS]

    ref, argument = {"type": "ref/prompt", "name": "my_review"}, {"name": "topic", "value": "x"}
    completed = await ask(bridge, "ada", "completion/complete", ref=ref, argument=argument)
    assert completed["result"]["completion"]["values"] == ["review x"]
    uri = "notes://unlabelled"
    async with listening(bridge, "ada", resourceSubscriptions=[uri]) as events:
        await call(bridge, "ada", "my_write_note", text="mine")
        assert await anext(events) == "notifications/resources/updated"
    for user, notes in (("ada", "mine"), ("bob", "")):
        read = await ask(bridge, user, "resources/read", uri=uri)
        assert read["result"]["contents"][0]["text"] == notes

    await remove(bridge, "ada", "account")
    await wait_for(lambda: sum(each.is_running() for each in asking) == 2)
