"""Relays between the processes of a run, which can cut or slow the links of any one of them.

Every byte of the bus passes here. So unlike the rig's `Wire`, the relays have a process of their
own, where the callers cannot hold them up, and a healthy link costs one read and one write.
"""

import asyncio
import multiprocessing
import socket
from collections import defaultdict
from dataclasses import dataclass, field

import uvloop

from tests.rig import free_port

SLOW = 1_000_000
"""Bytes a second, each way."""
_SLICE = 16_384
_WINDOW = 128 * 1024
"""Loopback would buffer megabytes on behalf of a sender, which no real link does."""


class Links:
    """Each relay has owners, such as `worker 2`, and is cut or slow while any of them is."""

    def __init__(self):
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
        self._process.start()
        theirs.close()

    def to(self, port, *owners):
        """The URL of a new relay to this port of loopback."""
        self._tell("listen", own := free_port(), port, owners)
        return f"nats://127.0.0.1:{own}"

    def harm(self, owner, how):
        """`how` is `cut` or `slow`."""
        self._tell("harm", owner, how)

    def mend(self, owner):
        """Returns how many bytes were kept waiting."""
        return self._tell("mend", owner)

    def _tell(self, *command):
        self._pipe.send(command)
        return self._pipe.recv()

    def close(self):
        self._process.kill()
        self._process.join()


@dataclass
class _Owner:
    is_cut: bool = False
    is_slow: bool = False
    held_up: int = 0
    ends: set = field(default_factory=set)


class _End(asyncio.Protocol):
    """One socket of a relayed connection. What it reads, it writes to the other."""

    def __init__(self, owners, port=None, other=None):
        self._owners, self._port, self._other = owners, port, other
        self._waiting, self._timer = bytearray(), None
        self._is_backed_up = self._is_closed = False
        self._is_clear = False
        self.transport = None

    def connection_made(self, transport):
        self.transport = transport
        for owner in self._owners:
            owner.ends.add(self)
        if self._other:
            self._other._other = self
            self._other.go_on()
        self.go_on()

    def data_received(self, data):
        if self._is_clear:
            self._other.transport.write(data)
            return
        self._waiting += data
        for owner in self._owners:
            owner.held_up += len(data)
        self.go_on()

    def connection_lost(self, _):
        self._is_closed = True
        if self._other:
            self._other._is_clear = self._other._is_backed_up = False
            self._other.go_on()
        self.go_on()

    def pause_writing(self):
        self._other._is_backed_up = True
        self._other._read(False)

    def resume_writing(self):
        self._other._is_backed_up = False
        self._other.go_on()

    def go_on(self):
        """Do what the link allows now. Nothing crosses a cut, not even the end of a connection."""
        is_cut = any(owner.is_cut for owner in self._owners)
        is_slow = any(owner.is_slow for owner in self._owners)
        if self._port and not is_cut:
            self._connecting = asyncio.ensure_future(self._connect(self._port))
            self._port = None
        if self._other and not (is_cut or self._timer):
            self._pass_on(_SLICE if is_slow else len(self._waiting), is_slow)
        is_held = is_cut or is_slow or self._waiting or not self._other
        self._is_clear = not (is_held or self._other._is_closed)
        self._read(not self._is_backed_up and len(self._waiting) < _SLICE)

    def _pass_on(self, size, is_slow):
        data, self._waiting = self._waiting[:size], self._waiting[size:]
        if data and not self._other.transport.is_closing():
            self._other.transport.write(data)
        if data and is_slow:
            self._timer = asyncio.get_running_loop().call_later(len(data) / SLOW, self._wake)
        elif self._is_closed and not self._waiting:
            self._other.transport.close()
            self._forget()

    def _wake(self):
        self._timer = None
        self.go_on()

    def _read(self, is_wanted):
        if not self.transport.is_closing():
            (self.transport.resume_reading if is_wanted else self.transport.pause_reading)()

    async def _connect(self, port):
        loop, upstream = asyncio.get_running_loop(), _socket()
        try:
            await loop.sock_connect(upstream, ("127.0.0.1", port))
            await loop.create_connection(lambda: _End(self._owners, other=self), sock=upstream)
        except OSError:
            upstream.close()
            self.reset()

    def reset(self):
        for end in filter(None, (self, self._other)):
            end._waiting.clear()
            end._forget()
            end.transport.abort()

    def _forget(self):
        for owner in self._owners:
            owner.ends.discard(self)


def _socket():
    made = socket.socket()
    made.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _WINDOW)
    made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    made.setblocking(False)
    return made


class _Relays:
    def __init__(self):
        self._owners, self._servers, self._cuts = defaultdict(_Owner), [], 0

    async def listen(self, own, port, names):
        owners, listener = [self._owners[name] for name in names], _socket()
        listener.bind(("127.0.0.1", own))
        loop = asyncio.get_running_loop()
        self._servers.append(await loop.create_server(lambda: _End(owners, port), sock=listener))

    async def harm(self, name, how):
        owner = self._owners[name]
        owner.is_cut, owner.is_slow, owner.held_up = how == "cut", how == "slow", 0
        for end in list(owner.ends):
            end.go_on()

    async def mend(self, name):
        """A real cut ends in one of two ways, so ours take turns.

        TCP delivers all that was sent meanwhile, late, even on a connection that its sender has
        given up. Or the connection is reset, and all of that is lost.
        """
        owner = self._owners[name]
        self._cuts += owner.is_cut
        is_lost = owner.is_cut and self._cuts % 2 == 0
        owner.is_cut = owner.is_slow = False
        for end in list(owner.ends):
            (end.reset if is_lost else end.go_on)()
        return owner.held_up


def _serve(pipe):
    async def obey():
        relays, is_told = _Relays(), asyncio.Event()
        asyncio.get_running_loop().add_reader(pipe.fileno(), is_told.set)
        while await is_told.wait():
            is_told.clear()
            while pipe.poll():
                try:
                    command, *arguments = pipe.recv()
                except EOFError:
                    return
                pipe.send(await getattr(relays, command)(*arguments))

    uvloop.run(obey())
