"""The TypeScript client compiles each output schema, and holds every result against its own."""

import json
import subprocess

import pytest

from tests.rig import ROOT, program
from tests.rig.processes import clean_environment
from tests.rig.services.grpc_shop import Shop, failing, new

ORDER = {
    "price": {"cents": "9007199254740993"},
    "filter": {"word": "a", "allOf": [{"word": "b", "allOf": []}]},
    "due": "2030-01-31T09:00:00Z",
    "wait": "1.500s",
    "photo": "AP8=",
    "weight": "NaN",
}
CALLS = [
    ("shop_Orders_Get", ORDER | {"state": 1, "card": None}),
    ("shop_Orders_Watch", {}),
    ("shop_Plain_Count", {"value": 3}),
    ("shop_Orders_Migrate", {}),
]


@pytest.fixture(scope="module")
async def bridge(module_rig):
    shop = Shop()
    shop.acts["Watch"] = lambda *_: iter([new("shop.v1.Event", text="one")])
    shop.acts["Migrate"] = failing("NOT_FOUND")
    module_rig.worker(module_rig.write("s.json", {"mcpServers": {"shop": {"grpc": shop.url}}}))
    yield await module_rig.bridge().offers(*dict(CALLS))
    shop.stop()


@pytest.mark.parametrize(("major", "mode"), [("1", "legacy"), ("2", "auto")])
def test_the_typescript_client_lists_and_calls_them(bridge, major, mode):
    script = ROOT / "tests/interop/fixtures/typescript_calls.mjs"
    command = [program("node"), script, ROOT / ".tools/node", major, mode, bridge.url]
    calls, env = json.dumps(CALLS).encode(), clean_environment()
    done = subprocess.run(command, input=calls, env=env, capture_output=True, timeout=60)
    assert done.returncode == 0, done.stderr.decode()
    seen = json.loads(done.stdout)
    order, stream, count, refused = seen["results"]
    assert set(dict(CALLS)) <= set(seen["listed"])
    assert ORDER.items() <= order["structuredContent"].items()
    assert stream["structuredContent"]["messages"] == [{"text": "one"}]
    assert count["structuredContent"] == {"value": "3"} and refused["isError"]
