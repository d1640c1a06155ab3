"""One caller cannot crowd out another, by the tools' own record of the order of their starts."""

import asyncio
from collections import Counter

import pytest

from tests.rig import error_kind, info, raw_http, text, wait_for
from tests.rig.clients import TASKS, bearer, rpc

CONFIG = """
[bus]
max_queued = 150
[bridge]
task_after = "0.2s"
[callers]
flood = { tokens = "flood-token-0123456789", roles = "all" }
quiet = { tokens = "quiet-token-0123456789", roles = ["all", "operator"] }
frugal = { tokens = "frugal-token-0123456789", roles = "all", budget = "100/day" }
large = { tokens = "large-token-0123456789", roles = "all", share = 3 }
[roles.all]
tools = "*"
[tools]
"*" = { max_wait = "2m" }
narrow = { concurrency = 2 }
shared = { concurrency = 2 }
full = { concurrency = 1 }
paced = { rate = "10/s" }
broken = { idempotent = true, retries = 0, breaker_failures = 0, fallback = "backup" }
backup = { idempotent = true, concurrency = 2 }
hurried = { concurrency = 2 }
look = { idempotent = true, concurrency = 1 }
"""
TOOLS = "narrow shared full paced broken backup hurried plain spread look"


def as_(caller):
    return bearer(f"{caller}-token-0123456789")


def send(bridge, caller, tool, count=1, step="sleep 0.1", meta=None):
    arguments = {"tag": caller, "script": {tool: [step]}}
    if tool == "broken":
        arguments["script"] = {"broken": ["transient"], "backup": [step]}
    return [bridge.begin(tool, arguments, meta, as_(caller)) for _ in range(count)]


async def call_off(calls):
    for each in calls:
        each.cancel()
    await asyncio.gather(*calls, return_exceptions=True)


async def has_queued(bridge, tool, count):
    async def look():
        found = (await bridge.get(f"/admin/tools/{tool}")).json()
        return found["queued"] >= count and found

    return await wait_for(look)


async def start(rig, bridges=2):
    rig.config(CONFIG)
    rig.worker("scripted.py", "--slots-per-tool", 4, env={"TOOLS": TOOLS})
    started = [rig.bridge(token="quiet-token-0123456789") for _ in range(bridges)]
    return [await each.offers(*TOOLS.split()) for each in started]


@pytest.fixture(scope="module")
async def bridges(module_rig):
    return await start(module_rig)


@pytest.mark.parametrize(
    ("flooded", "tool"), [("narrow",) * 2, ("plain",) * 2, ("paced",) * 2, ("broken", "backup")]
)
async def test_a_newcomer_passes_a_flood_on_any_bridge(module_rig, bridges, flooded, tool):
    flood = send(bridges[0], "flood", flooded, 140, "sleep 0.3" if tool != "paced" else "ok")
    await has_queued(bridges[0], tool, 80)
    for bridge in bridges:
        (quiet,) = send(bridge, "quiet", tool, step="ok")
        came = int(info(await quiet)["id"][:12], 16) / 1000
        tags = [e["tag"] for e in module_rig.journal(tool=tool, event="start") if e["at"] > came]
        assert tags.index("quiet") <= 8
    await call_off(flood)


async def test_a_flood_on_two_bridges_fills_the_places_once(module_rig, bridges):
    """Each bridge has as many calls as there are places, so neither would wait if it were alone."""
    calls = [
        send(each, "flood", "spread", 1, "until spread")[0] for _ in range(4) for each in bridges
    ]
    await has_queued(bridges[0], "spread", 4)
    calls += send(bridges[1], "quiet", "spread", step="ok")
    await has_queued(bridges[0], "spread", 5)
    module_rig.write("spread", "")
    await asyncio.gather(*calls)
    assert [e["tag"] for e in module_rig.journal(tool="spread", event="start")][-1] == "flood"


async def test_a_bridge_that_lags_keeps_its_places(rig):
    """Otherwise the other would fill them a second time, and a newcomer wait behind those calls."""
    rig.config(CONFIG)
    rig.worker("scripted.py", env={"TOOLS": "paced"})
    lagging, other = [rig.bridge(token="quiet-token-0123456789") for _ in range(2)]
    await lagging.offers("paced")
    await other.offers("paced")
    flood = send(lagging, "flood", "paced", 70, "ok")
    await rig.noted(5, event="start")
    flood += send(other, "flood", "paced", 100, "ok")
    await rig.noted(20, event="start")
    lagging.freeze()
    await asyncio.sleep(1.5)
    lagging.thaw()
    (quiet,) = send(other, "quiet", "paced", step="ok")
    came = int(info(await quiet)["id"][:12], 16) / 1000
    assert [e["tag"] for e in rig.journal(event="start") if e["at"] > came].index("quiet") <= 8
    await call_off(flood)


async def test_callers_share_by_weight_however_many_bridges_they_use(module_rig, bridges):
    gate = send(bridges[0], "quiet", "shared", 2, "until open")
    await module_rig.noted(2, tool="shared")
    calls = [*send(bridges[0], "flood", "shared", 30), *send(bridges[1], "flood", "shared", 30)]
    calls += send(bridges[1], "large", "shared", 60)
    status = await has_queued(bridges[0], "shared", 120)
    assert status["callers"] == [
        {"caller": "flood", "queued": 60, "in_progress": 0},
        {"caller": "large", "queued": 60, "in_progress": 0},
        {"caller": "quiet", "queued": 0, "in_progress": 2},
    ]
    env = {"TOOLBUS_TOKEN": "quiet-token-0123456789"}
    _, out, _ = await module_rig.run("status", "shared", "--url", bridges[1].url, env=env)
    assert ["flood", "60", "0"] in [line.split() for line in out.splitlines()]
    module_rig.write("open", "")
    starts = await module_rig.noted(50, tool="shared", event="start")
    assert 27 <= Counter(each["tag"] for each in starts[10:50])["large"] <= 33
    await call_off([*gate, *calls])


async def test_one_caller_cannot_use_up_max_queued_for_another(module_rig, bridges):
    flood = send(bridges[0], "flood", "full", 155, "until room")
    finishing = asyncio.as_completed(flood)
    for _ in range(5):
        refused = await next(finishing)
        assert error_kind(refused) == "unavailable" and "more of your calls" in text(refused)
    status = await has_queued(bridges[0], "full", 149)
    assert status["health"] == "queue_full" and "full for flood" in status["cause"]
    quiet = send(bridges[0], "quiet", "full", step="ok") + send(
        bridges[1], "quiet", "full", step="ok"
    )
    await has_queued(bridges[0], "full", 151)
    module_rig.write("room", "")
    assert not any(each["isError"] for each in await asyncio.gather(*quiet))
    assert sum(each["isError"] for each in await asyncio.gather(*flood)) == 5


async def test_a_call_whose_turn_would_come_too_late_is_refused_and_others_are_not(
    module_rig, bridges
):
    bridge, hurry = bridges[0], {"toolbus/deadline-seconds": 5}
    backlog = send(bridge, "flood", "hurried", 100, "sleep 0.3")
    await module_rig.noted(6, tool="hurried", event="end")
    await has_queued(bridge, "hurried", 60)
    arguments = {"tag": "late", "script": {"hurried": ["sleep 0.3"]}}
    refused = await bridge.call("hurried", arguments, hurry, as_("flood"))
    assert "too busy" in text(refused) and "did not run" in text(refused)
    assert 2 < info(refused)["error"]["retry_after"] < 20
    assert not (await send(bridge, "quiet", "hurried", meta=hurry)[0])["isError"]
    assert not module_rig.journal(tag="late")
    assert (await bridge.get("/admin/dead")).json()["total"] == 0
    await call_off(backlog)


@pytest.mark.parametrize("heir", ["running", "started later"])
async def test_parked_calls_outlive_their_bridge_and_run_once(rig, bus, heir):
    first, *others = await start(rig, 2 if heir == "running" else 1)

    def task(number):
        arguments = {"tag": str(number), "script": {"narrow": ["until go"]}}
        return first.call("narrow", arguments, TASKS, as_("flood"))

    tasks = await asyncio.gather(*map(task, range(30)))
    cancel = {"taskId": tasks.pop()["taskId"], "_meta": TASKS}
    assert "result" in await rpc(first.url, "tasks/cancel", cancel, as_("flood"))

    async def stored():
        return sum(each.stored for each in await bus.queue_reader.occupied())

    await wait_for(lambda: is_now(stored, 29))
    first.kill()
    rig.write("go", "")
    bridge = others[0] if others else await rig.bridge(token="quiet-token-0123456789").offers()
    # Nobody polls, so only the parked copies can make them run.
    await rig.noted(29, event="end")
    await wait_for(lambda: is_now(stored, 0))
    assert sorted(int(each["tag"]) for each in rig.journal(event="start")) == list(range(29))
    poll = {"taskId": tasks[-1]["taskId"], "_meta": TASKS}
    polled = await rpc(bridge.url, "tasks/get", poll, as_("flood"))
    assert text(polled["result"]["result"]) == "narrow did 28"


async def is_now(read, value):
    return await read() == value


async def test_a_frozen_bridge_does_not_keep_its_callers_places(rig):
    bridges = await start(rig)
    calls = send(bridges[0], "flood", "narrow", 20, "until go")
    calls += (quiet := send(bridges[1], "quiet", "narrow", 20, "until go"))
    await has_queued(bridges[0], "narrow", 38)
    bridges[0].freeze()
    rig.write("go", "")
    assert not any(each["isError"] for each in await asyncio.gather(*quiet))
    await rig.noted(40, event="end")
    bridges[0].thaw()
    assert not any(each["isError"] for each in await asyncio.gather(*calls))
    assert len(rig.journal(event="start")) == 40


@pytest.mark.parametrize("first_to_send", ["heir", "frozen"])
async def test_large_calls_succeed_and_free_their_places_after_a_freeze(rig, first_to_send):
    frozen, heir = await start(rig)
    arguments = {"tag": "x" * 600_000, "script": {"look": ["until go"]}}
    calls = [frozen.begin("look", arguments, None, as_("flood")) for _ in range(3)]
    await has_queued(heir, "look", 2)
    frozen.freeze()
    await asyncio.sleep(5)  # After 3 s of silence, its parked calls are inherited.
    if first_to_send == "heir":
        rig.write("go", "")
        await rig.noted(3, event="end")
    else:
        heir.freeze()
    frozen.thaw()
    rig.write("go", "")
    assert not any(each["isError"] for each in await asyncio.gather(*calls))
    heir.thaw()
    assert not (await send(heir, "quiet", "look", step="ok")[0])["isError"]


async def test_an_heir_charges_the_calls_that_it_inherits(rig):
    first, heir = await start(rig)
    await send(first, "frugal", "narrow", step="cost 1 ok")[0]
    gate = send(heir, "quiet", "narrow", 2, "until go")
    await rig.noted(2, tag="quiet")
    tasks = await asyncio.gather(*send(first, "frugal", "narrow", 3, "cost 2 ok", TASKS))
    assert all("taskId" in each for each in tasks)
    first.kill()
    rig.write("go", "")
    await asyncio.gather(*gate)

    async def left():
        return (await heir.get("/admin/overview")).json()["budgets"][0]["left"]

    await wait_for(lambda: is_now(left, 93))


async def test_a_client_that_stops_reading_keeps_no_place(module_rig, bridges):
    arguments = {"tag": "unread", "script": {"look": ["chatter 120"]}}
    headers = (
        "Accept: application/json, text/event-stream",
        "Authorization: Bearer flood-token-0123456789",
    )
    with raw_http.peers() as connect:
        peer = await connect(bridges[0], *raw_http.post("look", arguments, *headers))
        await module_rig.noted(tag="unread", event="end")
        assert not (await send(bridges[0], "quiet", "look", step="ok")[0])["isError"]
        assert await raw_http.still_open([peer])
