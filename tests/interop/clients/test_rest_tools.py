"""The TypeScript client lists and calls the tools of a FastAPI app."""

import json
import subprocess

import pytest

from tests.rig import ROOT, program
from tests.rig.processes import clean_environment
from tests.rig.services.shop import KEY, Shop

ORDER = {"id": 2, "pet": {"kind": "cat", "lives": 9}, "note": None}
FIND = {"ids": [1], "since": "2027-01-01", "x-tenant": "acme", "language": "pt"}
CALLS = [
    ("shop_put_order", {"id": 1, "body": ORDER}),
    ("shop_find_orders", FIND),
    ("shop_delete_order", {"id": 1}),
]


@pytest.fixture(scope="module")
async def bridge(module_rig):
    with Shop() as shop:
        entry = {"openapi": f"{shop.url}/openapi.json", "headers": {"X-Key": KEY}}
        module_rig.worker(module_rig.write("mcp.json", {"mcpServers": {"shop": entry}}))
        yield await module_rig.bridge().offers(*dict(CALLS))


@pytest.mark.parametrize(("major", "mode"), [("1", "legacy"), ("2", "auto")])
def test_an_object_a_list_and_an_empty_answer_reach_it(bridge, major, mode):
    script = ROOT / "tests/interop/fixtures/typescript_calls.mjs"
    command = [program("node"), script, ROOT / ".tools/node", major, mode, bridge.url]
    calls, env = json.dumps(CALLS).encode(), clean_environment()
    done = subprocess.run(command, input=calls, env=env, capture_output=True, timeout=60)
    assert done.returncode == 0, done.stderr.decode()
    order, found, deleted = json.loads(done.stdout)["results"]
    assert order["structuredContent"] == {"id": 1, "order": ORDER}
    assert json.loads(found["content"][0]["text"])[0] == [1]
    assert deleted["content"] == [{"type": "text", "text": "HTTP 204 No Content"}]
