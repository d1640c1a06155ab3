"""Ends a process whose work is done: its `atexit` handlers run, but no stuck thread holds it up."""

import asyncio
import atexit
import contextlib
import logging
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

log = logging.getLogger(__name__)

_FOR_THREADS = 1.0
_FOR_HANDLERS = 15.0


def leave_threads_behind() -> None:
    """Call this last on a loop, which would else wait for ever for a stuck `asyncio.to_thread`."""
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor())


def exit_soon() -> None:
    """Python runs the handlers only once every thread has ended, so after a second we run them."""
    # Whichever thread gets to the handlers first keeps this. The one registered last runs first.
    turn = threading.RLock()
    atexit.register(turn.acquire)

    def run_handlers() -> None:
        with turn:
            atexit._run_exitfuncs()
            _exit()

    def give_up() -> None:
        log.warning("An atexit handler has not ended within %g s.", _FOR_HANDLERS)
        os._exit(0)

    sys.stdout.flush()
    _after(_FOR_THREADS, run_handlers)
    _after(_FOR_THREADS + _FOR_HANDLERS, give_up)


def _exit() -> None:
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
    os._exit(0)


def _after(seconds: float, action: Callable[[], None]) -> None:
    timer = threading.Timer(seconds, action)
    timer.daemon = True
    timer.start()
