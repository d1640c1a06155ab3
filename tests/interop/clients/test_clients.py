"""Other people's clients list and call tools through the bridge."""

import json
import subprocess

import pytest

from tests.rig import ROOT, TOOLBUS, error_kind, info, program, text, wait_for
from tests.rig.processes import clean_environment

FIXTURES = ROOT / "tests/interop/fixtures"
FETCHED = ROOT / ".tools"
TOKEN = "a-token-for-the-clients-under-test"


@pytest.fixture(scope="module")
async def bridge(module_rig):
    module_rig.worker(FIXTURES / "client_tools.py")
    await module_rig.bridge().offers("greet", "primes")
    config = module_rig.write("guarded.toml", f'[callers.test]\ntokens = ["{TOKEN}"]')
    guarded = module_rig.bridge("--config", config)
    await wait_for(guarded.is_ready)
    assert (await guarded.get("/mcp")).status_code == 401
    return guarded


def seen_by(*command, cwd):
    env = clean_environment() | {"TOKEN": TOKEN}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=45)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("transport", ["http", "stdio"])
@pytest.mark.parametrize(
    ("major", "mode", "protocol"),
    [("1", "legacy", "2025-11-25"), ("2", "legacy", "2025-11-25"), ("2", "auto", "2026-07-28")],
)
def test_the_official_typescript_client(bridge, module_rig, transport, major, mode, protocol):
    stdio = [*TOOLBUS, "bridge", "--stdio", *module_rig.options]
    target = [bridge.url] if transport == "http" else stdio
    script = [FIXTURES / "typescript_client.mjs", FETCHED / "node", major, mode]
    seen = seen_by(program("node"), *script, *target, cwd=module_rig.folder)

    if (major, transport) != ("1", "stdio"):  # That one does not tell what it agreed on.
        assert seen["protocol"] == protocol
    assert seen["tools"] == ["greet", "primes"]
    assert text(seen["greeting"]) == "Hello, Ada!"
    assert info(seen["greeting"])["served_by"] == "greet"
    primes = [2, 3, 5, 7]
    assert seen["primes"]["structuredContent"] == (primes if mode == "auto" else {"result": primes})
    assert seen["invalid"]["isError"] and error_kind(seen["invalid"]) == "validation"
    assert seen["unknown"] == -32602


def test_the_openai_agents_sdk(bridge, tmp_path):
    python = FETCHED / "agent-framework/bin/python"
    seen = seen_by(python, FIXTURES / "agents_client.py", bridge.url, cwd=tmp_path)

    assert seen["tools"] == ["greet", "primes"]
    assert seen["greeting"] == {"type": "text", "text": "Hello, Ada!"}
    assert json.loads(seen["primes"]["text"]) == [2, 3, 5, 7]
    assert "below" in seen["invalid"]["text"] and "it did not run" in seen["invalid"]["text"]
