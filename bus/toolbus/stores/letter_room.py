"""How much room each tool's dead letters take, and which of them give way when it runs out.

Only a letter whose call did not take effect does. Every bridge comes to the same choice, so several
may trim at once.
"""

import asyncio
import contextlib
import logging
import time
from collections import Counter, OrderedDict, defaultdict
from typing import NamedTuple

from toolbus.broker.bucket import Bucket
from toolbus.broker.stream import Stored
from toolbus.concurrency.bulk_reads import in_batches
from toolbus.model.codec import FormatError
from toolbus.model.errors import FullError
from toolbus.stores.dead_letters import DeadLetters, letter_codec

log = logging.getLogger(__name__)

MAX_LETTERS = 100_000
"""Of those that may give way."""
_AT_ONCE = 32
_BYTES_AT_ONCE = 1 << 19
_LISTED_A_SECOND = 5000
_WARN_EVERY = 60.0


class _Letter(NamedTuple):
    sequence: int
    tool: str
    size: int
    apart: int
    may_give_way: bool


class _Index:
    """The letters of one bucket, by key. It reads each of them once."""

    def __init__(self, bucket: Bucket, is_safe: bool) -> None:
        self._bucket = bucket
        self._is_safe = is_safe
        self._begin(None)

    def _begin(self, life: object) -> None:
        self._life, self._seen, self._list_at = life, 0, 0.0
        self._letters: dict[str, _Letter] = {}
        self.in_line: dict[str, OrderedDict[str, _Letter]] = defaultdict(OrderedDict)
        """For each tool, those that may give way, oldest first."""
        self.yielding: Counter[str] = Counter()
        self.lasting: Counter[str] = Counter()
        self.apart = 0

    async def catch_up(self) -> None:
        stream = self._bucket.stream
        if not (info := await stream.info()):
            return
        state = info["state"]
        if info["created"] != self._life or state["last_seq"] < self._seen:
            self._begin(info["created"])
        while self._seen < (last := state["last_seq"]):
            if not (first := await stream.get_sealed(seq=self._seen + 1, next_by_subj=">")):
                break
            # Letters from before the budget can be large, and would choke a slow link.
            count = min(_AT_ONCE, _BYTES_AT_ONCE // (len(first.data) + 1))
            further = range(first.sequence + 1, min(first.sequence + count, last + 1))
            found = await in_batches(lambda each: stream.get_sealed(seq=each), further)
            for stored in filter(None, (first, *found)):
                self._add(stored)
            self._seen = first.sequence + len(further)
        # Nobody is told when a letter expires or is dropped, and listing many is costly.
        if len(self._letters) > state["messages"] and time.monotonic() >= self._list_at:
            for key in self._letters.keys() - set(await self._bucket.keys()):
                self.remove(key)
            self._list_at = time.monotonic() + len(self._letters) / _LISTED_A_SECOND

    def _add(self, stored: Stored) -> None:
        key, tool, apart, may_give_way = self._bucket.key_of(stored), "", 0, False
        with contextlib.suppress(FormatError):
            read = letter_codec.decode(self._bucket.stream.cipher.open(stored.data, stored.subject))
            tool, may_give_way = read.call.tool, self._is_safe and read.apart is not None
            apart = read.apart or read.call.params.chunks * 512 * 1024
        size = len(stored.subject) + len(stored.headers) + len(stored.data) + apart
        self.remove(key)
        letter = self._letters[key] = _Letter(stored.sequence, tool, size, apart, may_give_way)
        self._count(letter, 1)
        if may_give_way:
            self.in_line[tool][key] = letter

    def remove(self, key: str) -> None:
        if letter := self._letters.pop(key, None):
            self._count(letter, -1)
            self.in_line[letter.tool].pop(key, None)

    def _count(self, letter: _Letter, sign: int) -> None:
        (self.yielding if letter.may_give_way else self.lasting)[letter.tool] += sign * letter.size
        self.apart += sign * letter.apart


class LetterRoom:
    def __init__(self, letters: DeadLetters) -> None:
        self._letters = letters
        safe, unsafe = letters.buckets
        self._safe, self._unsafe = _Index(safe, is_safe=True), _Index(unsafe, is_safe=False)
        self._uncounted: Counter[str] = Counter()
        self._trimming = asyncio.Lock()
        self._warn_at = 0.0

    def lasting(self) -> dict[str, int]:
        """Each tool's bytes in letters that never give way, as of the last `trim`."""
        return self._safe.lasting + self._unsafe.lasting

    def in_payloads(self) -> int:
        """How many bytes of the payloads are the arguments of letters."""
        return self._safe.apart + self._unsafe.apart

    async def trim(self, budget: float, most: int = MAX_LETTERS) -> None:
        """Push out letters until those that may give way fit, with their arguments."""
        async with self._trimming:
            await self._safe.catch_up()
            await self._unsafe.catch_up()
            while chosen := self._choose(max(budget, 0), most):
                await in_batches(self._push_out, chosen)
            if self._uncounted:
                await self._report()

    def _choose(self, budget: float, most: int) -> list[tuple[str, int]]:
        """The next to go: the oldest of whichever tool has the most."""
        sizes, chosen = self._safe.yielding.copy(), list[tuple[str, int]]()
        counts = Counter({tool: len(line) for tool, line in self._safe.in_line.items()})
        lines = {tool: iter(line.items()) for tool, line in self._safe.in_line.items()}
        while len(chosen) < _AT_ONCE and (sizes.total() > budget or counts.total() > most):
            [(tool, _)] = (sizes if sizes.total() > budget else counts).most_common(1)
            key, letter = next(lines[tool])
            sizes[tool] -= letter.size
            counts[tool] -= 1
            chosen.append((key, letter.sequence))
        return chosen

    async def _push_out(self, chosen: tuple[str, int]) -> None:
        key, sequence = chosen
        if tool := await self._letters.push_out(key, sequence):
            self._uncounted[tool] += 1
        self._safe.remove(key)

    async def _report(self) -> None:
        if time.monotonic() >= self._warn_at:
            self._warn_at = time.monotonic() + _WARN_EVERY
            said = "Dead letters are out of room, so the oldest of %s that did not take effect go."
            log.warning(said, ", ".join(self._uncounted))
        with contextlib.suppress(FullError):
            await self._letters.count_pushed_out(self._uncounted)
            self._uncounted.clear()
