"""Every change in the contributor's guide is made to a copy of the source, and works."""

import os
import re
import shutil

from tests.rig import ROOT, error_kind, expect_traceback, info, text
from tests.rig.docs import blocks

PAGE = "docs/guides/extending.md"
PACKAGES = ("bus", "bridge", "workers")
TOOLS = """
import time
from toolbus_workers import Toolset

tools = Toolset()

@tools.tool(max_arguments=100)
def beta_wait(note: str = "") -> str:
    time.sleep(1.1)
    return "done"

@tools.tool(fallback=["beta_wait"])
def pay() -> str:
    return "receipt" * 20_000
"""


def apply(diff, path):
    for hunk in diff.split("...\n"):
        before, after = (
            re.sub(r"(?m)^.", "", re.sub(rf"(?m)^\{other}.*\n", "", hunk)) for other in "+-"
        )
        assert path.read_text().count(before) == 1, f"{path.name} no longer has:\n{before}"
        path.write_text(path.read_text().replace(before, after))


async def test_the_guides_examples_work(rig):
    for package in PACKAGES:
        shutil.copytree(ROOT / package, rig.folder / package)
    for language in ("python", "diff"):
        for block in blocks(PAGE, language):
            name, body = block.removeprefix("# ").split("\n", 1)
            path = rig.folder / name
            apply(body, path) if language == "diff" else path.write_text(body)
    (rig.folder / "notes").mkdir()
    rig.write("notes/motto.txt", "Once is enough.")
    rig.write("notes/no name.txt", "")
    expect_traceback("FileNotFoundError: ...")
    env = {"PYTHONPATH": os.pathsep.join(str(rig.folder / each) for each in PACKAGES)}
    rig.worker(rig.write("tools.py", TOOLS), "text:notes", "text:missing", env=env)
    bridge = await rig.bridge(env=env).offers("beta_wait", "read_motto")

    assert text(await bridge.call("read_motto", {"length": 4})) == "Once"
    problems = "".join((await bridge.health())["problems"])
    assert "'read_no name' must be" in problems and "missing has failed" in problems
    paid = await bridge.call("pay")
    assert "too large; it may have taken effect" in text(paid) and info(paid)["attempts"] == 1
    assert error_kind(await bridge.call("beta_wait")) == "permission"
    too_long = await bridge.call("beta_wait", {"note": "x" * 100}, {"beta": True})
    assert "over 100 bytes" in text(too_long)
    assert text(await bridge.call("beta_wait", {}, {"beta": True})) == "done"
    await bridge.logged("beta_wait was slow")
    names = (await bridge.get("/admin/tool-names")).json()["names"]
    assert names == ["beta_wait", "pay", "read_motto"]
