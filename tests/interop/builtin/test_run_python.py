"""run_python in real bubblewrap. Each program that tries a limit also ends by itself."""

import asyncio
import json
import secrets
import socket
import subprocess
import sys
import sysconfig
from pathlib import Path

import psutil
import pytest

from tests.rig import error_kind, program, text, wait_for
from toolbus_workers.builtin.code.sandbox import Sandbox

CONFIG = """
[builtin.code]

[callers]
agent = { tokens = ["agent"], roles = ["all"], grants = ["run_python"] }
guest = { tokens = ["guest"], roles = ["all"] }

[roles.all]
tools = ["*"]
max_risk = 4
"""
COUNT_PROCESSES = """
import os, time
started = 0
for _ in range(200):
    try:
        if os.fork() == 0:
            time.sleep(5)
            os._exit(0)
        started += 1
    except OSError:
        pass
time.sleep(0.3)
print(started)
"""


async def start(rig):
    program("bwrap")
    rig.config(CONFIG)
    worker = rig.start("worker", "builtin", *rig.options, env={"PRIVATE": "hunter2"})
    return worker, await rig.bridge(token="agent").offers("run_python")


@pytest.fixture(scope="module")
async def bridge(module_rig):
    return (await start(module_rig))[1]


async def run(bridge, code):
    return await bridge.call("run_python", {"code": code})


async def printed(bridge, code):
    result = await run(bridge, code)
    assert not result.get("isError"), result
    return text(result)


async def failure(bridge, code):
    result = await run(bridge, code)
    assert result["isError"], result
    return text(result)


class Sleeper:
    """A program whose child leaves its session and can be found from outside."""

    def __init__(self, then="time.sleep(40)"):
        self.seconds = f"40.{secrets.randbelow(10**9)}"
        self.code = (
            "import subprocess, time\n"
            f"subprocess.Popen(['sleep', '{self.seconds}'], start_new_session=True)\n"
            f"print('started')\n{then}"
        )

    def count(self):
        commands = [each.info["cmdline"] for each in psutil.process_iter(["cmdline"])]
        return commands.count(["sleep", self.seconds])

    async def gone(self):
        await wait_for(lambda: not self.count(), 5)


async def test_it_passes_lint_and_needs_approval(bridge, module_rig):
    status, out, _ = await module_rig.run("lint", "builtin", "--json")
    assert (status, json.loads(out)["tools"]) == (0, 2), out
    guest = {"Authorization": "Bearer guest"}
    assert error_kind(await bridge.call("run_python", {"code": "1"}, headers=guest)) == "permission"


async def test_ordinary_programs_work(bridge):
    code = """
import asyncio, decimal, multiprocessing, sqlite3, ssl, subprocess, sys, zoneinfo
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

Path("数据 1.txt").write_text("你好")
print(subprocess.check_output(["cat", "数据 1.txt"], text=True))
with multiprocessing.Pool(4) as pool, ThreadPoolExecutor(8) as threads:
    print(pool.map(abs, [-1, -2]), sum(threads.map(abs, range(100))))
print(asyncio.run(asyncio.sleep(0, len(bytearray(100 * 2**20)))))
print("careful", file=sys.stderr)
exit()
"""
    assert await printed(bridge, code) == "你好\n[1, 2] 4950\n104857600\n\n[stderr]\ncareful\n"
    assert await printed(bridge, "import os; print(os.path.exists('数据 1.txt'))") == "False\n"
    assert "Use print()" in await printed(bridge, "1 + 1")


async def test_a_failure_comes_with_its_output(bridge):
    said = await failure(bridge, "print('so far')\n1 / 0")
    assert all(part in said for part in ("status 1", "so far", "line 2", "ZeroDivisionError"))
    assert "EOFError" in await failure(bridge, "input()")
    assert "signal: Killed" in await failure(bridge, "import os; os.kill(os.getpid(), 9)")


async def test_there_is_no_network(bridge):
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"import socket; socket.create_connection({server.getsockname()}, 2)"
        assert "ConnectionRefusedError" in await failure(bridge, code)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


async def test_private_files_and_variables_are_hidden(bridge, module_rig):
    private = [str(module_rig.write("private.txt", "hunter2")), __file__, pytest.__file__]
    code = f"""
import os
print([path for path in {private} if os.path.exists(path)])
print("hunter2" in str(os.environ), os.getuid() == 0)
print([path for path in ("/", "/dev", "/usr/bin", os.__file__) if os.access(path, os.W_OK)])
"""
    assert await printed(bridge, code) == "[]\nFalse False\n[]\n"


def test_a_python_installed_in_a_home_folder_shows_nothing_else_of_it(tmp_path):
    home = tmp_path / "home"
    (home / "bin").mkdir(parents=True)
    home.chmod(0o700)
    (home / "bin/python3").write_bytes(Path(sys.executable).read_bytes())
    (home / "bin/python3").chmod(0o755)
    (home / sys.platlibdir).symlink_to(Path(sysconfig.get_path("stdlib")).parent)
    (home / "bin/private").touch()
    (home / "private").touch()
    code = f"import os; print(sorted(os.listdir('{home}')), os.listdir('{home}/bin'))"
    host = f"""
import asyncio, sys
assert sys.base_prefix == {str(home)!r}
sys.path += {sys.path}
from toolbus_workers.builtin.code.sandbox import Sandbox
print(asyncio.run(Sandbox().run({code!r})).stdout, end="")
"""
    subprocess.run([home / "bin/python3", "-m", "venv", "--without-pip", home / "env"], check=True)
    seen = subprocess.check_output([home / "env/bin/python", "-c", host], text=True)
    assert seen == f"{['bin', sys.platlibdir]} ['python3']\n"


async def test_memory_is_limited_for_one_process_and_for_all(bridge):
    assert "256 MB of memory" in await failure(bridge, "bytearray(300 * 2**20)")
    code = """
import os, time
os.fork(), os.fork()
data = b"x" * 100 * 2**20
time.sleep(8)
"""
    assert "256 MB together" in await failure(bridge, code)
    shared = "import os, time\ndata = b'x' * 150 * 2**20\nos.fork()\ntime.sleep(0.3)"
    await printed(bridge, shared)
    assert "PermissionError" in await failure(bridge, "import os; os.memfd_create('uncounted')")


async def test_each_run_has_its_own_limit_on_processes(bridge):
    counts = await asyncio.gather(*(printed(bridge, COUNT_PROCESSES) for _ in range(2)))
    assert counts == ["31\n", "31\n"]


async def test_scratch_space_is_limited(bridge):
    for folder in ("/tmp", "/dev/shm"):
        code = f"open('{folder}/big', 'wb').write(bytes(70 * 2**20))"
        assert "No space left" in await failure(bridge, code)
    code = "import time\nfor n in range(11_000): open(str(n), 'w').close()\ntime.sleep(8)"
    assert "over 10000 files" in await failure(bridge, code)


async def test_long_output_keeps_its_start_and_end(bridge):
    said = await printed(bridge, "print('first' + 'x' * 5_000_000 + 'last')")
    assert said.startswith("first") and said.endswith("last\n") and len(said) < 32_100
    assert "4968010 bytes were cut" in said
    assert await printed(bridge, r"import os; os.write(1, b'\xff')") == "\N{REPLACEMENT CHARACTER}"


async def test_nothing_survives_the_end_or_the_time_limit():
    sleeper = Sleeper(then="")
    assert (await Sandbox().run(sleeper.code)).stdout == "started\n"
    assert not sleeper.count()
    sleeper = Sleeper()
    stopped = await Sandbox(time_limit=2).run(sleeper.code)
    assert stopped.stdout == "started\n" and "stopped after 2 s" in stopped.problem
    assert not sleeper.count()


async def test_nothing_survives_a_cancellation_at_any_moment():
    sandbox, sleeper = Sandbox(time_limit=37), Sleeper()
    for pause in range(30):
        running = asyncio.ensure_future(sandbox.run(sleeper.code))
        await (asyncio.sleep(pause / 2000) if pause else wait_for(sleeper.count))
        running.cancel()
        await asyncio.wait([running])
    await sleeper.gone()

    def sandboxes():
        commands = [each.info["cmdline"] or [] for each in psutil.process_iter(["cmdline"])]
        return [each for each in commands if each[-3:] == ["/supervisor.py", "37", "256"]]

    await wait_for(lambda: not sandboxes(), 5)


async def test_four_run_at_once_and_none_survives_its_worker(rig):
    worker, bridge = await start(rig)
    sleeper = Sleeper()
    calls = [bridge.begin("run_python", {"code": sleeper.code}) for _ in range(6)]
    await wait_for(lambda: sleeper.count() >= 4)
    assert text(await bridge.call("calculate", {"expression": "6 * 7"})) == "42"
    assert len(psutil.Process(worker.pid).children()) == 4
    worker.kill()
    await sleeper.gone()
    for call in calls:
        call.cancel()
