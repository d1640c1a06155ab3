"""Self-tests, `toolbus check` and `toolbus export`, on two bridges of an encrypted bus."""

import json
import re

import pytest

from tests.rig import expect_traceback, text, wait_for
from tests.rig.clients import http_client
from tests.rig.docs import blocks

CONFIG = f"""
[encryption]
keys = ["{"ab" * 32}"]
[roles]
counter = {{ tools = ["count_*"], operator = true }}
[callers]
root = {{ tokens = ["root"], roles = ["operator"] }}
boss = {{ tokens = ["boss"], roles = ["operator"] }}
counter = {{ tokens = ["counter"], roles = ["counter"] }}
[[tools.up_shout.examples]]
request = "Shout hi."
arguments = {{ text = "hi" }}
result = "HI"
"""
SERVER = """
from mcp.server.mcpserver import MCPServer
from mcp_types import ToolAnnotations
server = MCPServer("up")
@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def shout(text: str) -> str:
    return text.upper()
server.run()
"""


async def summary(bridge, tool):
    listing = (await bridge.tools()).get(tool, {})
    return listing.get("_meta", {}).get("toolbus/check", {})


async def reaches(bridge, tool, status):
    async def has_it():
        return (await summary(bridge, tool)).get("status") == status

    await wait_for(has_it)


@pytest.fixture(scope="module")
async def bridges(module_rig):
    rig = module_rig
    rig.config(CONFIG)
    servers = {"mcpServers": {"up": rig.server(rig.write("up.py", SERVER))}}
    rig.worker("example_tools.py", rig.write("servers.json", servers))
    pair = [rig.bridge(token="root"), rig.bridge(token="root")]
    settled = {"count_words": "passed", "fragile": "passed", "up_shout": "passed"}
    for bridge in pair:
        await bridge.offers()
        for tool, status in (settled | {"vault.open": "failed", "scarce": "blocked"}).items():
            await reaches(bridge, tool, status)
    return pair


@pytest.fixture
def run(module_rig, bridges):
    def run(*args, token="root"):
        return module_rig.run(*args, "--url", bridges[0].base, "--token", token)

    return run


def verdicts(out):
    (report,) = json.loads(out)
    return {each["case"]: each["status"] for each in report["findings"]}


async def test_at_registration_only_harmless_tools_run_and_only_once(module_rig, bridges):
    ran = sorted(each["tool"] for each in module_rig.journal())
    assert ran == ["count_words", "count_words", "scarce"]
    assert await summary(bridges[1], "scarce") == {"status": "blocked", "passed": 1, "cases": 2}
    assert await summary(bridges[1], "send") == await summary(bridges[1], "risky") == {}


async def test_a_failure_is_reported_without_secrets_and_withholds_nothing(bridges):
    (problem,) = (await bridges[1].health())["problems"]
    assert problem.startswith("vault.open 0.0.0 failed its self-test")
    assert not (await bridges[1].call("vault.open", {"code": "x"}))["isError"]
    response = await bridges[1].get("/admin/checks?tool=vault.open")
    (tool,) = response.json()["tools"]
    assert tool["report"]["findings"][0]["detail"] == (
        'Expected a result that contains opened, but got {"said":"*** is wrong","api_key":"***"}'
    )
    assert "hunter2" not in response.text + bridges[0].log + bridges[1].log


async def test_check_adds_probes_and_its_report_reaches_every_bridge(module_rig, bridges, run):
    status, out, _ = await run("check", "count_words", "--json")
    assert (status, list(verdicts(out))[3:]) == (
        0,
        ["long text in text", "special characters in text", "8 calls at once"],
    )
    assert module_rig.journal(length=100_000)

    async def has_it():
        return (await summary(bridges[1], "count_words"))["passed"] == 6

    await wait_for(has_it)


async def test_check_finds_faults_and_spares_the_fallback_and_breaker(module_rig, bridges, run):
    expect_traceback("UnicodeEncodeError: 'ascii' codec can't encode ...")
    status, out, _ = await run("check")
    assert status == 1
    assert "failed  special characters in text" in out and "failed  8 calls at once" in out
    assert "send 0.0.0: skipped (it is not read-only" in out and "hunter2" not in out
    assert not module_rig.journal(tool="send") and not module_rig.journal(tool="risky")
    assert len(module_rig.journal(tool="scarce")) == 1
    assert text(await bridges[0].call("fragile", {"text": "b"})) == "b"


async def test_side_effects_need_both_a_name_and_the_flag(module_rig, bridges, run):
    for args in (["send"], ["--side-effects"]):
        assert (await run("check", *args))[0] == 2
    async with http_client(headers=bridges[0].headers) as http:
        assert (await http.post(f"{bridges[0].base}/admin/checks/send")).status_code == 409
    assert not module_rig.journal(tool="send")
    assert (await run("check", "send@0.0.0", "--side-effects", "--examples-only"))[0] == 0
    assert len(module_rig.journal(tool="send")) == 1


async def test_roles_and_approval_apply(module_rig, bridges, run):
    status, out, _ = await run("check", "up_shout", token="counter")
    assert status == 2 and "your roles allow" in out
    assert (await summary(bridges[0], "up_shout"))["status"] == "passed"
    status, out, _ = await run("check", "risky")
    assert status == 2 and not module_rig.journal(tool="risky")
    approval = re.search(r"approvals approve (\w+)", out)[1]
    assert (await run("approvals", "approve", approval, token="boss"))[0] == 0
    status, out, _ = await run("check", "risky", "--json")
    assert (status, verdicts(out)) == (0, {"example 1": "passed"})


async def test_export_gives_a_caller_its_own_tools(run):
    status, out, _ = await run("export", "openai-chat", token="counter")
    (tool,) = json.loads(out)
    assert (status, tool["function"]["name"]) == (0, "count_words")
    assert tool["function"]["parameters"]["required"] == ["text"]


async def test_samples_are_masked_and_named_as_the_definitions_are(module_rig, run):
    status, out, _ = await run("export", "samples", "count_*", "vault.*", "--names", "names.json")
    counting, opening = map(json.loads, out.splitlines())
    assert (status, counting["arguments"]) == (0, {"text": "a b"})
    assert json.loads((module_rig.folder / "names.json").read_text())[opening.pop("tool")] == (
        "vault.open"
    )
    assert opening == {
        "request": "Open it with ***.",
        "arguments": {"code": "***"},
        "description": "Open the vault.",
    }


async def test_a_restart_repeats_nothing_but_a_changed_example_runs(rig):
    fleet = [rig.worker("example_tools.py"), rig.bridge()]
    await reaches(await fleet[1].offers(), "count_words", "passed")
    for process in fleet:
        process.kill()
    worker, bridge = rig.worker("example_tools.py"), rig.bridge()
    # Once a tool that came later has its report, the bridge has looked at the earlier ones.
    await worker.logged("Serving")
    source = blocks("docs/guides/self-tests.md", "python")[0].replace("count_words", "documented")
    rig.worker(rig.write("documented.py", source))
    await reaches(await bridge.offers(), "documented", "passed")
    assert (await summary(bridge, "count_words"))["status"] == "passed"
    assert len(rig.journal(tool="count_words")) == 2
    worker.kill()
    rig.worker("example_tools.py", env={"WORDS": "3"})
    # It is pinned, and still listed.
    await reaches(bridge, "count_words", "failed")
