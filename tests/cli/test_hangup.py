"""SIGHUP for a worker whose terminal has gone without sending it one, as after `disown`."""

import asyncio
import os
import pty
import signal
import subprocess

from tests.rig import TOOLBUS, wait_for
from tests.rig.processes import clean_environment


async def test_a_worker_that_has_outlived_its_terminal_reloads(rig):
    terminal, its_end = pty.openpty()
    log = rig.write("terminal.log", "")
    file = rig.write("mcp.json", {"mcpServers": {"notes": rig.server("notebook_server.py")}})
    script = '"$@" >terminal.log 2>&1 & echo $!; disown; read'
    with subprocess.Popen(
        ["bash", "-mc", script, "bash", *TOOLBUS, "worker", file, *rig.options],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=clean_environment(),
        cwd=rig.folder,
        start_new_session=True,
        # The first terminal that a session's leader opens becomes its own.
        preexec_fn=lambda: os.dup2(os.open(os.ttyname(its_end), os.O_RDWR), 2),
    ) as shell:
        worker = int(shell.stdout.readline())
        try:
            await wait_for(lambda: "Serving" in log.read_text())
            shell.communicate(b"\n")
            await asyncio.sleep(4)  # A signal that comes at once is taken for the terminal's.
            os.kill(worker, signal.SIGHUP)
            await wait_for(lambda: "Reloaded" in log.read_text(), 10)
        finally:
            os.kill(worker, signal.SIGKILL)
            os.close(terminal)
            os.close(its_end)
