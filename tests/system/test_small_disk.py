"""On a small disk a flood is refused, and everything else goes on."""

import asyncio
import contextlib

import pytest

from tests.rig import error_kind, info, text, wait_for
from tests.rig.clients import TASKS, bearer, http_client, modern
from tests.rig.setups.doctor import doctor
from tests.rig.setups.limited import account, limited_rig
from tests.rig.setups.small_disk import (
    KEY,
    LARGE,
    act,
    audit,
    disk_alerts,
    flood,
    kinds,
    others_are_served,
    refused,
    small_bus,
)


async def test_a_burst_of_kept_results_stops_only_its_own_tool(tmp_path, nats_server):
    async with small_bus(tmp_path, nats_server) as (rig, bridge):
        # All are sent before the first result shows how large they are, and would take 25 MB.
        results = await flood(bridge, 250, at_once=250, keyed=True, give=LARGE)
        answered = results.keys() - refused(rig, results, "outcomes")
        assert len(answered) == kinds(results)["ok"] > 10
        for number in range(5):  # These take what the burst's estimates have left.
            await bridge.call("flood", {"tag": "last", "give": LARGE}, {KEY: f"last{number}"})

        # A bridge that has seen none of it knows as much.
        second = await rig.bridge().offers("flood")
        assert error_kind(await second.call("flood", {"tag": "new"})) == "unavailable"
        await others_are_served(second)
        tag = min(answered)
        repeat = await second.call("flood", {"tag": tag, "give": LARGE}, {KEY: tag})
        assert info(repeat)["id"] == info(results[tag])["id"] and not repeat["isError"]

        status, said, _ = await rig.run("status", "--url", second.base)
        assert status == 3 and "disk full" in said and "flood has put the most" in said
        assert "Calls of flood by anonymous have used their part" in " ".join(said.split())
        assert "Raise the broker's max_file_store" in said and "store ledger" in bridge.log
        metrics = (await second.get("/metrics")).text
        assert 'toolbus_store_filling{store="ledger",tool="flood"} 1' in metrics
        assert (await doctor(rig)).says("broker", "problem", "flood has put the most")


async def test_keyed_results_of_a_client_that_takes_tasks_stop_only_their_tool(tmp_path):
    async with small_bus(tmp_path) as (rig, bridge):
        results = {}
        for tag in map(str, range(40)):
            results[tag] = await bridge.call(
                "flood", {"tag": tag, "give": LARGE}, {KEY: tag} | TASKS
            )
        assert 20 <= len(results) - len(refused(rig, results, "outcomes")) <= 28
        await others_are_served(bridge)


@pytest.mark.parametrize(
    ("large", "store", "most"),
    [({"take": "x" * LARGE}, "keys", 17), ({"give": LARGE}, "outcomes", 28)],
    ids=["arguments", "results"],
)
async def test_what_tasks_leave_stops_only_their_tool(tmp_path, large, store, most):
    async with small_bus(tmp_path, toml='bridge.task_after = "10ms"') as (rig, bridge):
        for number in range(40):
            tag = f"go{number}"
            reply = await bridge.call("look", {"tag": tag, "end": tag, **large}, TASKS)
            if "taskId" not in reply:
                break
            rig.write(tag, "")
        refused(rig, {tag: reply}, store)
        assert most / 2 < number <= most
        assert text(await bridge.call("other", {"tag": "t"})) == "t"
        assert "look" in [each["tool"] for each in await disk_alerts(bridge)]


async def test_data_that_is_nobodys_stops_its_store_and_not_the_broker(tmp_path):
    async with small_bus(tmp_path) as (rig, bridge), rig.broker.jetstream() as js:
        await others_are_served(bridge)
        assert not await disk_alerts(bridge)
        keys = await js.key_value(f"{rig.namespace}_keys")
        for number in range(25):
            await keys.put(f"stray.{number}", bytes(LARGE))
        await wait_for(lambda: disk_alerts(bridge))
        meta = {"toolbus/deadline-seconds": 8}
        assert error_kind(await bridge.call("other", {"tag": "new"}, meta)) == "unavailable"
        assert text(await bridge.call("look", {"tag": "t"})) == "t"


async def test_a_call_that_can_never_fit_is_told_what_it_needs(tmp_path):
    async with small_bus(tmp_path) as (_, bridge):
        result = await bridge.call("flood", {"tag": "t", "take": "x" * 4 * 2**20})
        assert info(result)["error"].get("retry_after") is None
        assert text(result) == (
            "flood needs 4.0 MiB of the broker's disk, which has 3.8 MiB for all large arguments "
            "and results; it did not run; send less, or have the broker's max_file_store raised "
            "above 21.1 MiB."
        )


async def test_a_quota_below_what_is_stored_is_not_blamed_on_a_small_store(tmp_path):
    async with limited_rig(tmp_path, "nats-server", account("max_file: 100MB")) as rig:
        rig.worker("sizes/bulky_tools.py")
        bridge = await rig.bridge().offers("flood", "other")
        await flood(bridge, 30, keyed=True, give=4 * LARGE)
        await flood(bridge, 40, tool="other", take="x" * 3000)
        await rig.broker.reload(account("max_file: 12MB"))

        async def is_full():
            alerts = await disk_alerts(bridge)
            return "too full for calls" in str(alerts) and alerts

        assert "store audit" not in str(await wait_for(is_full))
        assert "disk, which is full" in text(await bridge.call("other", {"tag": "new"}))
        assert (await doctor(rig)).says("broker", "problem", "The broker holds")


async def test_a_result_that_finds_no_room_in_memory_is_left_for_a_repeat(tmp_path):
    async with small_bus(tmp_path, disk="2GB") as (rig, bridge), http_client() as http:
        arguments = {"tag": "late", "give": 30 * 2**20}
        async with contextlib.AsyncExitStack() as unread:
            for tag in "abc":
                params = {"name": "flood", "arguments": arguments | {"tag": tag}}
                headers, body = modern("tools/call", params)
                request = http.stream("POST", bridge.url, headers=headers, json=body)
                await unread.enter_async_context(request)
            result = await bridge.call("flood", arguments, {"toolbus/deadline-seconds": 8})
        assert error_kind(result) == "still_running" and "could not be fetched" in text(result)
        assert len(text(await bridge.call("flood", arguments))) > arguments["give"]
        assert len(rig.journal(tag="late")) == 1


async def test_rare_large_results_get_no_small_call_refused_until_they_add_up(tmp_path):
    async with small_bus(tmp_path, disk="40MB") as (_, bridge):
        kept = 0
        while not (small := await bridge.call("flood", {"tag": "small"}))["isError"] and kept < 20:
            large = {"tag": "large", "give": 6 * LARGE}
            kept += not (await bridge.call("flood", large, {KEY: str(kept)}))["isError"]
        # The tool's part of the payloads is 86% of 7.6 MiB, which the twelfth result passes.
        assert "no room left" in text(small) and 11 <= kept <= 13
        await others_are_served(bridge)


async def test_results_that_their_caller_left_are_counted_and_still_fetched(tmp_path):
    async with small_bus(tmp_path) as (rig, bridge):
        for number in range(20):
            arguments = {"tag": str(number), "give": 4 * LARGE, "end": f"go{number}"}
            call = bridge.begin("flood", arguments)
            await wait_for(lambda c=call, tag=str(number): c.done() or rig.journal(tag=tag))
            if call.done():
                break
            call.cancel()
            await rig.noted(event="left", tag=str(number))
            rig.write(f"go{number}", "")
        assert "no room left" in text(await call) and number > 3
        await others_are_served(bridge)
        repeat = await bridge.call("flood", {"tag": "0", "give": 4 * LARGE, "end": "go0"})
        assert not repeat["isError"] and len(rig.journal(event="start", tag="0")) == 1


async def test_a_repeat_that_needs_no_room_waits_for_a_broker_that_is_away(tmp_path):
    async with small_bus(tmp_path) as (rig, bridge):
        arguments = {"tag": "left", "end": "go"}
        first = bridge.begin("flood", arguments)
        await rig.noted(event="start", tag="left")
        first.cancel()
        await rig.noted(event="left", tag="left")
        rig.write("go", "")
        results = await flood(bridge, 40, at_once=1, keyed=True, give=LARGE)
        refused(rig, results, "outcomes")

        rig.broker.kill()
        await bridge.logged("Lost NATS")
        keyless = bridge.begin("flood", arguments)
        keyed = bridge.begin("flood", {"tag": "flood0", "give": LARGE}, {KEY: "flood0"})
        answered, _ = await asyncio.wait([keyless, keyed], timeout=3)
        assert not answered
        rig.broker.start()
        assert not (await keyless)["isError"] and len(rig.journal(event="start", tag="left")) == 1
        assert info(await keyed)["id"] == info(results["flood0"])["id"]


async def test_one_callers_flood_leaves_room_for_another_and_more_quota_ends_it(tmp_path):
    async with limited_rig(tmp_path, "nats-server", account("max_file: 20MB")) as rig:
        rig.config('[callers]\nada = { tokens = ["ada"] }\nbob = { tokens = ["bob"] }')
        rig.worker("sizes/bulky_tools.py")
        bridge = await rig.bridge(token="ada").offers("flood")
        refused(rig, await flood(bridge, 40, at_once=1, keyed=True, give=LARGE), "outcomes")
        assert text(await bridge.call("flood", {"tag": "bob"}, headers=bearer("bob"))) == "bob"
        await rig.broker.reload(account("max_file: 100MB"))
        assert text(await bridge.call("flood", {"tag": "ada"})) == "ada"


async def test_letters_that_may_have_taken_effect_stay_until_they_are_dropped(tmp_path):
    async with small_bus(tmp_path) as (rig, bridge):
        results = await flood(bridge, 40, at_once=1, take="x" * LARGE, end="unknown")
        unknown = results.keys() - refused(rig, results, "dead letters")
        await others_are_served(bridge)
        letters = (await bridge.get("/admin/dead")).json()["dead_letters"]
        assert len(letters) == len(unknown) > 3
        assert [each["tool"] for each in await disk_alerts(bridge)] == ["flood"]
        for tag in unknown:
            await act(bridge, "DELETE", f"dead/{info(results[tag])['id']}")
        assert len(await audit(bridge, kind="action")) == len(unknown)

        async def has_recovered():
            is_served = not (await bridge.call("flood", {"tag": "again"}))["isError"]
            return is_served and not await disk_alerts(bridge)

        await wait_for(has_recovered)


async def test_safe_letters_give_way_and_stop_nobody(tmp_path, nats_server):
    async with small_bus(tmp_path, nats_server) as (rig, bridge):
        quiet = info(await bridge.call("other", {"tag": "t", "end": "safe"}))["id"]
        results = await flood(bridge, 60, at_once=2, take="x" * 4 * LARGE, end="safe")
        assert {each["tag"] for each in rig.journal(tool="flood")} == results.keys()  # 24 MB.
        await others_are_served(bridge)

        async def are_left():
            assert not await disk_alerts(bridge)
            listing = (await bridge.get("/admin/dead")).json()
            return listing.get("pushed_out") == {"flood": 58} and listing["dead_letters"]

        *newest, oldest = (each["id"] for each in await wait_for(are_left))
        assert oldest == quiet and len(newest) == 2
        shown = (await bridge.get(f"/admin/dead/{newest[0]}")).text
        assert "x" * 4 * LARGE in shown
        assert "make room: 58 of flood" in (await rig.run("dead", "list", "--url", bridge.base))[2]
        assert "dead_letters_pushed_out_total 58" in (await bridge.get("/metrics")).text


async def test_large_arguments_wait_for_room_and_leave_the_queues_to_others(tmp_path):
    async with small_bus(tmp_path) as (rig, bridge):
        calls = flood(bridge, 60, at_once=60, tool="look", take="x" * 4 * LARGE, end="go")
        flooding = asyncio.ensure_future(calls)
        (alert,) = await wait_for(lambda: disk_alerts(bridge))
        assert "store calls" in alert["summary"]
        assert text(await bridge.call("other", {"tag": "t"})) == "t"
        rig.write("go", "")
        assert kinds(await flooding) == {"ok": 60}


async def test_a_full_audit_log_refuses_writes_and_sums_up_reads(tmp_path):
    async with small_bus(tmp_path, disk="3MB") as (rig, bridge):
        results = await flood(bridge, 80, take="x" * 3000)
        ran = results.keys() - refused(rig, results, "audit records")
        await others_are_served(bridge)
        assert kinds(await flood(bridge, 100, tool="look", take="x" * 3000)) == {"ok": 100}
        await act(bridge, "POST", "tools/other/pause")

        async def has_counted(tool, calls):
            records = [each for each in await audit(bridge, tool=tool) if each["kind"] != "start"]
            return sum(each.get("count", 1) for each in records) == calls

        await wait_for(lambda: has_counted("look", 101))
        await wait_for(lambda: has_counted("flood", 80))
        assert len(await audit(bridge, tool="look")) < 50
        writes = await audit(bridge, tool="flood", kind="call")
        assert {each["call_id"] for each in writes} == {info(results[tag])["id"] for tag in ran}
        assert len(await audit(bridge, kind="action")) == 1


async def test_requests_for_approval_cannot_fill_the_disk(tmp_path):
    async with small_bus(tmp_path, toml="[tools.flood]\nrisk = 3") as (rig, bridge):
        refused(rig, await flood(bridge, 10, at_once=1, take="x" * LARGE), "requests for approval")
        await others_are_served(bridge)


async def test_a_broker_that_others_have_filled_says_so_and_recovers(tmp_path, nats_server):
    async with (
        small_bus(tmp_path, nats_server, disk="5MB") as (rig, bridge),
        rig.broker.jetstream() as js,
    ):
        letter = info(await bridge.call("flood", {"tag": "t", "end": "unknown"}))["id"]
        safe = info(await bridge.call("other", {"tag": "t", "end": "safe"}))["id"]
        running = bridge.begin("flood", {"tag": "running", "give": LARGE, "end": "go"})
        await rig.noted(tag="running")
        await js.add_stream(name="theirs")
        for size in (100_000, 1000, 10):
            with pytest.raises(Exception, match="resource"):
                for _ in range(200):
                    await js.publish("theirs", bytes(size))
        assert "The broker holds" in str(await wait_for(lambda: disk_alerts(bridge)))
        assert error_kind(await bridge.call("other", {"tag": "t"})) == "unavailable"
        (alert,) = await disk_alerts(bridge)  # No store of ours is to blame.
        assert "what others keep" in alert["advice"]
        rig.write("go", "")
        assert text(await running) == "running" + " " * LARGE
        await act(bridge, "DELETE", f"dead/{letter}")
        await js.delete_stream("theirs")
        await others_are_served(bridge)
        assert [each["call_id"] for each in await audit(bridge, kind="action")] == [letter]
        assert (await bridge.get(f"/admin/dead/{safe}")).is_success
