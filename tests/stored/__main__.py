"""Makes the archive of the current stored format. Needs Linux, cc and nats-server-oldest.

A broker drops old messages as it starts, and again when a bridge sets their retention. So
`toolbus dev` and its broker run here with their clock in the year 2100.
"""

import asyncio
import json
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

import nats

from tests.rig import Broker, Rig, error_kind, free_port, info, program, text, wait_for
from tests.rig.clients import TASKS, bearer
from tests.rig.rig import Bridge
from tests.rig.tracebacks import watch
from tests.stored.census import DECODERS, census, kind_of
from tests.stored.clients import ANN, KEYS, LARGE, admin, as_older_client, keyed, task_result
from toolbus.model.codec import FORMAT

HERE = Path(__file__).parent
MADE = datetime(2100, 1, 1, 12, tzinfo=UTC).timestamp()
ASKABLE = {"io.modelcontextprotocol/clientCapabilities": {"elicitation": {}}}
SHOWN = ("dead", "approvals", "consents", "pins", "controls", "checks?tool=read")


async def approval(bridge, tool, words, verdict=None):
    request = re.search(r"approve (\w+)", text(await keyed(bridge, tool, words)))[1]
    if verdict:
        await admin(bridge, f"approvals/{request}/{verdict}", "POST")
    return request


async def fill(rig, bridge):
    """Leave something in every store. Returns what the bus told its clients."""
    large, told = LARGE[rig.namespace], {}
    passing = rig.worker(rig.folder / "tools.py", env={"GONE": ""})
    await bridge.offers("gone")
    await passing.stop()
    await bridge.sees_workers(2)
    await admin(bridge, "tools/gone", "DELETE")
    calls = [("write", "small"), ("write", large), ("first", "falls back"), ("yard_0", "confined")]
    told["outcomes"] = [[*call, await keyed(bridge, *call)] for call in calls]
    assert not any(result.get("isError") for *_, result in told["outcomes"])
    for name, tool, words, kind in (
        ("dead", "broken", large, "transient"),
        ("unknown", "write", "in doubt", "outcome_unknown"),
    ):
        result = await keyed(bridge, tool, words)
        assert error_kind(result) == kind, result
        told[name] = info(result)["id"]
    for tool in ("paced", "metered", "old"):
        assert text(await keyed(bridge, tool, "once")) == f"{tool}: once"
    await bridge.call("tripped", headers=ANN)
    await bridge.call("notes", {"add": "mine"}, headers=ANN)

    await approval(bridge, "peek", "first use", "approve")
    assert text(await keyed(bridge, "peek", "first use")) == "peek: first use"
    await approval(bridge, "pay", "approved", "approve")
    await approval(bridge, "pay", "denied", "deny")
    told["pending"] = await approval(bridge, "pay", "pending")

    hello = {"protocolVersion": "2025-06-18", "clientInfo": {"name": "older", "version": "1"}}
    session, _ = await as_older_client(bridge, None, "initialize", capabilities={}, **hello)
    await as_older_client(bridge, session, "logging/setLevel", level="debug")
    await as_older_client(bridge, session, "resources/subscribe", uri="notes://today")
    told["session"] = session

    await admin(bridge, "tools/held/pause?reason=stocktaking", "POST")
    told["finished"] = (await keyed(bridge, "held", "finished", TASKS))["taskId"]
    await admin(bridge, "tools/held/resume", "POST")
    await task_result(bridge, told["finished"])
    await admin(bridge, "tools/held/limits", "PUT", rate="50/s", burst=5, concurrency=3)
    await admin(bridge, "limits/quota", "PUT", rate="200/s")
    told["queued"] = {}
    for tool in ("held", "yard_1"):
        await admin(bridge, f"tools/{tool}/pause?reason=stocktaking", "POST")
        told["queued"][tool] = (await keyed(bridge, tool, "queued", TASKS))["taskId"]
    assert (await keyed(bridge, "yard_2", "ask", ASKABLE))["resultType"] == "input_required"
    told["running"] = (await keyed(bridge, "yard_3", "hang", TASKS))["taskId"]
    await rig.noted(text="hang")

    async def is_self_tested():
        return (await admin(bridge, "checks?tool=read"))["tools"][0]["report"]

    async def audited():
        records = (await admin(bridge, "audit?order=oldest&limit=1000"))["records"]
        return told["running"] in json.dumps(records) and records

    async def is_attended():
        async with await nats.connect(rig.nats) as client:
            history = await client.jetstream().stream_info(f"KV_{rig.namespace}_history", ">")
        return "attendance" in str(history.state.subjects)

    await wait_for(is_self_tested)
    await wait_for(is_attended)
    told["audit"] = await wait_for(audited)
    told["counts"] = (await admin(bridge, "overview"))["health"]["errors"]
    told["tools"] = await bridge.tools()
    told["shown"] = {path: await admin(bridge, path) for path in SHOWN}
    return told


async def run_namespace(rig, namespace, out):
    rig.namespace, port = namespace, free_port()
    rig.nats, rig.env["KEY"] = f"nats://127.0.0.1:{port}", KEYS[namespace]
    (rig.folder / "journal").write_text("")
    rig.write("nats.conf", "max_payload: 32KB" if namespace == "sealed" else "max_payload: 1MB")
    dev = ["dev", "tools.py", "mcp.json", "--data", out / "data", "--nats-port", port]
    bridge = rig.start(*dev, "--namespace", namespace, kind=Bridge)
    bridge.headers = bearer("root")
    await bridge.logged("is ready")
    confined = rig.worker(rig.folder / "tools.py", env={"GROUP": "yard"})
    await bridge.offers("write", "notes", *(f"yard_{number}" for number in range(33)))
    told = await fill(rig, bridge)
    status, _, said = await rig.run("backup", out / f"backup-{namespace}", *rig.options)
    assert status == 0, said
    confined.kill()
    assert await bridge.stop() == 0
    return told


async def read_back(rig, out):
    """What this release reads in the folder, and in the backups."""
    shutil.copytree(out / "data", rig.folder / "copy/data")
    copy, empty = (Broker(rig.folder / each, "nats-server-oldest") for each in ("copy", "empty"))
    for broker in (copy, empty):
        await rig.adopt(broker).logged("Server is ready")
    records, backed_up = {"folder": await census(copy.url)}, {}
    for namespace, key in KEYS.items():
        backup = out / f"backup-{namespace}"
        options = ("--nats", empty.url, "--namespace", namespace)
        assert (await rig.run("restore", backup, *options, env={"KEY": key}))[0] == 0
        parts = json.loads((backup / "manifest.json").read_text())["record"]["parts"]
        backed_up |= {part["stream"]: part["state"]["last_seq"] for part in parts}
    # A restore writes a little of its own.
    records["backup"] = {
        name: {number: each for number, each in found.items() if int(number) <= backed_up[name]}
        for name, found in (await census(empty.url)).items()
        if name in backed_up
    }
    for namespace in KEYS:
        streams = [found for name, found in records["folder"].items() if namespace in name]
        kinds = {kind_of(each["place"]) for found in streams for each in found.values()}
        assert kinds >= set(DECODERS), f"{namespace} has no {set(DECODERS) - kinds}"
    return records


def pack(out, archive, private):
    def anonymous(member):
        member.uid = member.gid = member.mtime = 0
        member.uname = member.gname = ""
        return member

    for file in filter(Path.is_file, out.rglob("*")):
        content = file.read_bytes()
        assert not [word for word in private if word.encode() in content], file
    with tarfile.open(archive, "w:xz") as tar:
        for each in sorted(out.iterdir()):
            tar.add(each, each.name, filter=anonymous)


async def make(folder):
    (out := folder / "out").mkdir()
    for name in ("tools.py", "toolbus.toml"):
        for place in (folder, out):
            shutil.copy(HERE / name, place)
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", folder / "clock.so", HERE / "clock.c"], check=True
    )
    with Rig(folder) as rig:
        broker = shlex.join([program("nats-server-oldest"), "-c", str(folder / "nats.conf")])
        rig.write("nats-server", f'#!/bin/sh\nexec {broker} "$@"\n').chmod(0o755)
        notes = rig.server("raw_server.py", "notes", prefix="", stateful=True)
        rig.write("mcp.json", {"mcpServers": {"notes": notes}})
        rig.env |= {"LD_PRELOAD": str(folder / "clock.so"), "PATH": str(folder)}
        rig.env["TZ"] = "UTC"  # With this the rig starts real processes. A fork preloads nothing.
        rig.env["CLOCK_AHEAD"] = str(int(MADE - time.time()))
        told = {namespace: await run_namespace(rig, namespace, out) for namespace in KEYS}
        records = await read_back(rig, out)
    assert not (crashes := watch.unexpected()), crashes
    for name, content in (("told", told | {"made": MADE}), ("records", records)):
        (out / f"{name}.json").write_text(json.dumps(content, indent=1))
    archive = HERE / f"format-{FORMAT}.tar.xz"
    host = f"-{socket.gethostname().partition('.')[0]}-"
    pack(out, archive, [str(folder), str(HERE.parent.parent), sys.prefix, host])
    print(f"Wrote {archive.name}, of {archive.stat().st_size // 1000} kB.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(make(Path(scratch)))
