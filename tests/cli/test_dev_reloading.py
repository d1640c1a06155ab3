"""`toolbus dev` while its user edits."""

import os
import pty
import signal
import subprocess

import psutil

from tests.rig import TOOLBUS, error_kind, expect_traceback, free_port, text, wait_for
from tests.rig.processes import clean_environment
from tests.rig.setups.dev import dev

TOOLS = """
import asyncio, pathlib
import words
from toolbus_workers import Toolset
tools = Toolset()

@tools.tool(version="1.0.0", read_only=True, breaker_failures=1, retries=0)
async def greet({parameter}: str) -> str:
    return {answer}

@tools.tool
async def {other}() -> str:
    pathlib.Path("started").touch()
    while not pathlib.Path("go").exists():
        await asyncio.sleep(0.02)
    return words.HELLO
"""


def write_tools(rig, parameter="name", answer="words.HELLO", other="slow"):
    return rig.write("tools.py", TOOLS.format(parameter=parameter, answer=answer, other=other))


async def test_an_edit_is_served_and_a_mistake_is_not(rig):
    rig.write("words.py", "HELLO = 'one'")
    servers = rig.write("mcp.json", {"mcpServers": {"notes": rig.server("notebook_server.py")}})
    bus = await dev(rig, write_tools(rig), servers)
    await bus.call("notes_write", {"text": "kept"})
    held = bus.begin("slow")
    await wait_for((rig.folder / "started").exists)

    rig.write("words.py", "HELLO = 'two'")
    await bus.logged("was loaded again")
    assert text(await bus.call("greet", {"name": ""})) == "two"
    rig.write("go", "")
    assert text(await held) == "one"

    rig.write("words.py", "from later import HELLO")
    await bus.logged("The old code goes on serving")
    assert "words.py:1" in bus.log
    assert text(await bus.call("greet", {"name": ""})) == "two"
    rig.write("later.py", "HELLO = 'three'")
    await bus.logged("was loaded again", 2)
    assert text(await bus.call("greet", {"name": ""})) == "three"

    assert text(await bus.call("notes_read")) == "kept"
    family = psutil.Process(bus.pid).children(recursive=True)
    assert await bus.stop() == 0
    assert not psutil.wait_procs(family, 10)[1]


async def test_nothing_of_the_old_code_is_held_against_the_new(rig):
    expect_traceback("RuntimeError: ...")
    rig.config('[bridge]\nkeep_listed = "1h"')
    rig.write("words.py", "HELLO = 'fixed'\ndef fail(): raise RuntimeError('a bug')")
    bus = await dev(rig, write_tools(rig, answer="words.fail()"))
    kinds = [error_kind(await bus.call("greet", {"name": ""})) for _ in range(2)]
    assert kinds == ["failed", "unavailable"]

    write_tools(rig, parameter="who", other="renamed")

    async def lists_the_new_tools():
        tools = await bus.tools()
        return tools.keys() == {"greet", "renamed"} and "who" in str(tools["greet"])

    await wait_for(lists_the_new_tools)
    assert text(await bus.call("greet", {"who": ""})) == "fixed"
    bus.popen.send_signal(signal.SIGHUP)
    await bus.logged("was loaded again", 2)
    assert text(await bus.call("greet", {"who": ""})) == "fixed"


async def test_the_tools_stay_listed_while_an_edited_lifespan_fails(rig):
    expect_traceback("OSError: no database")
    rig.config('[tools.greet]\nmax_wait = "1s"')
    rig.write("words.py", "HELLO = 'one'")
    bus = await dev(rig, file := write_tools(rig))
    failing = "@tools.lifespan\ndef connect():\n    raise OSError('no database')\n    yield\n"
    rig.write("tools.py", file.read_text() + failing)

    async def knows():
        return "has failed with OSError" in str((await bus.health())["problems"])

    await wait_for(knows)
    assert error_kind(await bus.call("greet", {"name": ""})) == "unavailable"


async def test_without_reloading_only_the_policy_is_followed(rig):
    rig.write("words.py", "HELLO = 'one'")
    bus = await dev(rig, write_tools(rig), "--no-reload")
    rig.write("words.py", "HELLO = 'two'")
    rig.config("[tools.greet]\nretries = 2")
    await bus.logged("retries: 0 -> 2")
    bus.popen.send_signal(signal.SIGHUP)
    await bus.logged("Reloaded the tools' policy", 2)
    assert text(await bus.call("greet", {"name": ""})) == "one" and "loaded again" not in bus.log


async def test_closing_its_terminal_stops_it(rig):
    terminal, its_end = pty.openpty()
    rig.config("[bridge]")
    log = rig.folder / "terminal.log"
    ports = ["--port", str(free_port()), "--nats-port", str(free_port())]

    def as_from_a_shell():
        signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may be running under nohup.
        # The first terminal that a session's leader opens becomes its own.
        os.open(os.ttyname(its_end), os.O_RDWR)

    with log.open("w") as output:
        process = subprocess.Popen(
            [*TOOLBUS, "dev", "--no-data", *ports],
            stdout=output,
            stderr=output,
            env=clean_environment(),
            cwd=rig.folder,
            start_new_session=True,
            preexec_fn=as_from_a_shell,
        )
    try:
        await wait_for(lambda: "is ready" in log.read_text())
        process.send_signal(signal.SIGHUP)
        await wait_for(lambda: "Reloaded callers" in log.read_text())
        os.close(terminal)
        await wait_for(lambda: process.poll() is not None)
        assert process.returncode == 0
    finally:
        process.kill()
        os.close(its_end)


LAZY = """
import importlib.util, sys
spec = importlib.util.find_spec("heavy")
spec.loader = importlib.util.LazyLoader(spec.loader)
sys.modules["heavy"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["heavy"])
HELLO = "one"
"""


async def test_a_module_that_is_imported_lazily_stays_unloaded(rig):
    rig.write("heavy.py", "open('loaded', 'w').close()")
    rig.write("words.py", LAZY)
    bus = await dev(rig, write_tools(rig))
    assert text(await bus.call("greet", {"name": ""})) == "one"
    assert not (rig.folder / "loaded").exists()
