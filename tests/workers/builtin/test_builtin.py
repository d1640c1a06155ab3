"""What holds for the built-in tools as a whole. Each family also has a file of its own."""

import ast
import json
import re
import shutil
from pathlib import Path

import pytest

import toolbus
import toolbus_workers
from tests.rig import ROOT, text
from tests.rig.builtin import write_all_families
from toolbus.config.config_file import Config
from toolbus.model.errors import SetupError
from toolbus_cli.linting import run_lint
from toolbus_workers import builtin
from toolbus_workers.sources.python.toolset import tools_of

SOURCE = Path(builtin.__file__).parent
# Each tool's risk, and whether the bus may repeat a call.
PROMISED = {
    "calculate": (0, True),
    **dict.fromkeys(("sql_query", "sql_schema", "web_search", "kb_search"), (1, True)),
    **dict.fromkeys(("nosql_query", "nosql_schema"), (1, True)),
    **dict.fromkeys(("read_file", "list_files", "http_get", "browser_navigate"), (2, True)),
    "write_file": (3, True),
    **dict.fromkeys(("sql_execute", "send_email", "send_message"), (3, False)),
    "run_python": (4, True),
}
NEED_A_PROGRAM = {"browser_navigate", "run_python"}  # tests/interop/ lints these in any case.
NEEDS_AN_EXTRA = '[builtin.nosql]\nurl = "mongodb://db.invalid/shop"'


def test_all_families_together_pass_lint_and_declare_their_risks(tmp_path, capsys):
    config = write_all_families(tmp_path)
    config.write_text(config.read_text() + NEEDS_AN_EXTRA)
    toolsets = builtin.toolsets(Config.load(config))
    assert len(toolsets) == len(builtin.FAMILIES)
    declared = {
        tool.name: (tool.declared["risk"], bool(tool.declared.get("idempotent")))
        for toolset in toolsets
        for tool in tools_of(toolset)
    }
    absent = NEED_A_PROGRAM - declared.keys()
    assert declared == {name: each for name, each in PROMISED.items() if name not in absent}
    assert run_lint(["builtin"], config, (), 30, as_json=True) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["tools"], report["errors"]) == (len(declared), 0)
    advice = {(finding["tool"], finding["rule"]) for finding in report["findings"]}
    assert advice == {
        ("sql_schema", "name-verb"),
        ("nosql_schema", "name-verb"),
        ("calculate", "name-noun"),
    }


@pytest.mark.parametrize(
    ("toml", "advice"),
    [
        ("", r"No built-in tools are on\. .* \[builtin\.files\]"),
        ("[builtin.file]", "Did you mean 'files'"),
        ('builtin.sql = "postgresql://me:hunter2@db.invalid/shop"', "table"),
        ('[[builtin.search]]\nbrave_key = "hunter2"', "table"),
        ('[[builtin]]\nnotify.smtp_password = "hunter2"', "table"),
    ],
)
def test_a_mistake_names_the_fix_and_no_secret(tmp_path, toml, advice):
    (config := tmp_path / "toolbus.toml").write_text(toml)
    with pytest.raises(SetupError, match=advice) as caught:
        builtin.toolsets(Config.load(config))
    assert "hunter2" not in str(caught.value)


def test_the_families_import_only_what_is_public():
    public = {"toolbus": toolbus.__all__, "toolbus_workers": toolbus_workers.__all__}
    internal = []
    for file in set(SOURCE.rglob("*.py")) - {SOURCE / "__init__.py"}:  # That one is their loader.
        for node in ast.walk(ast.parse(file.read_text())):
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                module = getattr(node, "module", None) or alias.name
                is_ours = module.startswith("toolbus") or getattr(node, "level", 0)
                is_sibling = module.startswith(f"{builtin.__name__}.")
                if is_ours and not is_sibling and alias.name not in public.get(module, ()):
                    internal.append(f"{file.relative_to(SOURCE)}: {alias.name} from {module}")
    assert internal == []


async def test_a_family_is_copied_as_the_docs_say(rig):
    shutil.copytree(SOURCE / "files", rig.folder / "mine/files")
    for file in (rig.folder / "mine").rglob("*.py"):
        file.write_text(file.read_text().replace(builtin.__name__, "mine"))
    page = (ROOT / "docs/reference/builtin/README.md").read_text()
    (source,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (rig.folder / "data").mkdir()
    rig.write("data/note.txt", "copied")
    rig.config("tools.read_file.risk = 1")
    rig.worker(rig.write("tools.py", source))
    bridge = await rig.bridge().offers("read_file")
    assert text(await bridge.call("read_file", {"path": "note.txt"})) == "copied"
