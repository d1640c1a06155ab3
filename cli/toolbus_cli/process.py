"""What every long-running command does: logs, traces, signals, and a prompt exit."""

import asyncio
import contextlib
import ctypes
import gc
import logging
import os
import resource
import signal
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

import uvloop

from toolbus.bus import Bus
from toolbus.concurrency.exiting import exit_soon, leave_threads_behind
from toolbus.config.config_file import Config
from toolbus.model.errors import SetupError
from toolbus.telemetry import logs, tracing

log = logging.getLogger(__name__)


@dataclass
class Server:
    """The options that all servers take."""

    nats: str
    namespace: str
    config: Path | None
    log_level: str

    def prepare(self, role: str) -> Config:
        logs.configure(role, self.log_level)
        return Config.load(self.config)

    def bus(self, config: Config, role: str) -> Bus:
        return Bus(self.nats, self.namespace, config, role)


class Stop(asyncio.Event):
    """Set by SIGTERM or Ctrl-C. Until `is_graceful` is set, a signal cancels the process's work."""

    is_graceful = False


def run(role: str, main: Callable[[Stop], Awaitable[None]]) -> None:
    async def with_signals() -> None:
        stop, task = Stop(), asyncio.current_task()
        assert task is not None

        def on_signal(number: signal.Signals) -> None:
            if stop.is_set():
                log.warning("Stopping at once, on a second signal.")
                os._exit(128 + number)
            stop.set()
            if not stop.is_graceful:
                task.cancel()
            elif number == signal.SIGINT:
                log.info(
                    "Stopping once the calls under way have ended. Ctrl-C again stops at once."
                )

        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, on_signal, number)
        _collect_garbage()
        try:
            with contextlib.suppress(asyncio.CancelledError):
                await main(stop)
        except SetupError as error:
            # A library that is cancelled halfway can raise an error of its own instead.
            if stop.is_graceful or not stop.is_set():
                raise
            log.debug("While stopping: %s", error)
        finally:
            leave_threads_behind()

    _allow_many_connections()
    gc.freeze()  # What has been imported stays, so no collection need look at it.
    with (
        tracing.exporting(f"toolbus-{role}"),
        asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner,
    ):
        run_to_its_end(runner.get_loop().create_task(with_signals()))
    # Python would wait for ever for the thread of a tool that hangs, or one that reads stdin.
    exit_soon()


def run_to_its_end(main: asyncio.Task[None]) -> None:
    """An exit in any task, such as one that a tool spawned, would otherwise end the loop."""
    while not main.done():
        try:
            main.get_loop().run_until_complete(main)
        except (KeyboardInterrupt, SystemExit) as error:
            if not main.done():
                log.warning("Went on after a task raised %s.", type(error).__name__)
    main.result()


def _collect_garbage() -> None:
    """Python collects by the number of objects, but a few cycles can hold whole payloads."""
    began = time.thread_time()
    gc.collect()
    # glibc keeps freed memory for itself, if anything above it in the heap is still in use.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    # With thousands of calls in hand it takes long, and must not add to the overload.
    rest = max(5, 100 * (time.thread_time() - began))
    asyncio.get_running_loop().call_later(rest, _collect_garbage)


def _allow_many_connections() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65536 if hard == resource.RLIM_INFINITY else min(65536, hard)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
