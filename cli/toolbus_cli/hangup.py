"""SIGHUP asks a process to reload. But it is also what a terminal sends when it is closed."""

import asyncio
import os
import signal
from collections.abc import Callable


class Hangup:
    """Make this early, so that the signal does not kill a process that is still starting."""

    def __init__(self) -> None:
        is_under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        self._needs_terminal = _has_terminal() and not is_under_nohup
        self._reload: Callable[[], None] = lambda: None
        signal.signal(signal.SIGHUP, lambda *_: self._handle())

    def calls(self, reload: Callable[[], None]) -> None:
        self._reload = reload
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self._handle)

    def _handle(self) -> None:
        if self._needs_terminal and not _has_terminal():
            # The shell and the system each send one, and a second SIGTERM would cut calls short.
            self._needs_terminal, self._reload = False, lambda: None
            os.kill(os.getpid(), signal.SIGTERM)
        else:
            self._reload()


def _has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True
