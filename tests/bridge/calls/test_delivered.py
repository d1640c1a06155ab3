"""Delivered results leave a small disk at once, and come back if the delivery is undone."""

import asyncio
import json

import pytest

from tests.rig import FIXTURES, error_kind, info, rpc, text, wait_for
from tests.rig.clients import TASKS
from tests.rig.older import OlderClient
from tests.rig.setups.confinement import as_, confined_rig
from tests.rig.setups.limited import limited_rig
from tests.rig.setups.repeats import is_repeat

CONFIG = """
[bridge]
task_after = "2s"
[tools]
read.idempotent = true
forgetful.repeat_window = 0
backed.fallback = ["spare"]
"""
KEY = "toolbus/idempotency-key"


@pytest.fixture(scope="module")
async def rig(tmp_path_factory, nats_server):
    folder = tmp_path_factory.mktemp("rig")
    async with limited_rig(folder, nats_server, "", "max_file_store: 30MB") as rig:
        yield rig


@pytest.fixture(scope="module")
async def bridges(rig):
    rig.config(CONFIG)
    env = {"TOOLS": "", "SIZED": "backed spare"}
    rig.worker("paying_tools.py", FIXTURES / "confined_tools.py", env=env)
    return [await each.offers("pay", "spare") for each in (rig.bridge(), rig.bridge())]


async def used(rig):
    """What the broker counts against its quota, which is not always what its streams hold."""
    async with rig.broker.jetstream() as js:
        return (await js.account_info()).storage


async def falls_to(rig, most):
    async def has_fallen():
        return await used(rig) <= most

    await wait_for(has_fallen, 10)


async def test_more_than_the_disk_flows_through_it(bridges, rig):
    async def send(bridge, lane, size, count):
        for number in range(count):
            arguments = {"tag": f"flow-{size}-{lane}-{number}", "padding": size}
            assert len(text(await bridge.call("pay", arguments))) > size

    for size, count in ((400_000, 25), (3_000_000, 3)):
        await asyncio.gather(*(send(bridges[n % 2], n, size, count) for n in range(4)))


@pytest.mark.parametrize("size", [20_000, 1_500_000])
@pytest.mark.parametrize(
    ("tool", "meta"),
    [("pay", {}), ("forgetful", {}), ("read", {}), ("read", TASKS), ("backed", {})],
)
async def test_only_the_ending_stays(bridges, rig, tool, meta, size):
    before, arguments = await used(rig), {"tag": "ending", "padding": size}
    if tool == "backed":
        arguments = {"text": "x" * size, "missing_at": tool}
    result = await bridges[0].call(tool, arguments, meta)
    assert len(text(result)) > size
    await falls_to(rig, before + 15_000)
    shown = await bridges[1].get(f"/admin/calls/{info(result)['id']}")
    assert shown.json()["state"] == "succeeded"


@pytest.mark.parametrize("size", [400_000, 1_500_000])
async def test_a_cancellation_brings_back_a_result_that_has_left(bridges, rig, size):
    client, arguments = await OlderClient.of(bridges[0]), {"tag": f"undo-{size}", "padding": size}
    before = await used(rig)
    unread = await (first := client.begin(bridges[0], "pay", arguments))
    await falls_to(rig, before + 100_000)
    await client.cancel(bridges[0], first)
    again = await client.begin(bridges[1], "pay", arguments)
    assert is_repeat(again) and text(again) == text(unread)
    assert len(rig.journal(event="charge", tag=arguments["tag"])) == 1
    await falls_to(rig, before + 100_000)


async def test_a_key_and_a_task_keep_their_results(bridges, rig):
    keyed = ("read", {"tag": "keyed", "padding": 40_000}, TASKS | {KEY: "kept"})
    first = await bridges[0].call(*keyed)
    task = await bridges[0].call("pay", {"tag": "task", "gate": True, "padding": 40_000}, TASKS)
    rig.write("task", "")

    async def result():
        params = {"taskId": task["taskId"], "_meta": TASKS}
        return (await rpc(bridges[1].url, "tasks/get", params))["result"].get("result")

    polled, before = await wait_for(result), await used(rig)
    for bridge in bridges:  # Once a later result has left, theirs would have too.
        await bridge.call("pay", {"tag": "later", "padding": 400_000})
    await falls_to(rig, before + 100_000)
    assert text(await bridges[1].call(*keyed)) == text(first)
    assert text(await result()) == text(polled) and len(text(polled)) > 40_000


async def test_a_redelivery_that_meets_a_bare_ending_does_not_run(bridges, rig):
    before, arguments = await used(rig), {"tag": "again", "padding": 400_000}
    async with rig.broker.jetstream() as js:
        published = await js._nc.subscribe(f"{rig.namespace}.call.>")
        notices = await js._nc.subscribe(f"{rig.namespace}.reply.>")
        await js._nc.flush()
        await bridges[0].call("pay", arguments)
        await falls_to(rig, before + 100_000)
        call = await published.next_msg()
        await js.publish(call.subject, call.data)
        while b'"dropped"' not in (told := (await notices.next_msg(10)).data):
            pass
    assert not json.loads(told)["record"][0][1].get("failures")
    assert len(rig.journal(event="charge", tag="again")) == 1


async def test_a_confined_workers_results_leave_too(tmp_path):
    with confined_rig(tmp_path, "nats-server") as rig:
        bridge = rig.bridge(env=as_("bridge"))
        rig.worker("confined_tools.py", env=as_("shop", TOOLS="", SIZED="shop_big"))
        await bridge.offers("shop_big")
        for size in (400_000, 1_500_000):
            assert not error_kind(await bridge.call("shop_big", {"text": "x" * size}))

        async def have_left():
            async with rig.broker.jetstream(user="bridge", password="secret-of-bridge") as js:
                return (await js.account_info()).storage < 100_000

        await wait_for(have_left, 10)
