"""The released code, taken from git's history, beside today's, as in an upgrade."""

import asyncio
import json
import subprocess
import sys
from collections import Counter

import pytest

from tests.rig import ROOT, error_kind, info, rpc, text, wait_for
from tests.rig.clients import TASKS

RELEASE = "e40b820126680e6b76cd1ced6af6dcca929f6ead"
PACKAGES = ("bus", "bridge", "workers", "cli")
NAMES = ("read", "write", "primary", "paced", "narrow")
TOOLS = {"TOOLS": " ".join(NAMES)}
LARGE = "x" * 1_200_000
CONFIG = """
[bridge]
task_after = "0s"

[tools."*"]
max_wait = "2m"
timeout = "2m"

[tools.read]
idempotent = true
retries = 0

[tools.primary]
fallback = ["write"]

[tools.paced]
rate = "10/s"

[tools.narrow]
concurrency = 2
"""


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """The environment in which `toolbus` is the release."""
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", RELEASE, *PACKAGES], cwd=ROOT, capture_output=True)
    advice = "this test needs the history; in a shallow clone, run `git fetch --unshallow`"
    assert archive.returncode == 0, f"{advice}: {archive.stderr.decode()}"
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    env = {"PYTHONPATH": ":".join(str(folder / package) for package in PACKAGES)}
    for package in ("toolbus", "toolbus_bridge", "toolbus_workers", "toolbus_cli"):
        where = f"import importlib.util as u; print(u.find_spec({package!r}).origin)"
        found = subprocess.check_output([sys.executable, "-c", where], env=env, text=True)
        assert found.startswith(str(folder))
    return env


@pytest.fixture
def rig(lone_rig):
    lone_rig.config(CONFIG)
    return lone_rig


def key(name):
    return {"toolbus/idempotency-key": name[:20]}


def doing(tool, step, tag):
    return {"tag": tag, "script": {tool: [step]}}


async def result_of_task(bridge, task):
    async def result():
        polled = await rpc(bridge.url, "tasks/get", {"taskId": task["taskId"], "_meta": TASKS})
        return polled["result"].get("result")

    return await wait_for(result)


async def new_workers(rig, count):
    workers = [rig.worker("scripted.py", env=TOOLS) for _ in range(count)]
    for worker in workers:
        await worker.logged("Serving")
    return workers


def starts(rig):
    return Counter((line["tool"], line["tag"][:20]) for line in rig.journal(event="start"))


def most_at_once(rig, tool):
    running = most = 0
    for line in rig.journal(tool=tool):
        running += 1 if line["event"] == "start" else -1
        most = max(most, running)
    return most


async def stored(rig, *stores):
    """Every message of these stores, by its stream and number."""
    found = {}
    async with rig.broker.jetstream() as js:
        for stream in await js.streams_info():
            name = stream.config.name
            if name.rpartition("_")[2] not in stores:
                continue
            for subject in (await js.stream_info(name, ">")).state.subjects or ():
                number = 0
                while message := await next_message(js, name, subject, number + 1):
                    found[name, (number := message["seq"])] = (subject, message.get("data"))
    return found


async def next_message(js, stream, subject, number):
    query = json.dumps({"seq": number, "next_by_subj": subject}).encode()
    answer = await js._nc.request(f"$JS.API.STREAM.MSG.GET.{stream}", query, timeout=10)
    return json.loads(answer.data).get("message")


async def has_swept(rig):
    """Wait for a bridge's next sweep. It does the queues, and then removes this expired payload."""
    async with rig.broker.jetstream() as js:
        await js.publish(subject := f"$KV.{rig.namespace}_payloads.marker.1.ab.0", b"x")

        async def is_gone():
            return not (
                await js.stream_info(f"KV_{rig.namespace}_payloads", subject)
            ).state.subjects

        await wait_for(is_gone, 60)


async def test_what_the_release_queued_and_stored_is_served_and_kept(rig, old):
    gate = rig.folder / "gate"
    worker = rig.worker("scripted.py", "--slots-per-tool", "1", env=TOOLS | old)
    bridge = await rig.bridge(env=old).offers(*NAMES)

    finished = await bridge.call("write", {"tag": f"finished{LARGE}"}, key("finished"))
    assert error_kind(await bridge.call("write", doing("write", "reset", "unknown")))
    assert error_kind(await bridge.call("read", doing("read", "transient", "dead")))
    lasting = ("ledger", "keys", "payloads", "dead", "unknown", "audit")
    for store in lasting:
        await wait_for(lambda store=store: stored(rig, store))
    before = await stored(rig, *lasting)

    # The old worker's one slot for each tool is taken, so all further calls stay in the queue.
    blockers = [bridge.begin(tool, doing(tool, f"until {gate}", "blocker")) for tool in NAMES]
    await rig.noted(len(NAMES), tag="blocker")
    keyed = [("read", {"tag": "keyed"}), ("write", {"tag": f"large{LARGE}"})]
    keyed += [("primary", doing("primary", "missing", "falls back"))]
    keyed += [("paced", {"tag": f"paced {n}"}) for n in range(12)]
    keyed += [("narrow", doing("narrow", "sleep 0.1", f"narrow {n}")) for n in range(12)]
    plain = [(tool, {"tag": f"plain {n}"}) for tool in ("read", "write") for n in range(5)]
    calls = [bridge.begin(tool, arguments, key(arguments["tag"])) for tool, arguments in keyed]
    calls += [bridge.begin(tool, arguments) for tool, arguments in plain]
    tasks = {tool: await bridge.call(tool, {"tag": "task"}, TASKS) for tool in ("read", "write")}

    async def queues_hold(count):
        return sum((await rig.broker.queued(rig.namespace)).values()) == count

    await wait_for(lambda: queues_hold(len(blockers) + len(calls) + len(tasks)))
    worker.popen.terminate()
    await worker.logged("Stopping")
    bridge.kill()
    await asyncio.gather(*blockers, *calls, return_exceptions=True)
    gate.touch()
    assert await worker.ended() == 0
    ran_before = starts(rig)
    assert {tag for _, tag in ran_before} == {"blocker", "dead", "unknown", f"finished{LARGE}"[:20]}

    # No bridge runs, so none can send a call again: the workers serve what was queued.
    await new_workers(rig, 2)
    await wait_for(lambda: queues_hold(0))
    bridge = await rig.bridge().offers(*NAMES)
    sweep = asyncio.ensure_future(has_swept(rig))
    once = Counter((tool, arguments["tag"][:20]) for tool, arguments in keyed + plain)
    once += Counter([("read", "task"), ("write", "task"), ("write", "falls back")])
    assert starts(rig) - ran_before == once
    assert most_at_once(rig, "narrow") <= 2
    turns = [line["at"] for line in rig.journal(event="start", tool="paced")][-12:]
    assert turns[-1] - turns[0] >= 1.0, "twelve turns at 10/s, of which the first may be late"

    await sweep
    assert before.items() <= (await stored(rig, *lasting)).items()
    for tool, arguments in keyed:
        result = await bridge.call(tool, arguments, key(arguments["tag"]))
        assert text(result) == f"{tool.replace('primary', 'write')} did {arguments['tag']}"
    for tool, task in tasks.items():
        assert text(await result_of_task(bridge, task)) == f"{tool} did task"
    again = await bridge.call("write", {"tag": f"finished{LARGE}"}, key("finished"))
    assert (text(again), info(again)["id"]) == (text(finished), info(finished)["id"])
    assert starts(rig) - ran_before == once


async def test_the_released_bridge_works_with_new_workers(rig, old):
    gate = rig.folder / "gate"
    bridge = rig.bridge(env=old)
    await wait_for(bridge.is_ready)
    (doomed,) = await new_workers(rig, 1)
    await bridge.offers(*NAMES)
    cut_off = {
        tool: bridge.begin(tool, doing(tool, f"until {gate}", "cut off"))
        for tool in ("read", "write")
    }
    await rig.noted(2, tag="cut off")
    await new_workers(rig, 2)
    doomed.kill()
    gate.touch()

    for tool in NAMES:
        assert text(await bridge.call(tool, {"tag": "plain"})) == f"{tool} did plain"
    for _ in range(2):
        assert text(await bridge.call("write", {"tag": LARGE}, key("k"))) == f"write did {LARGE}"
    fallen = await bridge.call("primary", doing("primary", "missing", "falls back"))
    assert text(fallen) == "write did falls back"
    task = await bridge.call("write", doing("write", "sleep 0.5", "task"), TASKS)
    assert text(await result_of_task(bridge, task)) == "write did task"
    assert error_kind(await bridge.call("write", doing("write", "denied", "no"))) == "permission"
    crowd = [(tool, f"crowd {n}") for tool in ("paced", "narrow") for n in range(10)]
    results = await asyncio.gather(*(bridge.call(t, doing(t, "sleep 0.1", n)) for t, n in crowd))
    assert [text(result) for result in results] == [f"{tool} did {tag}" for tool, tag in crowd]
    assert most_at_once(rig, "narrow") <= 2

    assert text(await cut_off["read"]) == "read did cut off"
    assert error_kind(await cut_off["write"]) == "outcome_unknown"
    assert {call: n for call, n in starts(rig).items() if n > 1} == {("read", "cut off"): 2}
    status, letters, _ = await rig.run("dead", "list", "--json", "--url", bridge.base, env=old)
    assert status == 0
    assert info(await cut_off["write"])["id"] in letters


async def test_the_release_runs_no_withdrawn_call_and_can_approve_a_task(rig, old):
    rig.config(CONFIG + "[tools.write]\nrisk = 3\n")
    await new_workers(rig, 1)
    released, new = [await each.offers(*NAMES) for each in (rig.bridge(env=old), rig.bridge())]

    async def approvals(bridge, *words):
        status, out, _ = await rig.run("approvals", *words, "--json", "--url", bridge.base)
        assert status == 0
        return json.loads(out)

    assert error_kind(await released.call("write", {"tag": "withdrawn"})) == "permission"
    [asked] = await approvals(new, "list")
    await approvals(released, "approve", asked["id"])
    await approvals(new, "withdraw", asked["id"])
    assert (await released.get("/admin/approvals")).json() == {"approvals": []}
    refused = await released.call("write", {"tag": "withdrawn"})
    assert error_kind(refused) == "permission" and asked["id"] not in text(refused)

    task = await new.call("write", {"tag": "held"}, TASKS)
    await approvals(released, "approve", task["taskId"])
    assert text(await result_of_task(new, task)) == "write did held"
    assert [each["tag"] for each in rig.journal(tool="write", event="start")] == ["held"]


async def test_old_and_new_bridges_share_a_backlog(rig, old):
    gate = rig.folder / "gate"
    await new_workers(rig, 1)
    bridges = {"old": rig.bridge(env=old), "new": rig.bridge()}
    for bridge in bridges.values():
        await bridge.offers(*NAMES)
    requests = {
        f"{age} {n}": (bridge, doing("narrow", f"until {gate}", f"{age} {n}"))
        for age, bridge in bridges.items()
        for n in range(15)
    }
    calls = {
        tag: b.begin("narrow", arguments, key(tag)) for tag, (b, arguments) in requests.items()
    }

    async def backlog():
        subjects = await rig.broker.queued(rig.namespace)
        return sum(subjects.values()) == len(calls) and subjects

    subjects = await wait_for(backlog)
    assert len(subjects) > 1, "the new bridge holds calls behind the queue"

    # The old bridge knows nothing of those subjects, and must neither trip nor delete them.
    url = ("--url", bridges["old"].base)
    for command in (["status", "narrow"], ["calls", "list"]):
        status, said, errors = await rig.run(*command, *url, env=old)
        assert status in (0, 3), errors
        assert "narrow" in said
    for page in ("/metrics", "/admin/tools"):
        answer = await bridges["old"].get(page)
        assert (answer.status_code, "narrow" in answer.text) == (200, True)
    # While it is frozen, the new bridge cannot be the one that sweeps, or store a call again.
    bridges["new"].freeze()
    await has_swept(rig)
    assert await backlog()
    bridges["new"].thaw()

    # A repeat with a key may reach the bridge of the other age.
    repeats = {
        tag: bridges[other].begin("narrow", requests[tag][1], key(tag))
        for tag, other in (("new 14", "old"), ("old 14", "new"))
    }
    gate.touch()
    for tag, call in (*calls.items(), *repeats.items()):
        assert text(await call) == f"narrow did {tag}"
    assert starts(rig) == {("narrow", tag): 1 for tag in calls}
    assert most_at_once(rig, "narrow") == 2
