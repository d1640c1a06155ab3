"""Listings on which the official clients choke directly. Through the bus, each tool serves."""

import json
import subprocess

import pytest
from mcp import Client

from tests.rig import ROOT, program
from tests.rig.processes import clean_environment

TEXT = {"type": "string"}
DRAFT_4 = "http://json-schema.org/draft-04/schema#"


def having(x, **more):
    return {"type": "object", "properties": {"x": x}, **more}


def giving(x, value="a", **more):
    """A tool whose description is a result that fits its schema."""
    return {"outputSchema": having(x, **more), "description": json.dumps({"x": value})}


TOOLS = {
    "takes_anything": {"inputSchema": having(True)},
    "takes_nothing": {"inputSchema": having(False)},
    "required_flag": {"inputSchema": having(TEXT, required=False)},
    "nullable_input": {"inputSchema": {"type": ["object", "null"]}},
    "null_fields": dict.fromkeys(("inputSchema", "outputSchema", "annotations", "title", "_meta")),
    "null_hint": {"annotations": {"title": None, "readOnlyHint": None}},
    "mistyped_hint": {"annotations": {"readOnlyHint": "yes"}},
    "mistyped_icon": {"icons": [{"src": "a.png", "sizes": "48x48"}]},
    "gives_anything": giving(True),
    "gives_nothing": giving(False) | {"description": "{}"},
    "empty_output": {"outputSchema": {}},
    "untyped_output": {"outputSchema": {"properties": {"x": True}}},
    "sloppy_output": giving(TEXT | {"required": True}),
    "missing_reference": giving({"$ref": "#/$defs/Missing"}),
    "outside_reference": giving({"$ref": "https://json-schema.org/draft/2020-12/schema"}, {}),
    "circular_reference": giving({"$ref": "#/properties/x"}),
    "python_pattern": giving({"pattern": "(?P<letter>a)"}),
    "loose_escape": giving({"pattern": r"^a\-?\_?$"}),
    "unicode_pattern": giving({"pattern": r"^\p{L}$"}),
    "repeated_lookahead": giving({"pattern": "(?=a)+"}),
    "vendor_anchor": giving({"x-vendor": {"$anchor": "#/a"}}),
    "pattern_key": giving({"patternProperties": {r"\_": TEXT}}, {"_": "a"}),
    "empty_enum": giving({"anyOf": [{"enum": []}, TEXT]}),
    "bare_nullable": giving({"nullable": True, "allOf": [TEXT]}),
    "old_id": giving(TEXT | {"id": "urn:jsonschema:x"}),
    "same_id_1": giving(TEXT, **{"$id": "https://example.com/result"}),
    "same_id_2": giving({"type": "integer"}, 1, **{"$id": "https://example.com/result"}),
    "draft_4": giving({"minimum": 0, "exclusiveMinimum": True}, 1, **{"$schema": DRAFT_4}),
    "tuple": giving({"prefixItems": [TEXT], "items": False}, ["a"]),
    "format_bound": giving({"formatMinimum": "2020-01-01"}),
    "strict": giving({"type": "string", "pattern": r"^(?:[a-z\-]|\d{2,})+\.?$"}),
}
SERVED = dict.fromkeys(TOOLS, "served")


@pytest.fixture(scope="module")
async def bridge(module_rig):
    rig = module_rig
    tools = [{"name": name, "description": "{}"} | tool for name, tool in TOOLS.items()]
    path = rig.write("odd.json", {"tools": tools})
    server = rig.server("listed_server.py", str(path), prefix="")
    rig.worker(rig.write("mcp.json", {"mcpServers": {"odd": server}}))
    return await rig.bridge().offers(*TOOLS)


@pytest.mark.parametrize(("major", "mode"), [("1", "legacy"), ("2", "legacy"), ("2", "auto")])
def test_the_typescript_client_lists_and_calls_each(bridge, major, mode):
    script = ROOT / "tests/interop/fixtures/typescript_every_tool.mjs"
    command = [program("node"), script, ROOT / ".tools/node", major, mode, bridge.url]
    done = subprocess.run(command, env=clean_environment(), capture_output=True, timeout=60)
    assert done.returncode == 0, done.stderr.decode()
    assert json.loads(done.stdout) == SERVED


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_python_client_lists_and_calls_each(bridge, mode):
    seen = {}
    async with Client(bridge.url, mode=mode) as client:
        for tool in (await client.list_tools()).tools:
            result = {"content": [], "structuredContent": json.loads(tool.description)}
            got = await client.call_tool(tool.name, {"result": result})
            seen[tool.name] = got.is_error or "served"
    assert seen == SERVED


async def test_only_what_a_client_would_choke_on_is_changed(bridge):
    tools = await bridge.tools()
    assert tools["strict"]["outputSchema"] == TOOLS["strict"]["outputSchema"]
    assert tools["takes_anything"]["inputSchema"] == having({})
    assert tools["takes_nothing"]["inputSchema"] == having({"not": {}})
    assert (await bridge.call("takes_nothing", {"x": 1}))["isError"]
    known = (await bridge.get("/admin/tools/takes_anything")).text
    assert '"properties":{"x":true}' in known  # So its checksum and any pin are as they were.
