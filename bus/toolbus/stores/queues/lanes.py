"""Which stream holds each lane of queues.

A call's subject names its lane, and the broker lets only one stream take a subject. So the broker
itself is the record on which all processes agree, whatever its limits were when each one started.
A lane gets a stream of its own if the account has room for all of them. Otherwise lanes share.
"""

import asyncio
import contextlib
from typing import Any

from toolbus.broker.cipher import Cipher
from toolbus.broker.connection import Connection
from toolbus.broker.limits import LimitError
from toolbus.broker.stream import NANOSECONDS, Stream
from toolbus.broker.subjects import Subjects
from toolbus.concurrency.background import every
from toolbus.config.config_file import BusSettings
from toolbus.model.bounds import MAX_DEADLINE
from toolbus.model.errors import BrokerError
from toolbus.model.names import SHARDS
from toolbus.stores.budgets import reservation_of

MAX_AGE = MAX_DEADLINE + 3600
SHARED_STREAMS = 4
"""More would each get too few bytes, and fewer too many consumers."""
_KEEP_LODGERS_EVERY = 2.0


class Lanes:
    def __init__(
        self, connection: Connection, subjects: Subjects, settings: BusSettings, cipher: Cipher
    ) -> None:
        self._connection = connection
        self._subjects = subjects
        self._cipher = cipher
        self._homes: dict[str, Stream] = {}
        self._found_in: dict[str, int] = {}
        """The epoch in which the broker last named each lane's stream."""
        self._remaking: dict[str, asyncio.Task[None]] = {}
        self._keeping: asyncio.Task[None] | None = None
        self._placing = asyncio.Lock()
        # Without the two discard settings, a full queue silently drops its oldest call.
        self._settings: dict[str, Any] = {
            "retention": "workqueue",
            "num_replicas": settings.replicas,
            "max_age": int(MAX_AGE * NANOSECONDS),
            "max_msgs_per_subject": settings.max_queued,
            "discard": "new",
            "discard_new_per_subject": True,
            # From 2.15, a stream that names no limit gets one of 1,000.
            "max_consumers": 1_000_000,
        }
        # A cluster that has lost a server can add consumers, but no stream.
        self._made_ahead = SHARDS if settings.replicas > 1 else ()

    def stream_of(self, lane: str) -> Stream:
        """Where the lane was last found, or else the stream that would be its own."""
        if lane not in self._homes:
            self._homes[lane] = self._stream(self._subjects.queue_store(lane), [lane])
        return self._homes[lane]

    def has_own_stream(self, lane: str) -> bool:
        """Such a lane never moves. Another can, if a bridge's update takes its subject away."""
        return self.stream_of(lane).name == self._subjects.queue_store(lane)

    async def find(self, lane: str) -> Stream:
        """Like `stream_of`, but it asks the broker if there is any doubt."""
        is_known = self._found_in.get(lane) == self._connection.epoch and self.has_own_stream(lane)
        if lane in SHARDS and not is_known:
            await self._locate(lane)
        return self.stream_of(lane)

    async def streams(self) -> list[Stream]:
        """All that hold queues."""
        names = await self._names(f"{self._subjects.namespace}.>")
        return [self._stream(name, []) for name in names]

    async def provision(self, update: bool) -> None:
        """Other streams are made when they are first needed."""
        for lane in self._made_ahead:
            # The tools that this concerns are withheld, and say why.
            with contextlib.suppress(LimitError):
                await self.provide(lane)
        for stream in await self.streams() if update else ():
            await stream.update(self._settings)

    async def provide(self, lane: str) -> Stream:
        """The lane's stream, which it is given if it has none."""
        if await self._locate(lane):
            return self.stream_of(lane)
        async with self._placing:
            failure = BrokerError(f"no stream takes {self._subjects.calls('>', lane)}")
            try:
                await self._place(lane)
            except BrokerError as error:
                failure = error
            if not await self._locate(lane):  # Another process may have been first.
                raise failure
        return self.stream_of(lane)

    def remake(self, lane: str) -> None:
        """The broker may have come back without its stream, and with no worker to ask for it."""

        async def provide() -> None:
            with contextlib.suppress(BrokerError):
                await self.provide(lane)

        if lane not in self._remaking or self._remaking[lane].done():
            self._remaking[lane] = self._connection.background.spawn(provide())

    async def _keep_lodgers(self) -> None:
        """An older bridge that starts turns out every lane that lodges in another's own stream."""
        lodgers = self._lodgers()
        if lodgers and not (await self._locate(lodgers[0]) and lodgers == self._lodgers()):
            for lane in lodgers:
                await self.provide(lane)

    def _lodgers(self) -> list[str]:
        own = self._subjects.queue_store("")
        in_own = (lane for lane, stream in self._homes.items() if stream.name.startswith(own))
        return [lane for lane in in_own if not self.has_own_stream(lane)]

    async def _locate(self, lane: str) -> bool:
        epoch = self._connection.epoch
        if not (names := await self._names(self._subjects.calls(">", lane))):
            return False
        has_moved = lane in self._found_in and names[0] != self.stream_of(lane).name
        self._homes[lane], self._found_in[lane] = self._stream(names[0], [lane]), epoch
        if not self._keeping and self._lodgers():
            keep = every(_KEEP_LODGERS_EVERY, self._keep_lodgers, BrokerError)
            self._keeping = self._connection.background.spawn(keep)
        if has_moved:
            self._connection.start_over()
        return True

    async def _place(self, lane: str) -> None:
        own = self._stream(self._subjects.queue_store(lane), [lane])
        if lane not in SHARDS:
            return await own.ensure(update=False)
        account, streams = await self._connection.read_account(), await self.streams()
        lacking = set(map(self._subjects.queue_store, SHARDS)) - {each.name for each in streams}
        # Where streams must reserve bytes, 32 of them would each get too few.
        if account.has_room_for(len(lacking)) and not account.limits.max_bytes_required:
            return await own.ensure(update=False)
        return await self._share(lane)

    async def _share(self, lane: str) -> None:
        """Every process makes the shared streams in one order, and so asks for the same next.

        The broker can let two different streams, made at once, past its checks.
        """
        for _ in range(SHARED_STREAMS):
            _, homeless = await self._survey()
            if lane not in homeless:
                return
            fellows = SHARDS[SHARDS.index(homeless[0]) % SHARED_STREAMS :: SHARED_STREAMS]
            lanes = [each for each in homeless if each in fellows]
            shared = self._stream(self._subjects.shared_queue_store(lanes[0]), lanes)
            try:
                await shared.ensure(update=False)
            except LimitError:
                # An update replaces all of a stream's subjects. So that none undoes another, every
                # process gives the same stream all the lanes that are left.
                held, homeless = await self._survey()
                if not held:
                    raise
                host, its_lanes = held[0]
                await host.update({"subjects": self._subjects_of([*its_lanes, *homeless])})

    async def _survey(self) -> tuple[list[tuple[Stream, list[str]]], list[str]]:
        """The streams that no group owns, with their lanes, and the lanes that none of them has."""
        held, homeless = [], list(SHARDS)
        for stream in await self.streams():
            subjects = info["config"]["subjects"] if (info := await stream.info()) else ()
            if lanes := [e for e in SHARDS if self._subjects.calls(">", e) in subjects]:
                held.append((stream, lanes))
                homeless = [each for each in homeless if each not in lanes]
        return held, homeless

    async def _names(self, subject: str) -> list[str]:
        """The shared streams come first."""
        ours = (self._subjects.queue_store(""), self._subjects.shared_queue_store(""))
        names = await self._connection.stream_names(subject)
        return sorted(name for name in names if name.startswith(ours))

    def _subjects_of(self, lanes: list[str]) -> list[str]:
        return [self._subjects.calls(">", lane) for lane in lanes]

    def _stream(self, name: str, lanes: list[str]) -> Stream:
        config = {"subjects": self._subjects_of(lanes), **self._settings}
        reservation = reservation_of(self._subjects, "calls")
        return Stream(self._connection, name, config, self._cipher, reservation)
