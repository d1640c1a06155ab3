"""How a search of the audit log finds the endings of what began."""

import time

import msgspec
import pytest

from toolbus.bus import Bus
from toolbus.config.config_file import Config
from toolbus.model.audit import AuditRecord
from toolbus.model.call_ids import new_call_id
from toolbus.stores.audit_endings import LOOK_AHEAD
from toolbus.stores.audit_search import MAX_BYTES, Filter, search


@pytest.fixture
async def log(rig):
    bus = Bus(rig.nats, rig.namespace, Config(), "bridge")
    await bus.open(apply_settings=True)
    yield bus.audit
    await bus.close()


def record(kind, number, **fields):
    return AuditRecord(time.time(), kind, "ann", **{"bridge": "b", "number": number} | fields)


async def store(log, *records):
    """Each in a batch of its own."""
    for each in records:
        await log.append([msgspec.json.encode(each)], new_call_id())


async def one_by_one(log, backwards, **wanted):
    """Oldest first. Each is on a page of its own, so its ending is on another."""
    found, page = [], None
    while page is None or page.more:
        cursor = page and page.cursor
        page = await search(log, Filter(**wanted), 1, cursor, backwards, with_endings=True)
        found += page.entries
    return found[::-1] if backwards else found


@pytest.mark.parametrize("backwards", [False, True])
async def test_an_ending_is_found_beyond_the_page(log, backwards):
    await store(
        log,
        record("action", 1, action="pause"),
        record("action", 1, action="pause", bridge="killed"),
        record("start", 2, call_id="ended"),
        record("start", 3, call_id="lost"),
        *(record("summary", number) for number in range(4, 44)),
        record("result", 44, action="pause", outcome="done", action_number=1),
        record("call", 45, call_id="ended"),
    )
    actions = await one_by_one(log, backwards, kind="action")
    assert [each.outcome for each in actions] == ["done", "outcome_unknown"]
    starts = await one_by_one(log, backwards, kind="start")
    assert [each.end_missing for each in starts] == [False, True]


async def test_the_search_for_an_ending_is_bounded(log):
    await store(log, record("action", 1, action="replay"))
    await store(log, *(record("summary", 2) for _ in range(LOOK_AHEAD)))
    await store(log, record("result", 3, outcome="done", action_number=1))
    assert (await one_by_one(log, False, kind="action"))[0].outcome == "outcome_unknown"


async def test_an_older_bridges_action_is_done_only_with_evidence(log):
    await store(
        log,
        record("action", 1, action="approve", call_id="a1"),
        record("action", 2, action="approve", call_id="a1"),
        record("turned_away", 3, action="approve a1", message="It is decided already."),
        record("action", 4, action="pause", tool="t"),
        record("turned_away", 5, action="GET /admin/audit"),
        record("action", 6, action="reload"),
    )
    found = await one_by_one(log, True, kind="action")
    outcomes = ["outcome_unknown", "refused", "outcome_unknown", "done"]
    assert [each.outcome for each in found] == outcomes
    assert found[1].message == "It is decided already."


async def test_a_search_that_stops_early_says_how_far_it_got(log, rig):
    bulk = [record("call", 1, message="x" * 500_000) for _ in range(MAX_BYTES // 500_000 + 2)]
    await store(log, *bulk, record("action", 2, action="reload"))
    bridge = await rig.bridge().offers()
    page = (await bridge.get("/admin/audit?kind=action")).json()
    assert len(page["records"]) == 1 and page["more"] and "stopped_at" in page
    page = (await bridge.get(f"/admin/audit?kind=action&cursor={page['cursor']}")).json()
    assert not page["more"] and "stopped_at" not in page
