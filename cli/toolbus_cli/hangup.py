"""SIGHUP asks a process to reload. But it is also what a terminal sends when it is closed."""

import asyncio
import os
import signal
from collections.abc import Callable

_LOOK_EVERY = 1.0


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
        if self._needs_terminal:
            self._watch_terminal()

    def _watch_terminal(self) -> None:
        """If it goes and no signal follows, as after `disown`, a later one asks for a reload."""
        then = self._watch_terminal if _has_terminal() else self._do_without_terminal
        asyncio.get_running_loop().call_later(_LOOK_EVERY, then)

    def _do_without_terminal(self) -> None:
        self._needs_terminal = False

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
