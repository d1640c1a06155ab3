"""Ends a process whose work is done: its `atexit` handlers run, but no stuck thread holds it up."""

import asyncio
import atexit
import contextlib
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

log = logging.getLogger(__name__)

_FOR_THREADS = 1.0
_FOR_HANDLERS = 15.0


def leave_threads_behind() -> None:
    """Call this last on a loop, which would else wait for ever for a stuck `asyncio.to_thread`."""
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor())


def exit_soon(status: int = 0) -> None:
    """Python runs the handlers only once every thread has ended, so after a second we run them."""
    # Whichever thread gets to the handlers first keeps this. The one registered last runs first.
    turn = threading.RLock()
    atexit.register(turn.acquire)

    def run_handlers() -> None:
        with turn:
            atexit._run_exitfuncs()
            with contextlib.suppress(OSError, ValueError):
                sys.stdout.flush()
            os._exit(status)

    def give_up() -> None:
        log.warning("An atexit handler has not ended within %g s.", _FOR_HANDLERS)
        os._exit(status)

    sys.stdout.flush()
    _after(_FOR_THREADS, run_handlers)
    _after(_FOR_THREADS + _FOR_HANDLERS, give_up)


@contextlib.contextmanager
def exiting_on_error() -> Iterator[None]:
    """For a command that runs users' code, which may have started a thread that never ends."""
    try:
        yield
    except BaseException:
        exit_soon(1)
        raise


def _after(seconds: float, action: Callable[[], None]) -> None:
    timer = threading.Timer(seconds, action)
    timer.daemon = True
    timer.start()
