"""What operators have ordered for a tool or a named limit: a pause, and limits of their own.

Bridges write each control to the catalog and watch it there. Workers may only read it, which they
do when they register, after a reconnect, and on a signal. Their heartbeats say what they obey, so
a bridge can signal again. A call carries the policy without these limits, and they are laid over
it where it is used: a change thus reaches the calls that are queued, and so does taking it back.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from toolbus.broker.bucket import Bucket
from toolbus.broker.connection import REQUEST_TIMEOUT, Connection, persist
from toolbus.broker.signals import Controlled, Signals
from toolbus.concurrency.background import Background
from toolbus.model import codec
from toolbus.model.codec import Codec, FormatError, Record
from toolbus.model.envelopes import Link
from toolbus.model.errors import BrokerError, Cause, Kind
from toolbus.model.names import tool_scope
from toolbus.model.outcomes import Failure
from toolbus.model.policy import Policy, Rate

log = logging.getLogger(__name__)

PREFIX = "control."


class Order(Record):
    by: str
    at: float
    value: float = 0.0
    """Of a limit. For a rate, the seconds between two turns."""
    text: str = ""
    """The reason for a pause, or a rate as it was written."""


class Control(Record):
    number: int = 0
    """Rises with each change."""
    pause: Order | None = None
    rate: Order | None = None
    burst: Order | None = None
    concurrency: Order | None = None

    @property
    def is_active(self) -> bool:
        return bool(self.pause or self.rate or self.burst or self.concurrency)


NO_CONTROL = Control()
records: Codec[Control] = Codec(Control)


class _LiveRate(Rate, frozen=True):
    @property
    def schedule(self) -> str:
        # A turn that was taken at "1/h" would otherwise hold up a higher rate for an hour.
        return f"{self.scope}@{self.interval:g}"


def paused(link: Link) -> Failure:
    advice = "try again later, or tell the user"
    reason = "was paused by an operator"
    return Failure(link.tool, Kind.UNAVAILABLE, reason, advice=advice, cause=Cause.PAUSED)


def scopes_of(link: Link) -> set[str]:
    """The scopes whose controls bear on a link: its tool's, and its named limit's."""
    return {tool_scope(link.tool), *(rate.scope for rate in link.policy.rates)}


class Controls:
    """One process's copy."""

    def __init__(
        self, connection: Connection, bucket: Bucket, signals: Signals, background: Background
    ) -> None:
        self._connection = connection
        self._bucket = bucket
        self._signals = signals
        self._background = background
        self._read_in: dict[str, float] = {}
        """For each scope, when the connection was made over which it was last read."""
        self._reading: dict[str, asyncio.Task[None]] = {}
        self._numbers: dict[str, int] = {}
        self.active: dict[str, Control] = {}
        """By scope, those that order something."""
        self.on_change: list[Callable[[str], None]] = []
        self.changed = asyncio.Event()
        """Set at the next change, and then replaced."""

    def of(self, tool: str) -> Control:
        return self.active.get(tool_scope(tool), NO_CONTROL) if self.active else NO_CONTROL

    def is_paused(self, tool: str) -> bool:
        return self.of(tool).pause is not None

    def policy(self, link: Link) -> Policy:
        """The link's policy, with the limits that operators have set."""
        policy = link.policy
        if not self.active or self.active.keys().isdisjoint(scopes_of(link)):
            return policy
        own, scope = self.of(link.tool), tool_scope(link.tool)
        rates = {rate.scope: rate for rate in policy.rates}
        if own.rate:
            rates.setdefault(scope, Rate(scope, own.rate.value))
        concurrency = int(own.concurrency.value) if own.concurrency else policy.concurrency
        return replace(
            policy, rates=tuple(map(self._rate, rates.values())), concurrency=concurrency
        )

    def _rate(self, rate: Rate) -> Rate:
        control = self.active.get(rate.scope, NO_CONTROL)
        burst = int(control.burst.value) if control.burst else rate.burst
        if control.rate:
            return _LiveRate(rate.scope, control.rate.value, burst)
        return replace(rate, burst=burst)

    def take(self, scope: str, control: Control) -> None:
        before = self.active.pop(scope, None)
        self._numbers[scope] = control.number
        if control.is_active:
            self.active[scope] = control
        if before != self.active.get(scope):
            for callback in self.on_change:
                callback(scope)
            self.changed.set()
            self.changed = asyncio.Event()

    async def reconcile(self) -> None:
        """For a bridge: read what a snapshot has missed, and put back what the broker has lost."""
        stored = {key.removeprefix(PREFIX) for key in await self._bucket.keys(f"{PREFIX}>")}
        for scope in stored - self._numbers.keys():
            await self.read(scope)
        for scope in self.active.keys() - stored:
            # On a full disk, the next snapshot tries again.
            with contextlib.suppress(BrokerError):
                await self._bucket.swap(PREFIX + scope, codec.encode(self.active[scope]), 0)

    def listen(self) -> None:
        """For a worker, which watches nothing."""
        self._signals.on(Controlled, lambda signal: self._read_anew(signal.scope, was_told=True))

    async def read(self, scope: str, was_told: bool = False) -> None:
        """Unless a bridge has told us to look, we keep what the broker seems to have lost."""
        since = self._connection.connected_at
        try:
            stored = await self._bucket.get(PREFIX + scope)
            control = records.decode(stored.data) if stored and stored.data else NO_CONTROL
        except FormatError as error:
            log.warning("Ignored %s%s in the catalog: %s.", PREFIX, scope, error)
        else:
            if was_told or control.number > self._numbers.get(scope, 0):
                self.take(scope, control)
        self._read_in[scope] = since

    def may_start(self, tool: str) -> bool:
        """False while the tool is paused, and while we may have missed that it is."""
        scope = tool_scope(tool)
        if self._read_in.get(scope) != self._connection.connected_at or scope in self._reading:
            return False
        return self.active.get(scope, NO_CONTROL).pause is None

    async def catch_up(self, tool: str) -> None:
        scope = tool_scope(tool)
        if self._read_in.get(scope) != self._connection.connected_at and scope not in self._reading:
            self._read_anew(scope, was_told=False)
        while reading := self._reading.get(scope):
            await asyncio.shield(reading)

    def _read_anew(self, scope: str, was_told: bool) -> None:
        async def read() -> None:
            since = self._connection.connected_at
            try:
                # If the catalog cannot be read, calls go on under what we knew.
                with contextlib.suppress(BrokerError):
                    until = time.time() + REQUEST_TIMEOUT
                    await persist(partial(self.read, scope, was_told), until)
                self._read_in[scope] = since
            finally:
                if self._reading.get(scope) is asyncio.current_task():
                    del self._reading[scope]

        self._reading[scope] = self._background.spawn(read())
