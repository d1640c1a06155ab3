"""Idempotency keys."""

import asyncio

import pytest

from tests.rig import as_repeat, error_kind, info, text, wait_for

CONFIG = """
[tools.read]
idempotent = true
[tools.backed]
fallback = ["write"]
[tools.absent]
max_wait = "500ms"
"""


@pytest.fixture(scope="module")
async def bridges(module_rig):
    module_rig.config(CONFIG)
    for _ in range(2):
        module_rig.worker("scripted.py", env={"TOOLS": "read write backed"})
    return [await each.offers("write") for each in [module_rig.bridge(), module_rig.bridge()]]


def key(text):
    return {"toolbus/idempotency-key": text}


@pytest.mark.parametrize("tool", ["read", "write"])
async def test_repeats_on_any_bridge_get_the_first_outcome(bridges, module_rig, tool):
    arguments = {"tag": tool, "script": {tool: ["sleep 1"]}}
    reordered = dict(reversed(arguments.items()))
    name = "any text \u4f60\u597d.*> "
    during = [
        bridges[n % 2].call(tool, [arguments, reordered][n // 5], key(name)) for n in range(10)
    ]
    results = [*await asyncio.gather(*during), await bridges[1].call(tool, reordered, key(name))]
    (first,) = [each for each in results if "repeat" not in info(each)]
    assert results.count(as_repeat(first)) == 10 and text(first) == f"{tool} did {tool}"
    assert [each["key"] for each in module_rig.journal(tag=tool, event="start")] == [name]


async def test_the_header_is_the_same_key(bridges):
    first = await bridges[0].call(
        "write", {"tag": "h"}, headers={"Idempotency-Key": "\u00e9".encode()}
    )
    assert await bridges[1].call("write", {"tag": "h"}, key("\u00e9")) == as_repeat(first)


async def test_other_arguments_are_refused(bridges, module_rig):
    await bridges[0].call("write", {"tag": "one"}, key("reused"))
    result = await bridges[1].call("write", {"tag": "two"}, key("reused"))
    assert error_kind(result) == "validation" and "other arguments" in text(result)
    assert not module_rig.journal(tag="two")


@pytest.mark.parametrize("step", ["missing", "transient"])
async def test_a_repeat_follows_hand_overs_and_gets_failures_too(bridges, module_rig, step):
    arguments = {"tag": step, "script": {"backed": [step]}}
    first = await bridges[0].call("backed", arguments, key(step))
    starts = module_rig.journal(tag=step)
    assert info(first)["served_by"] == {"missing": "write", "transient": "backed"}[step]
    assert await bridges[1].call("backed", arguments, key(step)) == as_repeat(first)
    assert module_rig.journal(tag=step) == starts


async def test_a_caller_whose_bridge_died_gets_the_outcome_from_another(bridges, module_rig):
    doomed = await module_rig.bridge().offers("write")
    arguments = {"tag": "orphan", "script": {"write": ["until go"]}}
    call = doomed.begin("write", arguments, key("orphan"))
    await module_rig.noted(tag="orphan")
    doomed.kill()
    await asyncio.gather(call, return_exceptions=True)
    repeat = bridges[0].begin("write", arguments, key("orphan"))
    module_rig.write("go", "")
    assert text(await repeat) == "write did orphan"
    assert len(module_rig.journal(tag="orphan", event="start")) == 1


async def test_a_disconnect_does_not_cancel_a_keyed_call(bridges, module_rig):
    arguments = {"tag": "left", "script": {"write": ["sleep 1"]}}
    call = bridges[0].begin("write", arguments, key("left"))
    await module_rig.noted(tag="left")
    call.cancel()
    assert text(await bridges[1].call("write", arguments, key("left"))) == "write did left"


async def test_a_key_whose_call_never_ran_can_be_used_again(bridges, module_rig):
    worker = module_rig.worker("scripted.py", env={"TOOLS": "absent"})
    await bridges[0].offers("absent")
    await worker.stop()
    assert "did not run" in text(await bridges[0].call("absent", {"tag": "again"}, key("again")))
    worker.start()
    await bridges[1].sees_workers(3)
    assert (
        text(await bridges[1].call("absent", {"tag": "again"}, key("again"))) == "absent did again"
    )
    assert len(module_rig.journal(tag="again", event="start")) == 1


async def test_a_key_is_forgotten_after_its_time(rig):
    rig.config('[bus]\nkeep_keys = "2s"\n[tools.write]\ndeadline = "2s"')
    rig.worker("scripted.py", env={"TOOLS": "write"})
    bridge = await rig.bridge().offers("write")

    async def runs_again():
        await bridge.call("write", {"tag": "t"}, key("k"))
        return len(rig.journal(event="start")) == 2

    await wait_for(runs_again)
    first, second = rig.journal(event="start")
    assert second["at"] - first["at"] > 1.5


async def test_a_repeat_keeps_its_own_deadline(bridges, module_rig):
    arguments = {"tag": "hurried", "script": {"write": ["until later"]}}
    first = bridges[0].begin("write", arguments, key("hurried"))
    await module_rig.noted(tag="hurried")
    repeat = await bridges[1].call(
        "write", arguments, key("hurried") | {"toolbus/deadline-seconds": 1}
    )
    assert "still under way" in text(repeat)
    module_rig.write("later", "")
    assert text(await first) == "write did hurried"


async def test_a_repeat_gets_its_outcome_although_a_new_call_would_be_refused(bridges):
    first = await bridges[0].call("write", {"tag": "then"}, key("then"))
    assert await bridges[1].call(
        "write", {"tag": "then"}, key("then") | {"toolbus/version": "9"}
    ) == as_repeat(first)
