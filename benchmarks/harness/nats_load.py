"""Closed-loop load on NATS itself. nats-py would need more CPU for a message than the broker."""

import itertools
import secrets
import selectors
import socket
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

from benchmarks.harness.load import PATIENCE_SECONDS

CONNECTIONS = 4
"""An older server stores a message in the thread that reads its connection."""

Exchange = Generator[bytes, tuple[bytes, bytes], tuple[int, bytes]]
"""Yields what to send, and is sent the reply subject and the body of each message that comes.

It returns for how many calls it stands, and what is still to be sent.
"""
Begin = Callable[[Iterator[bytes]], Exchange]
"""Gets the reply subjects on which its answers reach it, each to be used once, as the bus does."""


def publication(subject: bytes, reply: bytes, body: bytes, headers: bytes = b"") -> bytes:
    if not headers:
        return b"PUB %b %b %d\r\n%b\r\n" % (subject, reply, len(body), body)
    head = b"NATS/1.0\r\n%b\r\n\r\n" % headers
    size = len(head)
    return b"HPUB %b %b %d %d\r\n%b%b\r\n" % (subject, reply, size, size + len(body), head, body)


class _Connection:
    """Keeps some exchanges under way. Each has its own subscription, whose id finds it again."""

    def __init__(self, url: str, begin: Callable[[Iterator[bytes]], Exchange | None]) -> None:
        address = urlsplit(url)
        self.socket = socket.create_connection((address.hostname, address.port), PATIENCE_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.calls = 0
        self.under_way: dict[bytes, Exchange] = {}
        self._begin = begin
        self._replies: dict[bytes, Iterator[bytes]] = {}
        self._unread = b""

    def close(self) -> None:
        self.socket.close()

    def start(self, at_once: int) -> None:
        out = [b'CONNECT {"verbose":false,"headers":true,"no_responders":true}\r\n']
        for number in range(at_once):
            sid, inbox = b"%d" % number, b"_INBOX.%b." % secrets.token_hex(8).encode()
            self._replies[sid] = map((inbox + b"%d").__mod__, itertools.count())
            out += b"SUB %b* %b\r\n" % (inbox, sid), self._next(sid)
        self.socket.sendall(b"".join(out))

    def read(self) -> None:
        """Answer all that has come, in one write. No body has a line break."""
        if not (data := self.socket.recv(1 << 18)):
            raise ConnectionError("the broker has closed the connection")
        *whole, self._unread = (self._unread + data).split(b"\r\n")
        lines, out = iter(whole), []
        for line in lines:
            if line.startswith(b"MSG"):
                if (body := next(lines, None)) is None:
                    self._unread = b"%b\r\n%b" % (line, self._unread)
                    break
                _, _, sid, *reply, _ = line.split()
                try:
                    out.append(self.under_way[sid].send((b"".join(reply), body)))
                except StopIteration as ended:
                    calls, last = ended.value
                    self.calls += calls
                    out += last, self._next(sid)
            elif line == b"PING":
                out.append(b"PONG\r\n")
            elif not line.startswith(b"INFO"):
                raise ValueError(f"the broker has said {[line, *itertools.islice(lines, 2)]}")
        if data := b"".join(out):
            self.socket.sendall(data)

    def _next(self, sid: bytes) -> bytes:
        if exchange := self._begin(self._replies[sid]):
            self.under_way[sid] = exchange
            return next(exchange)
        self.under_way.pop(sid, None)
        return b""


def keep_busy(urls: str, begin: Begin, at_once: int, seconds: float, most: int) -> int:
    """Begin exchanges for `seconds`, but `most` at most, and finish them. Returns their calls."""
    until, left = time.monotonic() + seconds, iter(range(most, 0, -1))

    def begin_if_due(replies: Iterator[bytes]) -> Exchange | None:
        return begin(replies) if time.monotonic() < until and next(left, 0) else None

    with ExitStack() as stack:
        selector, connections = stack.enter_context(selectors.DefaultSelector()), []
        for url in itertools.islice(itertools.cycle(urls.split(",")), CONNECTIONS):
            connections.append(each := stack.enter_context(closing(_Connection(url, begin_if_due))))
            selector.register(each.socket, selectors.EVENT_READ, each)
            each.start(max(1, at_once // CONNECTIONS))
        while any(each.under_way for each in connections):
            if not (ready := selector.select(PATIENCE_SECONDS)):
                raise TimeoutError(f"the broker has been silent for {PATIENCE_SECONDS} s")
            for key, _ in ready:
                key.data.read()
        return sum(each.calls for each in connections)
