"""Close connections whose client does not send or read what it owes.

One round a second looks at all connections, so a request pays for no timer. Rounds are counted,
not timed, so that a bridge that was frozen blames nobody.
"""

import fcntl
import resource
import sys
import termios
from typing import NamedTuple

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD = 128 * 1024
MAX_PIPELINED = 100
MAX_IDLE = 75
"""In seconds. Longer than that of common proxies, so that they are the side that closes."""


class Pace(NamedTuple):
    patience: int
    """By how many seconds a client may fall behind."""
    bytes_a_second: int


USUAL = Pace(20, 1024)
STOPPING = Pace(5, 128 * 1024)
"""At this pace the largest body still passes within the grace period in deploy/."""


class WatchedProtocol(HttpToolsProtocol):
    _received = _unsent = 0
    _head = 0
    """At most how many bytes of headers or trailers have come in a row."""
    _behind = 0.0
    _idle_rounds = 0
    _is_between_requests = False

    def on_body(self, body: bytes) -> None:
        self._head = 0
        super().on_body(body)

    def on_response_complete(self) -> None:
        """uvicorn would set a timer for an idle connection, after every response."""
        if self.pipeline:
            super().on_response_complete()
        else:
            self.flow.resume_reading()
            self._is_between_requests, self._idle_rounds = True, 0

    def note_data(self, size: int) -> None:
        """Call this once the data has been parsed."""
        self._received += size
        self._is_between_requests = False
        cycle = self.cycle
        if self._head > MAX_HEAD or len(self.pipeline) > MAX_PIPELINED:
            self.transport.abort()  # The parser would keep any amount of these.
        elif cycle and cycle.scope is self.scope and not cycle.more_body:
            self._head = 0
        else:
            self._head += size
            if cycle and cycle.more_body and cycle.body and not cycle.response_complete:
                self.flow.pause_reading()  # The rest stays with the client until it is asked for.

    def hold_to(self, pace: Pace) -> None:
        """One round."""
        unsent = self._unsent_bytes()
        moved = abs(unsent - self._unsent) if unsent else self._received
        self._received, self._unsent = 0, unsent
        self._idle_rounds = self._idle_rounds + 1 if self._is_idle else 0
        if unsent or self._owes_input or self.transport.is_closing():
            self._behind = max(0.0, self._behind + 1 - moved / pace.bytes_a_second)
            if self._behind > pace.patience:
                self.transport.abort()
        elif self._idle_rounds > MAX_IDLE:
            self.transport.close()
        elif not self.flow.read_paused:
            self._behind = 0.0

    @property
    def _is_idle(self) -> bool:
        return self.cycle is None or (self.cycle.response_complete and not self._unsent)

    @property
    def _owes_input(self) -> bool:
        if (cycle := self.cycle) is None or cycle.response_complete:
            return not self._is_between_requests
        is_held_up = self.flow.read_paused or self.pipeline or cycle.waiting_for_100_continue
        return cycle.more_body and not is_held_up

    def _unsent_bytes(self) -> int:
        """The system's buffer holds megabytes, so only it shows that a slow client is reading."""
        if not (ours := self.transport.get_write_buffer_size()):
            return 0
        try:
            socket = self.transport.get_extra_info("socket")
            theirs = fcntl.ioctl(socket.fileno(), termios.TIOCOUTQ, bytes(4))
        except (OSError, ValueError, AttributeError):  # It has just closed, or this is not Linux.
            return ours
        return ours + int.from_bytes(theirs, sys.byteorder)

    def make_way(self, most: int) -> None:
        """Beyond `most` connections, close some that have no call in hand. That may be this one."""
        if len(self.connections) <= most:
            return
        watched = (each for each in self.connections if isinstance(each, WatchedProtocol))
        spare = [each for each in watched if each._is_idle or each._behind > 2]
        spare.sort(key=lambda each: (each is not self, each._behind, each._idle_rounds))
        # Several go at once, so that a flood does not cost a search for each connection.
        for each in spare[-max(1, min(len(spare) // 2, most // 10)) :]:
            self.connections.discard(each)
            each.transport.abort()


def most_connections() -> int:
    """Some files are left for the broker's connection, for logs and for TLS handshakes."""
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return sys.maxsize if files == resource.RLIM_INFINITY else files * 3 // 4
