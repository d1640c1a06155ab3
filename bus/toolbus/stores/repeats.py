"""What lets any bridge recognise the repeat of a call that has no key.

Equal calls of one caller share a record, which says for each call which request, on which bridge,
is owed its outcome. Nothing is written there when the outcome is delivered. That bridge is asked,
and in case it is gone by then, it keeps one note of all the requests that it has not answered.
"""

import asyncio
import contextlib
import itertools
from collections.abc import Awaitable, Callable

import msgspec

from toolbus.broker.bucket import Bucket
from toolbus.broker.connection import Message
from toolbus.broker.messenger import Messenger
from toolbus.broker.subjects import Subjects
from toolbus.concurrency.background import Background
from toolbus.model import codec
from toolbus.model.codec import Codec, FormatError, Record
from toolbus.model.envelopes import Call
from toolbus.model.fingerprints import fingerprint
from toolbus.model.names import token

_PATIENCE = 3.0
"""A bridge that does not answer within this time counts as gone."""


class Awaited(Record, gc=False):
    """A call, and the request that is owed its outcome."""

    bridge: str
    waiter: int
    """The number that the bridge has given the request."""
    expires: float
    call: msgspec.Raw
    """Without its params, which a repeat brings along."""
    is_shared: bool = False
    """It was taken from a bridge that did not answer, whose caller may be waiting still."""

    def decoded(self) -> Call:
        return _decode_call(self.call)


class Unanswered(Record):
    """A bridge's note. It has answered every waiter up to `latest`, except these."""

    latest: int = 0
    waiters: tuple[int, ...] = ()


class WaiterQuery(Record):
    """Asks a bridge what has become of some of its waiters."""

    waiters: list[int]
    wanted: int
    """How many equal calls have come, each of which may be a repeat."""
    age: float
    """How many seconds ago the last of them did."""


class WaiterStatus(Record):
    """The answer. The waiters that it does not name have had their outcome."""

    gone: list[int] = []
    waiting: list[int] = []
    is_silent: bool = False
    """The bridge did not answer, so this is from its note."""


_decode_call = msgspec.json.Decoder(Call).decode
awaited_codec: Codec[list[Awaited]] = Codec(list[Awaited])
_notes: Codec[Unanswered] = Codec(Unanswered)
_queries: Codec[WaiterQuery] = Codec(WaiterQuery)
_standings: Codec[WaiterStatus] = Codec(WaiterStatus)


class RepeatRecords:
    def __init__(self, messenger: Messenger, subjects: Subjects, bucket: Bucket, me: str) -> None:
        self._messenger = messenger
        self._subjects = subjects
        self._bucket = bucket
        self._me = me
        self._numbers = itertools.count()
        self._asked: dict[str, asyncio.Future[Message]] = {}

    def name(self, call: Call, arguments: object) -> str:
        digest = self._messenger.cipher.blind(fingerprint([call.caller, arguments]))
        return f"repeat.{token(call.tool)}.{digest}"

    async def read(self, name: str) -> tuple[list[Awaited], int]:
        calls, revision = await self._bucket.read_latest(name, awaited_codec)
        return calls or [], revision

    def write(self, name: str, calls: list[Awaited], revision: int) -> Awaitable[int | None]:
        """Replace the record at `revision` (0: none). None means that someone else was first."""
        return self._bucket.swap(name, codec.encode(calls), revision)

    async def keep_note(self, note: Unanswered) -> None:
        await self._bucket.put(f"unanswered.{self._me}", codec.encode(note))

    async def standing(self, bridge: str, query: WaiterQuery) -> WaiterStatus:
        """What another bridge says of its waiters. If it is gone, so are those of its note."""
        if answer := await self._ask(bridge, query):
            return answer
        stored, _ = await self._bucket.read_latest(f"unanswered.{bridge}", _notes)
        note = stored or Unanswered()
        unanswered = set(note.waiters)
        gone = [each for each in query.waiters if each > note.latest or each in unanswered]
        return WaiterStatus(gone, is_silent=True)

    async def answer_with(
        self, standing: Callable[[WaiterQuery], Awaitable[WaiterStatus]], background: Background
    ) -> None:
        """From now on, answer the other bridges' queries."""

        async def answer(query: WaiterQuery, to: str) -> None:
            self._messenger.send(to, await standing(query))

        def on_query(query: WaiterQuery, message: Message) -> None:
            background.spawn(answer(query, message.reply))

        def on_answer(message: Message) -> None:
            if (asked := self._asked.get(message.subject)) and not asked.done():
                asked.set_result(message)

        subject = self._subject(self._me)
        await self._messenger.listen(subject, _queries, on_query, "a query about a repeat")
        await self._messenger.connection.subscribe(f"{subject}.*", on_answer)

    async def _ask(self, bridge: str, query: WaiterQuery) -> WaiterStatus | None:
        # A bridge has no right to publish on an inbox, so the answer comes within the namespace.
        reply = f"{self._subject(self._me)}.{next(self._numbers)}"
        asked = self._asked[reply] = asyncio.Future()
        try:
            with contextlib.suppress(TimeoutError, FormatError):
                self._messenger.send(self._subject(bridge), query, reply)
                # If nobody listens, the broker says so at once, in an empty message.
                if data := (await asyncio.wait_for(asked, _PATIENCE)).data:
                    return _standings.decode(self._messenger.cipher.open(data, reply))
            return None
        finally:
            del self._asked[reply]

    def _subject(self, bridge: str) -> str:
        return self._subjects.signals(f"repeats.{bridge}")
