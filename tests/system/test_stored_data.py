"""What a release stored opens, whole, in this one: its data folder, and its backups.

tests/stored has an archive for each stored format. An archive that was released never changes.
Its messages are dated 2100, so the broker drops none as too old. Bridges and workers run ten
minutes after they were written, as in a real upgrade.
"""

import asyncio
import contextlib
import json
import shutil
import tarfile
import time
from types import SimpleNamespace

import pytest

from tests import stored
from tests.rig import Broker, Rig, error_kind, text, wait_for
from tests.rig.setups.affinity import is_told
from tests.stored.census import DECODERS, census, differences, kind_of
from tests.stored.clients import ANN, KEYS, LARGE, admin, as_older_client, keyed, task_result
from toolbus.bus import Bus
from toolbus.config.config_file import Config
from toolbus.model.codec import FORMAT

ARCHIVES = sorted(stored.FOLDER.glob("format-*.tar.xz"))
WINDOWS = ("1h", "24h", "30d")
"""Read from the minutes, the hours and the days."""


async def serve(opened, namespace, stack):
    """A bridge, and then workers whose tools no longer fail."""
    (folder := opened.folder / namespace).mkdir()
    shutil.copy(opened.folder / "toolbus.toml", folder)
    rig, told = stack.enter_context(Rig(folder, opened.broker)), opened.told[namespace]
    rig.namespace, rig.env["KEY"] = namespace, KEYS[namespace]
    rig.env["FORK_CLOCK_AHEAD"] = str(int(opened.told["made"] + 600 - time.time()))
    bridge = rig.bridge(token="root")
    await wait_for(bridge.is_ready)
    listed = await bridge.tools()
    shown = {path: await admin(bridge, path) for path in told["shown"]}
    counts = [(await admin(bridge, f"overview?window={each}"))["health"] for each in WINDOWS]
    tools = opened.folder / "tools.py"
    for worker in [rig.worker(tools, env={"MENDED": "", "GROUP": each}) for each in ("", "yard")]:
        await worker.logged("Serving")
    at_first = {"listed": listed, "shown": shown, "counts": counts}
    return SimpleNamespace(rig=rig, bridge=bridge, told=told, **at_first)


@pytest.fixture(
    scope="module",
    params=[(archive, source) for archive in ARCHIVES for source in ("folder", "backup")],
    ids=lambda param: f"{param[0].name.partition('.')[0]}-{param[1]}",
)
async def opened(request, tmp_path_factory, nats_server):
    """A broker with the archive's folder, or with its backups restored."""
    (archive, source), folder = request.param, tmp_path_factory.mktemp("stored")
    shutil.unpack_archive(archive, folder)
    it = SimpleNamespace(folder=folder, is_backup=source == "backup")
    it.told = json.loads((folder / "told.json").read_text())
    it.then = json.loads((folder / "records.json").read_text())[source]
    it.broker = Broker(folder / "empty" if it.is_backup else folder, nats_server)
    with Rig(folder, it.broker) as rig, contextlib.ExitStack() as stack:
        await rig.adopt(it.broker).logged("Server is ready")
        for namespace, key in KEYS.items() if it.is_backup else ():
            options = ("--nats", rig.nats, "--namespace", namespace)
            done = await rig.run("restore", f"backup-{namespace}", *options, env={"KEY": key})
            assert done[0] == 0, done
        it.now = await census(rig.nats)
        buses = await asyncio.gather(*(serve(it, namespace, stack) for namespace in KEYS))
        it.buses = dict(zip(KEYS, buses, strict=True))
        yield it


@pytest.fixture(params=KEYS)
def bus(request, opened):
    return opened.buses[request.param]


def test_the_current_format_has_an_archive_with_every_store():
    assert ARCHIVES, "run `python -m tests.stored`"
    with tarfile.open(stored.FOLDER / f"format-{FORMAT}.tar.xz") as tar:
        streams = json.load(tar.extractfile("records.json"))["folder"]
    for namespace in KEYS:
        ours = Bus("", namespace, Config(), "bridge").streams
        assert [each.name for each in ours if not streams.get(each.name)] == []
    places = {each["place"] for found in streams.values() for each in found.values()}
    assert set(map(kind_of, places)) == set(DECODERS)


def test_every_message_of_every_stream_says_what_it_said(opened):
    assert list(differences(opened.then, opened.now)) == []
    if not opened.is_backup:  # To which a restore adds.
        assert {name: set(found) for name, found in opened.now.items()} == {
            name: set(found) for name, found in opened.then.items()
        }


def test_definitions_are_listed_before_any_worker_starts(bus):
    assert list(differences(bus.told["tools"], bus.listed)) == []
    assert "gone" not in bus.listed  # An operator had it forgotten.


def test_operators_see_the_same_letters_approvals_consents_pins_controls_and_reports(bus, opened):
    left_out = {"approvals": {"approvals": []}} if opened.is_backup else {}
    assert list(differences(bus.told["shown"] | left_out, bus.shown)) == []


async def test_a_repeat_gets_its_first_outcome_and_runs_nothing(bus):
    for tool, words, first in bus.told["outcomes"]:
        assert list(differences(first, await keyed(bus.bridge, tool, words))) == []
        assert not bus.rig.journal(text=words[:20], tool=tool)
    assert error_kind(await keyed(bus.bridge, "write", "in doubt")) == "outcome_unknown"
    assert text(await task_result(bus.bridge, bus.told["finished"])) == "held: finished"
    assert not bus.rig.journal(text="in doubt") + bus.rig.journal(text="finished")


async def test_queued_calls_run_once_their_pause_ends(bus, opened):
    for tool, task in bus.told["queued"].items():
        assert not bus.rig.journal(tool=tool)
        await admin(bus.bridge, f"tools/{tool}/resume", "POST")
        if opened.is_backup:  # Which has no queues, so only the end of the pause can be seen.
            assert text(await keyed(bus.bridge, tool, "new")) == f"{tool}: new"
        else:
            assert text(await task_result(bus.bridge, task)) == f"{tool}: queued"
        assert len(bus.rig.journal(tool=tool)) == 1


async def test_dead_letters_of_both_kinds_are_replayed(bus):
    whole = {"dead": f"broken: {LARGE[bus.rig.namespace]}", "unknown": "write: in doubt"}
    for kind, answer in whole.items():
        path = f"dead/{bus.told[kind]}/replay?force=true"
        assert text(await admin(bus.bridge, path, "POST")) == answer


async def test_consents_and_approvals_hold(bus, opened):
    assert text(await keyed(bus.bridge, "peek", "second use")) == "peek: second use"
    if opened.is_backup:
        assert error_kind(await keyed(bus.bridge, "pay", "approved")) == "permission"
        return
    await admin(bus.bridge, f"approvals/{bus.told['pending']}/approve", "POST")
    for words in ("approved", "pending"):
        assert text(await keyed(bus.bridge, "pay", words)) == f"pay: {words}"
    assert "was denied by root" in text(await keyed(bus.bridge, "pay", "denied"))


async def test_a_spent_rate_and_an_open_breaker_still_refuse(bus):
    assert error_kind(await keyed(bus.bridge, "paced", "twice")) == "rate_limit"
    assert error_kind(await bus.bridge.call("tripped", headers=ANN)) == "unavailable"


async def test_clients_are_remembered(bus):
    call = {"name": "read", "arguments": {"text": "logged"}}
    _, heard = await as_older_client(bus.bridge, bus.told["session"], "tools/call", **call)
    assert heard[0]["params"] == {"level": "debug", "data": "a detail"}
    notes = bus.rig.server("raw_server.py", "notes", prefix="", stateful=True)
    await bus.rig.worker(bus.rig.write("mcp.json", {"mcpServers": {"notes": notes}})).logged(
        "Serving"
    )
    assert is_told(await bus.bridge.call("notes", headers=ANN))
    (old,) = (await admin(bus.bridge, "versions?retiring=true"))["versions"]
    assert [(each["caller"], each["calls"]) for each in old["callers"]] == [("ann", 1)]


async def test_the_audit_log_is_whole(bus):
    then = bus.told["audit"]
    now = (await admin(bus.bridge, f"audit?order=oldest&limit={len(then)}"))["records"]
    assert list(differences(then, now)) == []


def test_the_history_has_the_same_counts(bus):
    for health in bus.counts:
        assert health["errors"] == bus.told["counts"] and health["errors"]["outcome_unknown"] == 1


@pytest.mark.interop  # It has to wait.
async def test_a_call_whose_worker_died_does_not_run_again(bus):
    assert error_kind(await task_result(bus.bridge, bus.told["running"])) == "outcome_unknown"
    assert not bus.rig.journal(text="hang")
