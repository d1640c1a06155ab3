"""`toolbus lint` as a user runs it: no broker, real servers, exit codes."""

import json
import sys

import psutil

from tests.rig.docs import blocks

ORDERS = '''from toolbus_workers import Example, Toolset

tools = Toolset()
print("loading")

@tools.tool(read_only=True, examples=[Example(request="Any orders?", arguments={"status": "open"})])
def find_orders(status: str) -> str:
    """Find orders. Use it when a customer asks about one.

    Args:
        status: One of open, closed.
    """
    open("called", "w")
'''


async def report(rig, *args):
    code, out, _ = await rig.run("lint", "--json", *args)
    return code, json.loads(out)


async def test_a_finding_fails_the_run_unless_it_is_ignored(rig):
    rig.write("orders.py", ORDERS)
    code, out, _ = await rig.run("lint", "orders.py")
    assert (code, f"$ toolbus lint orders.py\n{out}") == (
        1,
        blocks("docs/guides/lint.md", "console")[0],
    )
    code, found = await report(rig, "orders:tools", "--ignore", "name-verb,constraint-choices")
    assert (code, found["tools"], found["findings"]) == (0, 1, [])
    assert not (rig.folder / "called").exists()


async def test_the_examples_in_the_docs_get_only_advice_on_names(rig):
    pages = ("guides/tools", "guides/resources-and-prompts", "reference/python-api")
    sources = blocks("README.md", "python")
    sources += [source for page in pages for source in blocks(f"docs/{page}.md", "python")]
    files = [rig.write(f"example{n}.py", source) for n, source in enumerate(sources)]
    code, found = await report(rig, *files)
    assert (code, {each["rule"] for each in found["findings"]}) == (0, {"name-noun"})
    documented = json.loads(blocks("docs/guides/lint.md", "json")[0])
    assert found.keys() == documented.keys()
    assert found["findings"][0].keys() == documented["findings"][0].keys()


async def test_what_cannot_be_loaded_is_not_a_finding(rig):
    rig.write("broken.py", "def (")
    rig.write("quits.py", "raise SystemExit(0)")
    for target, said in (("broken.py", "broken.py:1"), ("quits.py", "sys.exit()")):
        code, found = await report(rig, target)
        assert (code, found["findings"]) == (2, []) and said in found["load_errors"][0]
    code, _, err = await rig.run("lint", "broken.py", "--ignore", "name-verbs")
    assert code == 2 and "Did you mean 'name-verb'?" in err


async def test_servers_are_listed_and_stopped_and_broken_ones_are_named(rig):
    servers = {
        "old": rig.server("raw_server.py", "fragile", "notes", lazy=True),
        "raw": rig.server("raw_server.py", str(rig.folder)),
        "gone": {"command": "no-such-program"},
        "unset": {"command": "${NO_SUCH_VARIABLE}"},
    }
    code, found = await report(rig, rig.write("mcp.json", {"mcpServers": servers}))
    assert (code, found["tools"]) == (2, 9)
    assert {"old_notes", "raw_echo"} <= {each["tool"] for each in found["findings"]}
    gone, unset = found["load_errors"]
    assert "no-such-program" in gone and "NO_SUCH_VARIABLE" in unset
    assert rig.journal(event="start") == []
    commands = [each.info["cmdline"] or [] for each in psutil.process_iter(["cmdline"])]
    assert not any(str(rig.folder) in command for command in commands)


async def test_a_silent_server_is_given_up(rig):
    silent = {"command": sys.executable, "args": ["-c", "import sys; sys.stdin.read()"]}
    rig.write("mcp.json", {"mcpServers": {"silent": silent}})
    code, out, err = await rig.run("lint", "mcp.json", "--timeout", 1)
    assert (code, out) == (2, "") and "within 1 s" in err
