"""Promise 6, with other people's clients as they come: they time out, cancel, and call again."""

import asyncio
import json

import pytest
from mcp import Client, MCPError

from tests.rig import FIXTURES, ROOT, TOOLBUS, info, program, text
from tests.rig.processes import clean_environment

OWN_FIXTURES = ROOT / "tests/interop/fixtures"
FETCHED = ROOT / ".tools"
each_typescript_client = pytest.mark.parametrize(
    "sdk", [("1", "legacy"), ("2", "legacy"), ("2", "auto")], ids="-".join
)


@pytest.fixture(scope="module")
async def bridge(module_rig):
    module_rig.config('[tools.search]\nidempotent = true\nfallback = ["spare"]')
    module_rig.worker("paying_tools.py", FIXTURES / "scripted.py", env={"TOOLS": "search spare"})
    return await module_rig.bridge().offers("pay", "search", "spare")


async def printed_by(*command, **variables):
    pipes = dict.fromkeys(("stdout", "stderr"), asyncio.subprocess.PIPE)
    env = clean_environment() | variables
    process = await asyncio.create_subprocess_exec(*map(str, command), env=env, **pipes)
    try:
        out, err = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
    assert process.returncode == 0, err.decode()
    return json.loads(out)


def typescript(sdk, target, tool, arguments, **variables):
    script = (program("node"), OWN_FIXTURES / "impatient_client.mjs", FETCHED / "node", *sdk)
    return printed_by(*script, *target, TOOL=tool, ARGUMENTS=json.dumps(arguments), **variables)


def assert_paid_once(rig, tag, result):
    effects = [e for e in rig.journal(tag=tag) if not e["event"].startswith("caller")]
    assert [each["event"] for each in effects] == ["charge", "receipt"]
    assert text(result) == f"paid {tag} in {effects[0]['call']}" and info(result)["repeat"]


async def test_openai_agents_with_its_default_timeout_and_two_retries(bridge, module_rig):
    agent = (FETCHED / "agent-framework/bin/python", OWN_FIXTURES / "impatient_agent.py")
    result = await printed_by(*agent, bridge.url, "pay", '{"tag": "agent", "seconds": 7}')
    assert_paid_once(module_rig, "agent", result)


@each_typescript_client
@pytest.mark.parametrize("transport", ["http", "stdio", "connect"])
async def test_the_typescript_sdk_times_out_and_calls_again(bridge, module_rig, sdk, transport):
    target = {
        "http": [bridge.url],
        "stdio": [*TOOLBUS, "bridge", "--stdio", *module_rig.options],
        "connect": [*TOOLBUS, "connect", bridge.url],
    }[transport]
    arguments = {"tag": (tag := "-".join((*sdk, transport))), "seconds": 3}
    result = await typescript(sdk, target, "pay", arguments, TRIES="20", TIMEOUT="1200")
    assert result["tries"] > 1
    assert_paid_once(module_rig, tag, result)


async def restart_in_mid_call(rig, bridge, tag):
    await rig.noted(tag=tag)
    bridge.kill()
    rig.write(tag, "")
    bridge.start()
    await bridge.offers("pay")


@each_typescript_client
async def test_the_typescript_sdk_calls_again_after_its_bridge_is_killed(bridge, module_rig, sdk):
    arguments = {"tag": (tag := "-".join((*sdk, "killed"))), "gate": True}
    calling = typescript(sdk, [bridge.url], "pay", arguments, TRIES="200", TIMEOUT="5000")
    result, _ = await asyncio.gather(calling, restart_in_mid_call(module_rig, bridge, tag))
    assert_paid_once(module_rig, tag, result)


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_python_sdk_calls_again_after_its_bridge_is_killed(bridge, module_rig, mode):
    async def call():
        async with Client(bridge.url, mode=mode) as client:
            result = await client.call_tool("pay", {"tag": mode, "gate": True})
            return result.model_dump(by_alias=True)

    restarting = restart_in_mid_call(module_rig, bridge, mode)
    lost, restarted = await asyncio.gather(call(), restarting, return_exceptions=True)
    assert isinstance(lost, MCPError | ExceptionGroup) and restarted is None
    assert_paid_once(module_rig, mode, await call())


async def test_on_defaults_a_hanging_read_gives_typescript_its_fallbacks_answer(bridge):
    arguments = {"tag": "it", "script": {"search": ["sleep 999"]}}
    result = await typescript(("1", "legacy"), [bridge.url], "search", arguments, TRIES="1")
    assert text(result) == "spare did it"
