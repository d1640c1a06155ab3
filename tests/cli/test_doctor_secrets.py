"""A secret under the wrong key is refused as a value, and must not reach the doctor's report."""

import pytest

from toolbus.model.errors import RefusedValueError, refused_values_hidden

TOOLS = "from toolbus_workers import Section, Toolset, readers\ntools = Toolset()\n"
MODULES = {
    "policy.py": "@tools.tool(rate='hunter2')\ndef f(): ...",
    "prompt.py": "@tools.prompt(name=b'hunter2')\ndef f(): ...",
    "wrapped.py": """
try:
    Section.read({"verbose": "hunter2"}, {"verbose": readers.flag})
except Exception as error:
    raise RuntimeError(f"Bad settings ({error})") from error
""",
}


@pytest.mark.parametrize("form", [[], ["--json"]])
async def test_the_report_says_what_is_required_but_not_what_was_given(rig, form):
    rig.config("""
        bridge.task_after = "hunter2"
        bus.replicas = ["hunter2"]
        tools.a.retries = { a = "hunter2" }
        builtin.files.read_only = "${MISPLACED}"
    """)
    servers = {"mcpServers": {"a": {"command": "unused", "lazy": "hunter2"}}}
    targets = [rig.write(name, TOOLS + source) for name, source in MODULES.items()]
    targets.append(rig.write("mcp.json", servers))
    env = dict.fromkeys(("MISPLACED", "OTEL_TRACES_EXPORTER", "OTEL_METRICS_EXPORTER"), "hunter2")
    status, out, err = await rig.run("doctor", *form, *targets, *rig.options, env=env)
    assert status == 1 and "hunter2" not in out + err, out
    keys = ("task_after", "replicas", "retries", "read_only", "lazy", "rate", "prompt", "verbose")
    for key in (*keys, "OTEL_TRACES_EXPORTER", "OTEL_METRICS_EXPORTER"):
        assert f"{key} must be" in out, out


def test_the_value_is_hidden_whatever_the_wording_and_only_in_the_block():
    error = RefusedValueError("Give a number", "'hunter2'")
    with refused_values_hidden():
        assert str(error) == "Give a number." and "hunter2" not in repr(error)
    assert str(error) == "Give a number, not 'hunter2'."
