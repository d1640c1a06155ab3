"""The messages of a real write, recorded on a running bus and sent again under new keys."""

import asyncio
import random
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import msgspec
import nats
from nats.aio.msg import Msg

from benchmarks.harness.client import Scenario
from benchmarks.harness.load import apply_load
from benchmarks.harness.nats_load import Exchange, publication
from benchmarks.harness.setups import Setup

WRITE = Scenario("Write", tool="echo_once")
LEDGER, KEYS, AUDIT = "KV_toolbus_ledger", "KV_toolbus_keys", "toolbus_audit"
_REVISION = "Nats-Expected-Last-Subject-Sequence"
_AUDITED_CALL = b'"kind":"call"'
_STILL_WRITING = b'"err_code":10164'
"""A cluster can refuse a write just after confirming the one before. Workers try again too."""


class _Answer(msgspec.Struct):
    seq: int = 0
    duplicate: bool = False
    error: object = None


_decode = msgspec.json.Decoder(_Answer).decode


def _accepted(answer: tuple[bytes, bytes]) -> int:
    """The sequence number, if it is the answer to a write."""
    found = _decode(answer[1])
    if found.error or found.duplicate:
        raise ValueError(f"the broker has answered {answer[1]!r}")
    return found.seq


@dataclass
class _Recorded:
    subject: bytes
    body: bytes
    headers: bytes
    """With `%d` for the value of each, which is a revision or a message's id."""

    @classmethod
    def of(cls, message: Msg) -> Self:
        headers = "\r\n".join(f"{name}: %d" for name in message.headers or ())
        return cls(message.subject.encode(), message.data, headers.encode())

    def sent(self, reply: bytes, subject: bytes = b"", value: int | None = None) -> bytes:
        headers = self.headers if value is None else self.headers % value
        return publication(subject or self.subject, reply, self.body, headers)


class Replay:
    """Each method is what calls ask of one stream. Every answer is checked."""

    def __init__(self, messages: list[Msg]) -> None:
        def sent_to(part: str) -> list[Msg]:
            return [m for m in messages if part in m.subject and m.reply.startswith("_INBOX")]

        writes = sent_to("$KV.toolbus_ledger.")
        self._claim = _Recorded.of(next(m for m in writes if m.headers[_REVISION] == "0"))
        self._outcome = _Recorded.of(next(m for m in writes if m.headers[_REVISION] != "0"))
        self._repeat = _Recorded.of(sent_to("$KV.toolbus_keys.repeat.")[0])
        self._call = _Recorded.of(sent_to("toolbus.call.")[0])
        # A bus that is as busy as its broker sends the largest pulls and batches.
        pulls = (m for m in sent_to(".CONSUMER.MSG.NEXT.") if WRITE.tool in m.subject)
        self._pull = _Recorded.of(pull := max(pulls, key=_batch))
        self._batch = _Recorded.of(max(sent_to("toolbus.audit"), key=lambda m: len(m.data)))
        self.queue_stream = pull.subject.split(".")[-2]
        self.calls_of_a_pull = _batch(pull)
        self.calls_of_a_batch = self._batch.body.count(_AUDITED_CALL)
        self.endings: deque[int] = deque()
        """Where outcomes have been stored, the oldest first."""

    @classmethod
    async def record(cls, setup: Setup) -> Self:
        messages = []

        async def keep(message: Msg) -> None:
            messages.append(message)

        async with await nats.connect(setup.nats.split(",")) as client:
            await client.subscribe(">", cb=keep)
            await client.flush()
            await apply_load(setup.port, WRITE, 0.3)
            await asyncio.sleep(0.3)  # The last audit records follow their answers.
        return cls(messages)

    def ledger(self, replies: Iterator[bytes], stream: str = LEDGER) -> Exchange:
        # A call's id begins with its time.
        call_id = b"%012x%032x" % (time.time_ns() // 10**6, random.getrandbits(128))
        key = b"$KV.%b.%b.%b" % (stream[3:].encode(), self._claim.subject.split(b".")[2], call_id)
        revision = _accepted((yield self._claim.sent(next(replies), key, 0)))
        while True:
            answer = yield self._outcome.sent(next(replies), key, revision)
            if _STILL_WRITING not in answer[1]:
                break
        self.endings.append(_accepted(answer))
        return 1, b""

    def ledger_with_removal(self, replies: Iterator[bytes]) -> Exchange:
        """The sweep finds an ending, reads it again when it is due, and deletes it."""
        yield from self.ledger(replies)
        oldest = self.endings.popleft()
        for method, query in (
            (b"GET", b'{"seq":%d,"next_by_subj":">"}'),
            (b"GET", b'{"seq":%d}'),
            (b"DELETE", b'{"seq":%d,"no_erase":true}'),
        ):
            subject = b"$JS.API.STREAM.MSG.%b.%b" % (method, LEDGER.encode())
            _accepted((yield publication(subject, next(replies), query % oldest)))
        return 1, b""

    def repeats(self, replies: Iterator[bytes]) -> Exchange:
        key = b"%b.%064x" % (self._repeat.subject.rpartition(b".")[0], random.getrandbits(256))
        _accepted((yield self._repeat.sent(next(replies), key, 0)))
        return 1, b""

    def queue(self, replies: Iterator[bytes]) -> Exchange:
        count = self.calls_of_a_pull
        calls = [self._call.sent(next(replies)) for _ in range(count)]
        out = b"".join([self._pull.sent(next(replies)), *calls])
        for _ in range(2 * count):
            ack_to, body = answer = yield out
            if not ack_to:
                _accepted(answer)
            elif body != self._call.body:
                raise ValueError(f"the broker has delivered {body!r}")
            out = publication(ack_to, b"", b"+ACK") if ack_to else b""
        return count, out

    def audit(self, replies: Iterator[bytes]) -> Exchange:
        _accepted((yield self._batch.sent(next(replies), value=random.getrandbits(64))))
        return self.calls_of_a_batch, b""


def _batch(pull: Msg) -> int:
    return msgspec.json.decode(pull.data)["batch"]
