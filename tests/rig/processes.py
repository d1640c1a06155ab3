import asyncio
import contextlib
import functools
import inspect
import itertools
import os
import shutil
import signal
import socket
import subprocess
import sys
import time

from tests.rig.forking import Fork, can_fork
from tests.rig.tracebacks import watch

TOOLBUS = [sys.executable, "-m", "toolbus_cli"]
_BLOCK = 200


@functools.cache
def _own_ports():
    """A block that no other test process uses, so a server that restarts finds its port free.

    Blocks lie below the range from which the system picks. Holding its first port claims one.
    """
    for offset in range(100):
        first = 10_000 + (os.getpid() + offset) % 100 * _BLOCK
        with contextlib.suppress(OSError):
            socket.create_server(("127.0.0.1", first)).detach()
            return itertools.cycle(range(first + 1, first + _BLOCK))
    raise AssertionError("no block of ports is free")


def free_port():
    for port in itertools.islice(_own_ports(), _BLOCK):
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        return port
    raise AssertionError("no port is free")


def program(name):
    found = shutil.which(name, path=os.environ["PATH"] + os.pathsep + "/usr/sbin")
    assert found, f"{name} is not on PATH; the make targets fetch it"
    return found


def clean_environment():
    # Without bytecode, every process that a test starts would compile toolbus again.
    unwanted = ("OTEL_", "TOOLBUS_", "PYTHONDONTWRITEBYTECODE")
    return {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}


async def wait_for(condition, seconds=30):
    """The first true value of `condition()`, which may be async."""
    end, pause = time.monotonic() + seconds, 0.02
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < end, f"still waiting for {inspect.getsource(condition).strip()}"
        # Asking often would take the processors from whatever is being waited for.
        await asyncio.sleep(pause := min(0.25, pause * 1.3))


def launch(command, variables, cwd, out, err):
    """Start a program, which appends to the files `out` and `err`. The second is watched."""
    watch.add(err)
    env = clean_environment() | variables
    with out.open("ab") as stdout, err.open("ab") as stderr:
        if command[: len(TOOLBUS)] == TOOLBUS and cwd and can_fork(variables):
            return Fork(command[len(TOOLBUS) :], env, cwd, out, err)
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, env=env, cwd=cwd
        )


class Process:
    """A child whose output goes to a file."""

    def __init__(self, command, log_path, env=None, cwd=None):
        self.command, self._log_path = [str(part) for part in command], log_path
        self._variables, self._cwd = env or {}, cwd
        self.start()

    def start(self):
        log = self._log_path
        self.popen = launch(self.command, self._variables, self._cwd, log, log)

    @property
    def pid(self):
        return self.popen.pid

    @property
    def log(self):
        return self._log_path.read_text(errors="replace")

    @property
    def is_running(self):
        return self.popen.poll() is None

    async def logged(self, words, times=1):
        await wait_for(lambda: self.log.count(words) >= times or not self.is_running)
        assert self.log.count(words) >= times, self.log

    async def ended(self, seconds=30):
        await wait_for(lambda: not self.is_running, seconds)
        return self.popen.returncode

    async def stop(self):
        self.popen.terminate()
        return await self.ended()

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def freeze(self):
        self.popen.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.popen.send_signal(signal.SIGCONT)
