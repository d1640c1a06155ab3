"""Start `toolbus` in a fork of a process that has already imported it.

Imports take over a second, which for hundreds of processes would be most of the suite's time.
"""

import gc
import multiprocessing
import os
import runpy
import sys
import time

_MODULES = """
    click cryptography.x509 docstring_parser httptools httpx2 jsonschema jsonschema_rs jwt mcp
    mcp.server.streamable_http_manager msgspec nats semantic_version
    opentelemetry.exporter.otlp.proto.http.trace_exporter opentelemetry.sdk.trace
    starlette.applications tenacity toolbus_cli.bridge toolbus_cli.commands toolbus_cli.dev
    toolbus_cli.doctor toolbus_cli.remote toolbus_cli.worker
    toolbus_workers.sources.mcp uvicorn uvloop tests.rig.forking
"""
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ", "OTEL_PROPAGATORS", "OTEL_PYTHON", "HOME")

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(_MODULES.split())


def can_fork(variables):
    """Whether a fork would obey these variables as a new interpreter does."""
    return not any(name.startswith(_READ_AT_START) for name in variables)


def _move_clock(seconds):
    real = time.time_ns
    time.time_ns = lambda: real() + seconds * 10**9
    time.time = lambda: time.time_ns() / 10**9


def _run(args, env, cwd, out, err):
    gc.freeze()  # A collection would copy every page that it shares with its parent.
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for number, path in ((1, out), (2, err)):
        opened = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.dup2(opened, number)
        os.close(opened)
    if "FORK_CLOCK_AHEAD" in env:
        _move_clock(int(env["FORK_CLOCK_AHEAD"]))
    sys.argv, sys.dont_write_bytecode = ["toolbus", *args], False
    runpy.run_module("toolbus_cli", run_name="__main__")


class Fork:
    """The part of Popen that the rig uses."""

    def __init__(self, args, env, cwd, out, err):
        self._process = _context.Process(target=_run, args=(args, env, cwd, out, err))
        self._process.daemon = True
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def wait(self):
        self._process.join()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self._process.terminate()

    def kill(self):
        if self.poll() is None:
            self._process.kill()
