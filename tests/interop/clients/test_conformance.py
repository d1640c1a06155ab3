"""The official conformance suite, through a bridge, the queue and a mounted server."""

import json
import re
from pathlib import Path

import pytest
import yaml

from tests.rig import ROOT, Process, program, rpc, wait_for

SERVER = ROOT / "tests/interop/fixtures/conformance_server.py"
OLDER, NEWER = "2025-11-25", "2026-07-28"
SCORED = {OLDER: 30, NEWER: 37}

# The scenarios that are run but not scored must pass too, apart from these.
NOT_PASSED = {
    "server-sse-polling": "streams cannot be resumed",
    "tasks-required-task-error": "no tool requires a task: a client without them waits instead",
    "tasks-status-notifications": "the suite skips all of it",
}

pytestmark = pytest.mark.timeout(400)


def scored(revision):
    package = Path(program("conformance")).resolve().parents[1]
    return yaml.safe_load((package / f"requirements/{revision}.yaml").read_text())["server"]


def faults(checks):
    """Stricter than the suite, which lets a warning pass, and a scenario that checked nothing."""
    found = [
        f"{check['status']} {check['id']}: {check.get('errorMessage')}"
        for check in checks
        if check["status"] in ("FAILURE", "WARNING")
    ]
    # The suite adds a check of each message's schema to every scenario.
    own = [check for check in checks if not check["id"].startswith("wire-schema")]
    return found or ([] if any(check["status"] == "SUCCESS" for check in own) else ["no check ran"])


async def run_suite(rig, url, revision):
    """The faults of every scenario that ran. Holds the scored ones to having none."""
    folder = rig.folder / "results"
    options = ["--url", url, "--requirements", revision, "--output-dir", folder]
    suite = rig.adopt(
        Process([program("conformance"), "server", *options], rig.folder / "suite.log")
    )
    status = await suite.ended(300)
    results = {}
    for file in sorted(folder.glob("*/checks.json")):
        name = re.fullmatch(r"server-(.+)-\d{4}-\d\d-\d\dT.*", file.parent.name)[1]
        results[name] = faults(json.loads(file.read_text()))
        print(f"{revision} {name}:", "\n    ".join(results[name]) or "passed")
    passed = [name for name in scored(revision) if results[name] == []]
    assert {name: results[name] for name in scored(revision) if name not in passed} == {}
    assert (len(passed), status) == (SCORED[revision], 0)
    return results


@pytest.mark.parametrize(("revision", "spoken"), [(OLDER, OLDER), (OLDER, NEWER), (NEWER, NEWER)])
async def test_the_bus_conforms(rig, revision, spoken):
    """The suite speaks `revision` to the bridge, and the server speaks `spoken` to the worker."""
    # The suite expects a task from a call that takes one second, which is the default.
    rig.config('[bridge]\ntask_after = "600ms"')
    entry = rig.server(SERVER, *(["older"] if spoken == OLDER else []), prefix="")
    rig.worker(rig.write("mcp.json", {"mcpServers": {"fixture": entry}}))
    bridge = await rig.bridge().offers("greet", "test_tool_with_task")

    async def lists_the_rest():
        prompts = await rpc(bridge.url, "prompts/list", {})
        resources = await rpc(bridge.url, "resources/list", {})
        return prompts["result"]["prompts"] and resources["result"]["resources"]

    await wait_for(lists_the_rest)
    assert (await bridge.health())["problems"] == []

    results = await run_suite(rig, bridge.url, revision)
    failed = {name: found for name, found in results.items() if found}
    assert failed.keys() == NOT_PASSED.keys() & results.keys(), failed
