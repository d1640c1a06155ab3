"""A bus is backed up, goes on, loses its broker, and is restored into an empty one."""

import asyncio
import json
import re
import shutil
import stat
from types import SimpleNamespace

import pytest

from tests.rig import Broker, Rig, as_repeat, error_kind, free_port, info, rpc, text, wait_for
from tests.rig.clients import TASKS, http_client
from toolbus.broker import snapshots
from toolbus.bus import Bus
from toolbus.config.config_file import Config
from toolbus.maintenance import backups
from toolbus.maintenance.backup_folder import BackupFolder
from toolbus.model.errors import BrokerError, SetupError

CONFIG = """
[nats]
user = "${GROUP:-bridge}"
group = "${GROUP:-}"
password = "secret"
[encryption]
keys = ["${KEY}"]
[workers.all]
tools = ["*"]
[bridge]
task_after = "100ms"
keep_listed = "unlimited"
[approval]
by = ["operator"]
[callers.root]
tokens = ["root"]
roles = ["operator"]
[callers.ann]
tokens = ["ann"]
[tools]
"*" = { retries = 0 }
write = { pinned = true }
single = { concurrency = 1 }
search = { idempotent = true, fallback = ["write"] }
pay = { risk = 3 }
peek = { risk = 2 }
"""
PASSWORDS = {"NATS_PASSWORD_BRIDGE": "secret", "NATS_PASSWORD_ALL": "secret"}
WORKER = {"GROUP": "all"}
LOGIN = {"user": "bridge", "password": "secret"}
ANN = {"Authorization": "Bearer ann"}
UNDER_WAY = {"ran": "single", "queued": "single", "might fall back": "search"}
LARGE = "x" * 700_000


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(("nats-server", "nats-server"), id="any"),
        *(
            pytest.param(
                (f"nats-server-{a}", f"nats-server-{b}"),
                id=f"{a} to {b}",
                marks=pytest.mark.interop,
            )
            for a, b in [("oldest", "oldest"), ("oldest", "current"), ("current", "current")]
        ),
    ],
)
def nats_servers(request):
    """The program that is backed up, and the one that is restored into."""
    return request.param


async def new_broker(rig, program, *flags):
    """An empty broker with the users of `toolbus nats-config`, which the rig then uses."""
    _, users, _ = await rig.run("nats-config", "--namespace", rig.namespace, *flags)
    folder = rig.folder / f"broker-{len(rig.processes)}"
    rig.broker = rig.adopt(Broker(folder, program, users, env=PASSWORDS))
    rig.nats = rig.broker.url
    await rig.broker.logged("Server is ready")


async def admin(bridge, method, path):
    async with http_client(headers=bridge.headers) as http:
        return await http.request(method, f"{bridge.base}/admin/{path}")


async def approve(bridge, refusal):
    request = re.search(r"approvals approve (\w+)", text(refusal))[1]
    assert (await admin(bridge, "POST", f"approvals/{request}/approve")).status_code == 200


def keyed(bridge, tool, tag, script=None, meta=None):
    meta = {"toolbus/idempotency-key": tag[:20], **(meta or {})}
    return bridge.call(tool, {"tag": tag, "script": script}, meta, ANN)


@pytest.fixture(scope="module")
async def story(tmp_path_factory, nats_servers):
    folder = tmp_path_factory.mktemp("backup")
    with Rig(folder) as rig:
        rig.config(CONFIG)
        rig.env |= {"KEY": "ab" * 32, "TOOLS": "write single search pay peek"}
        await new_broker(rig, nats_servers[0])
        worker, bridge = rig.worker("scripted.py", env=WORKER), rig.bridge(token="root")
        await bridge.offers(*rig.env["TOOLS"].split())
        gate = f"until {folder / 'gate'}"
        it = SimpleNamespace(
            rig=rig, backup=folder / "backup", gate={"single": [gate], "search": [gate]}
        )

        it.first = [await keyed(bridge, "write", tag) for tag in ("small", LARGE)]
        it.dead = info(await keyed(bridge, "write", "dead", {"write": ["harmless"]}))["id"]
        await approve(bridge, await keyed(bridge, "peek", "confirmed"))
        assert not (await keyed(bridge, "peek", "confirmed")).get("isError")
        await approve(bridge, await keyed(bridge, "pay", "approved"))
        it.tasks = [
            await keyed(bridge, tool, tag, it.gate, TASKS) for tag, tool in UNDER_WAY.items()
        ]
        await rig.noted(tag="ran")
        await rig.noted(tag="might fall back")
        it.pins = (await admin(bridge, "GET", "pins")).json()

        async def is_audited():
            return it.dead in (await admin(bridge, "GET", "audit")).text

        await wait_for(is_audited)
        status, _, said = await rig.run("backup", it.backup, *rig.options, env={"KEY": ""})
        assert status == 0, said

        assert not rig.journal(tag="queued")
        (folder / "gate").touch()
        await rig.noted(2, tag="queued")
        assert text(await keyed(bridge, "pay", "approved")) == "pay did approved"
        for process in (worker, bridge, rig.broker):
            process.kill()

        await new_broker(rig, nats_servers[1], "--restore")
        status, _, said = await rig.run("restore", it.backup, *rig.options)
        assert status == 0, said
        it.options, it.bridge = rig.options, rig.bridge(token="root")
        await wait_for(it.bridge.is_ready)
        it.listed = await it.bridge.tools()
        it.restored_pins = (await admin(it.bridge, "GET", "pins")).json()
        await rig.worker("scripted.py", env=WORKER).logged("Serving")
        yield it


def starts(story, tag):
    return sum(entry["event"] == "start" for entry in story.rig.journal(tag=tag))


def test_the_catalog_and_its_pins_are_back_before_any_worker(story):
    assert set(story.listed) == {"write", "single", "search", "pay", "peek"}
    assert story.restored_pins == story.pins and "write" in json.dumps(story.pins)


async def test_a_repeat_gets_its_first_outcome_and_runs_nothing(story):
    for tag, first in zip(("small", LARGE), story.first, strict=True):
        assert text(first) == f"write did {tag}"
        assert await keyed(story.bridge, "write", tag) == as_repeat(first)
        assert starts(story, tag) == 1
    assert text(await keyed(story.bridge, "write", "new")) == "write did new"


async def test_a_dead_letter_is_back_and_may_have_been_replayed_since(story):
    letter = (await admin(story.bridge, "GET", f"dead/{story.dead}")).json()
    assert letter["tool"] == "write" and letter["needs_force"]
    refused = await admin(story.bridge, "POST", f"dead/{story.dead}/replay")
    assert refused.status_code == 409 and "from a backup" in refused.text
    assert starts(story, "dead") == 1
    await admin(story.bridge, "POST", f"dead/{story.dead}/replay?force=true")
    assert starts(story, "dead") == 2


async def test_the_audit_log_is_back_and_records_the_restore(story):
    log = (await admin(story.bridge, "GET", "audit")).text
    assert story.dead in log and info(story.first[0])["id"] in log and "toolbus restore" in log


async def test_a_consent_is_back_but_no_approval_is(story):
    assert text(await keyed(story.bridge, "peek", "again")) == "peek did again"
    assert error_kind(await keyed(story.bridge, "pay", "approved")) == "permission"
    assert starts(story, "approved") == 1


def test_a_backup_is_private_and_stays_encrypted(story):
    for path in (story.backup, *story.backup.iterdir()):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077
    assert not any(b"write did" in file.read_bytes() for file in story.backup.iterdir())


async def test_nothing_is_overwritten(story):
    before = {file: file.read_bytes() for file in story.backup.iterdir()}
    status, _, said = await story.rig.run("backup", story.backup, *story.options)
    assert status == 1 and "is not empty" in said
    assert before == {file: file.read_bytes() for file in story.backup.iterdir()}
    status, _, said = await story.rig.run("restore", story.backup, *story.options)
    assert status == 1 and "already has a bus" in said


async def attempt(story, action, folder, url, namespace=None):
    config = Config(sections={"nats": LOGIN})
    bus = Bus(url, namespace or story.rig.namespace, config, "backup")
    try:
        await action(bus, BackupFolder(folder))
    finally:
        await bus.close()


def failing_after(count, function):
    calls = []

    async def failing(*args):
        if len(calls) == count:
            raise BrokerError("the connection to the broker was lost")
        calls.append(args)
        return await function(*args)

    return failing


async def test_what_is_not_a_whole_backup_of_this_bus_is_refused(story, tmp_path, monkeypatch):
    url, cut, damaged = story.options[1], tmp_path / "cut", tmp_path / "damaged"
    with pytest.raises(SetupError, match="has no bus 'other'"):
        await attempt(story, backups.back_up, cut, url, "other")
    (tmp_path / "file").touch()
    with pytest.raises(SetupError, match="Cannot create the folder"):
        await attempt(story, backups.back_up, tmp_path / "file" / "below", url)
    monkeypatch.setattr(snapshots, "take", failing_after(3, snapshots.take))
    with pytest.raises(SetupError, match="The backup failed"):
        await attempt(story, backups.back_up, cut, url)
    with pytest.raises(SetupError, match="not a whole backup"):
        await attempt(story, backups.restore, cut, url)
    (ledger,) = shutil.copytree(story.backup, damaged).glob("*_ledger.*")
    ledger.write_bytes(ledger.read_bytes()[:-1])
    with pytest.raises(SetupError, match=r"ledger\.snapshot is missing or damaged"):
        await attempt(story, backups.restore, damaged, url)
    with pytest.raises(SetupError, match=f"only --namespace {story.rig.namespace}"):
        await attempt(story, backups.restore, story.backup, url, "other")


async def test_a_restore_without_its_rights_changes_nothing(story, nats_servers):
    await new_broker(story.rig, nats_servers[1])
    with pytest.raises(SetupError, match="nats-config --restore"):
        await attempt(story, backups.restore, story.backup, story.rig.nats)
    async with story.rig.broker.jetstream(**LOGIN) as js:
        assert (await js.account_info()).streams == 0


async def test_nothing_starts_on_half_a_restore(story, nats_servers, monkeypatch):
    rig = story.rig
    await new_broker(rig, nats_servers[1], "--restore")
    monkeypatch.setattr(snapshots, "load", failing_after(3, snapshots.load))
    with pytest.raises(SetupError, match="The restore failed"):
        await attempt(story, backups.restore, story.backup, rig.nats)
    status, _, said = await rig.run("bridge", "--port", free_port(), *rig.options)
    assert status == 1 and "has not finished" in said


@pytest.mark.interop  # It has to wait.
async def test_a_call_that_was_running_or_queued_does_not_run_again(story):
    repeats = (keyed(story.bridge, tool, tag, story.gate) for tag, tool in UNDER_WAY.items())
    assert [error_kind(each) for each in await asyncio.gather(*repeats)] == ["outcome_unknown"] * 3
    assert [starts(story, tag) for tag in UNDER_WAY] == [1, 1, 1]
    asked = {"taskId": story.tasks[1]["taskId"], "_meta": TASKS}
    assert "outcome_unknown" in json.dumps(await rpc(story.bridge.url, "tasks/get", asked, ANN))
