"""Loading and reloading the files of hooks, and the examples of the guide."""

import asyncio
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys

import pytest
from mcp import Client

from tests.rig import ROOT, error_kind, free_port, info, text, wait_for
from tests.rig.docs import blocks
from tests.rig.users_pytest import run_pytest
from toolbus.model.errors import SetupError
from toolbus_bridge.hooks.loading import load

GUIDE = "docs/guides/hooks.md"
START = "from toolbus_bridge import Hooks\nhooks = Hooks()\n"
SIGNING = f"""{START}import words
print("loading")
@hooks.around("read")
async def sign(call, proceed):
    print("signing", flush=True)
    result = await proceed(call)
    return result.replace(text=f"{{result.text}} {{words.WORD}}")
"""
SECOND = SIGNING.replace("{words.WORD}", "second")


@pytest.mark.parametrize(
    ("source", "said"),
    [
        (None, "Cannot read .*rules.py: No such file"),
        (b"x = 1", "has no Hooks"),
        (START.encode(), "has no hook"),
        (START.encode("utf-16"), "is not UTF-8 text"),
        (b"\ndef (", "SyntaxError: invalid syntax, at .*rules.py:2"),
        (b"import nowhere", "No module named 'nowhere', at .*rules.py:1"),
        (b"raise SystemExit(3)", "SystemExit: 3"),
        (f"{START}@hooks.around('*')\ndef cap(call, proceed): ...".encode(), "`async def cap"),
        (f"{START}@hooks.around('*')\nasync def cap(call): ...".encode(), "`async def cap"),
        (f"{START}@hooks.around\nasync def cap(call, proceed): ...".encode(), "Give around"),
        (f"{START}hooks.around('*', timeout=0)".encode(), "timeout must be a duration"),
    ],
)
def test_a_file_that_is_wrong_says_why(tmp_path, monkeypatch, source, said):
    monkeypatch.setattr(sys, "path", [*sys.path])
    if source is not None:
        (tmp_path / "rules.py").write_bytes(source)
    with pytest.raises(SetupError, match=said):
        load([tmp_path / "rules.py"], set())


def test_a_file_may_have_a_byte_order_mark_and_windows_line_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    source = f"{START}@hooks.around('*')\nasync def cap(call, proceed): ...\n"
    (tmp_path / "json.py").write_bytes(source.replace("\n", "\r\n").encode("utf-8-sig"))
    assert [each.name for each in load([tmp_path / "json.py"], set()).hooks] == ["cap"]
    assert sys.modules["json"] is json


def test_a_folder_of_modules_beside_the_file_is_read_again(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "shared_rules").mkdir()
    hook = "@hooks.around(names.TOOL)\nasync def cap(call, proceed): ..."
    (tmp_path / "rules.py").write_text(f"{START}from shared_rules import names\n{hook}")
    for tool in ("one", "two"):
        (tmp_path / "shared_rules/names.py").write_text(f"TOOL = {tool!r}")
        assert load([tmp_path / "rules.py"], set()).hooks[0].patterns == (tool,)


async def test_a_bridge_does_not_start_without_its_hooks_and_the_doctor_says_so(rig):
    rig.config('bridge.hooks = ["rules.py"]')
    rig.write("rules.py", "import nowhere")
    for command in (["bridge", "--port", free_port()], ["doctor"]):
        status, out, err = await rig.run(*command, *rig.options)
        assert status == 1 and "No module named 'nowhere'" in out + err


def signing(rig):
    """The config is not in the folder that processes start in."""
    (rig.folder / "etc").mkdir()
    rig.write("etc/rules.py", SIGNING)
    rig.write("etc/words.py", "WORD = 'one'")
    rig.worker("scripted.py", env={"TOOLS": "read"})
    return rig.write("etc/toolbus.toml", 'bridge.hooks = ["rules.py"]')


async def test_hooks_reload_and_a_bad_edit_keeps_the_old_ones(rig):
    config = signing(rig)
    bridge = await rig.bridge("--config", config).offers("read")

    async def signs(words):
        async def has_them():
            return text(await bridge.call("read", {"tag": "x"})) == f"read did x{words}"

        await wait_for(has_them)

    async def status_says(words, is_so=True):
        async def says_it():
            return (words in (await bridge.get("/admin/status")).text) == is_so

        await wait_for(says_it)

    await signs(" one")
    rig.write("etc/words.py", "WORD = 'two'")
    await signs(" two")
    rig.write("etc/words.py", "WORD = ")
    await status_says("Keeping the old hooks. Cannot load")
    await signs(" two")
    rig.write("etc/words.py", "WORD = open('word').read()")
    await status_says("FileNotFoundError")
    rig.write("word", "three")
    os.kill(bridge.pid, signal.SIGHUP)
    await signs(" three")
    await status_says("Keeping the old hooks", is_so=False)
    rig.write("etc/toolbus.toml", 'bridge.hooks = ["rules.py", "second.py"]')
    await status_says("second.py: No such file")
    rig.write("etc/second.py", SECOND)
    await signs(" second three")
    rig.write("etc/second.py", SECOND.replace('"read"', '"raed*"'))
    await status_says("The hook sign is for 'raed*', which matches no tool.")
    _, said, _ = await rig.run("doctor", "--config", config, *rig.options)
    assert "'raed*', which matches no tool" in said
    assert "needs a restart" not in bridge.log
    rig.write("etc/toolbus.toml", 'bridge.hook = ["rules.py"]')
    await status_says("Keeping the old hooks.")
    rig.write("etc/toolbus.toml", "[bridge]")
    await signs("")


async def test_a_change_of_hooks_ends_the_results_that_were_kept(rig):
    config = signing(rig)
    rig.write("etc/toolbus.toml", f'{config.read_text()}\ntools.read.max_result = "2KB"')
    shutil.copytree(rig.folder / "etc", rig.folder / "copy")
    one, other = (rig.bridge("--config", f"{each}/toolbus.toml") for each in ("etc", "copy"))
    await asyncio.gather(one.offers("read"), other.offers("read"))

    async def keep():
        return info(await one.call("read", {"tag": "x" * 3000}))["cut"]["handle"]

    async def is_gone(bridge, handle):
        read = await bridge.call("toolbus_read_result", {"handle": handle})
        return error_kind(read) == "not_found"

    old = await keep()
    assert not (await is_gone(one, old) or await is_gone(other, old))
    rig.write("etc/rules.py", f"{SIGNING}# The result stays the same.")
    await wait_for(lambda: is_gone(one, old))
    new = await keep()
    assert not await is_gone(one, new) and await is_gone(other, new)


def test_the_order_of_the_files_is_part_of_the_digest(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    paths = [tmp_path / "first_rules.py", tmp_path / "second_rules.py"]
    for path in paths:
        path.write_text(f"{START}@hooks.around('*')\nasync def {path.stem}(call, proceed): ...")
    assert load(paths, set()).digest != load(paths[::-1], set()).digest


async def test_a_bridge_on_stdio_has_hooks_which_may_print(rig):
    config = signing(rig)
    async with Client(rig.stdio("bridge", "--stdio", "--config", str(config), *rig.options)) as mcp:

        async def has_tools():
            return (await mcp.list_tools(cache_mode="bypass")).tools

        await wait_for(has_tools)
        assert (await mcp.call_tool("read", {"tag": "x"})).content[0].text == "read did x one"
    assert {"loading", "signing"} <= {*(rig.folder / "stdio.log").read_text().split()}


async def test_the_guide(rig):
    payments, redaction, *_ = blocks(GUIDE, "python")
    for name, source in (("payments", payments), ("redaction", redaction)):
        assert source == (ROOT / f"examples/hooks/{name}.py").read_text()
        rig.write(f"{name}.py", source)
    rig.config(blocks(GUIDE, "toml")[0])
    port = free_port()
    dev = rig.start(
        "dev", ROOT / "tests/fixtures/hooked/shop.py", "--port", port, "--nats-port", free_port()
    )
    await dev.logged("is ready")
    command, shown = blocks(GUIDE, "console")[0].splitlines()
    url = ["--url", f"127.0.0.1:{port}"]
    assert shown in "".join((await rig.run(*shlex.split(command)[2:], *url))[1:])
    paid = await rig.run("call", "pay", '{"amount": 9}', *url)
    assert paid == (0, "Paid 9 to [address].\n", "")


def test_the_examples_pass_their_own_tests(tmp_path):
    assert blocks(GUIDE, "python")[-1] in (ROOT / "examples/hooks/test_payments.py").read_text()
    project = shutil.copytree(ROOT / "examples/hooks", tmp_path / "project")
    status, printed = run_pytest(project)
    assert status == 0 and "= 2 passed" in printed, printed


def test_importing_hooks_loads_no_bridge():
    code = "import sys, toolbus_bridge; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"mcp", "nats", "cryptography", "opentelemetry", "jsonschema_rs"} & {*loaded}
