"""The bus's promises, for a REST API behind two workers."""

import asyncio
import threading

import pytest

from tests.rig import error_kind, free_port, info, wait_for
from tests.rig.services.rest import CUT, Rest
from tests.rig.setups.apis import document, operation, parameter

METHODS = dict.fromkeys(("cut_post", "failing_post", "limited", "keyed", "replayed"), "post")
METHODS |= {"cut_get": "get", "put": "put", "slow_put": "put", "delete": "delete"}
CONFIG = """
[tools."*"]
backoff = "10ms"
[tools.slow_put]
timeout = "300ms"
[tools.keyed]
idempotent = true
"""


@pytest.fixture(scope="module")
def rest():
    with Rest() as server:
        yield server


@pytest.fixture(scope="module")
async def bridge(module_rig, rest):
    given = parameter("n"), parameter("Idempotency-Key", "header")
    api = document({f"/{name}": {verb: operation(name, *given)} for name, verb in METHODS.items()})
    servers = {
        "api": {
            "openapi": api,
            "url": rest.url,
            "prefix": "",
            "headers": {"X-Worker": "${WORKER}"},
        },
        "gone": {"openapi": api, "url": f"http://127.0.0.1:{free_port()}", "include": ["cut_post"]},
    }
    module_rig.config(CONFIG)
    file = module_rig.write("mcp.json", {"mcpServers": servers})
    for worker in [module_rig.worker(file, env={"WORKER": each}) for each in "ab"]:
        await worker.logged("limited")
    return await module_rig.bridge().offers(*METHODS, "gone_cut_post")


@pytest.mark.parametrize(("tool", "status"), [("cut_post", CUT), ("failing_post", 502)])
async def test_a_post_that_may_have_run_is_not_sent_again(bridge, rest, tool, status):
    rest.reply(f"/{tool}", status)
    assert error_kind(await bridge.call(tool)) == "outcome_unknown"
    assert len(rest.asked(f"/{tool}")) == 1


async def test_a_post_that_found_no_server_is_tried_again(bridge):
    result = await bridge.call("gone_cut_post")
    assert (error_kind(result), info(result)["attempts"]) == ("transient", 4)


async def test_a_get_is_retried(bridge, rest):
    for status in (CUT, 503):
        rest.reply("/cut_get", status)
    result = await bridge.call("cut_get", {"n": "retried"})
    sent = [each for each in rest.seen if each.target == "/cut_get?n=retried"]
    assert not result["isError"] and info(result)["attempts"] == len(sent) == 3


async def test_a_429_pauses_every_worker(bridge, rest, module_rig):
    rest.reply("/limited", 429, retry_after="2")
    first = bridge.begin("limited")
    await wait_for(lambda: any("was rate limited" in e.log for e in module_rig.processes))
    results = await asyncio.gather(
        first, *(bridge.call("limited", {"n": str(n)}) for n in range(40))
    )
    assert not any(each["isError"] for each in results)
    refused, *later = rest.asked("/limited")
    assert len(later) == 41 and min(each.at for each in later) >= refused.at + 2
    assert {each.headers["x-worker"] for each in later} == {"a", "b"}


@pytest.mark.parametrize("tool", ["put", "delete"])
async def test_a_started_put_or_delete_finishes_on_cancel(bridge, rest, tool):
    rest.reply(f"/{tool}", body={"first": True}, after=(may_answer := threading.Event()))
    call = bridge.begin(tool)
    await wait_for(lambda: rest.asked(f"/{tool}"))
    call.cancel()
    await asyncio.sleep(0.3)
    may_answer.set()

    async def has_succeeded():
        return (await bridge.get(f"/admin/calls?tool={tool}&state=succeeded")).json()["finished"]

    await wait_for(has_succeeded)
    assert len(rest.asked(f"/{tool}")) == 1


async def test_no_retry_overtakes_a_put_that_timed_out(bridge, rest):
    rest.reply("/slow_put", body={"first": True}, after=(may_answer := threading.Event()))
    call = bridge.begin("slow_put")
    await wait_for(lambda: rest.asked("/slow_put"))
    await asyncio.sleep(0.8)
    may_answer.set()
    assert (await call)["structuredContent"] == {"first": True}
    assert len(rest.asked("/slow_put")) == 1


async def test_each_attempt_has_the_same_idempotency_key(bridge, rest):
    rest.reply("/keyed", CUT)
    result = await bridge.call("keyed")
    assert [each.headers["idempotency-key"] for each in rest.asked("/keyed")] == [
        info(result)["id"]
    ] * 2


@pytest.mark.parametrize("meta", [{}, {"toolbus/idempotency-key": "order 7"}])
async def test_a_replay_has_the_idempotency_key_of_its_first_call(bridge, rest, module_rig, meta):
    rest.reply("/replayed", CUT)
    call_id = info(await bridge.call("replayed", meta=meta))["id"]
    status, *said = await module_rig.run("dead", "replay", call_id, "--force", "--url", bridge.base)
    assert status == 0, said
    first, again = (each.headers["idempotency-key"] for each in rest.asked("/replayed")[-2:])
    assert first == again


async def test_null_is_taken_for_an_argument_that_is_left_out(bridge, rest):
    assert not (await bridge.call("cut_get", {"n": None}))["isError"]
    assert rest.last.target == "/cut_get"
    assert error_kind(await bridge.call("cut_get", {"n": {}})) == "validation"
