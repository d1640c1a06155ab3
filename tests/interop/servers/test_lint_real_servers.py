"""`toolbus lint` finds the real gaps in real servers, and no others."""

import json


async def test_the_reference_servers(rig):
    servers = {
        "time": {"command": "mcp-server-time"},
        "git": {"command": "mcp-server-git", "prefix": ""},
        "files": {"command": "mcp-server-filesystem", "args": [str(rig.folder)]},
        "everything": {"command": "mcp-server-everything"},
    }
    code, out, _ = await rig.run("lint", rig.write("mcp.json", {"mcpServers": servers}), "--json")
    found = json.loads(out)
    errors = [each for each in found["findings"] if each["level"] == "error"]
    assert (code, found["load_errors"]) == (1, [])
    assert not any(each["tool"].startswith("time_") for each in errors)
    others = [each for each in errors if each["rule"] != "parameter-description"]
    assert [(each["tool"], each["parameter"]) for each in others] == [("git_log", "max_count")]
