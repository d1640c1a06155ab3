"""Keeps the dead letters whose calls did not take effect within their budget.

The oldest of whichever tool has the most goes first. Every bridge comes to the same choice, so
several may trim at once.
"""

import contextlib
import logging
import time
from collections import Counter, OrderedDict, defaultdict
from typing import NamedTuple

from toolbus.broker.stream import Stored
from toolbus.concurrency.bulk_reads import in_batches
from toolbus.model.codec import FormatError
from toolbus.model.errors import FullError
from toolbus.stores.dead_letters import DeadLetters, letter_codec

log = logging.getLogger(__name__)

_MOST = 100_000
"""Each bridge has an entry in memory for every letter."""
_AT_ONCE = 32
_BYTES_AT_ONCE = 1 << 19
_LISTED_A_SECOND = 5000
_WARN_EVERY = 60.0


class _Letter(NamedTuple):
    sequence: int
    tool: str
    """Empty for one that stays, since it is from before there were budgets or cannot be read."""
    size: int
    apart: int


class LetterTrimmer:
    def __init__(self, letters: DeadLetters) -> None:
        self._letters = letters
        self._bucket = letters.safe
        self._uncounted: Counter[str] = Counter()
        self._warn_at = 0.0
        self._begin(None)

    def _begin(self, life: object) -> None:
        self._life, self._seen, self._list_at = life, 0, 0.0
        self._known: dict[str, _Letter] = {}
        self._lines: dict[str, OrderedDict[str, _Letter]] = defaultdict(OrderedDict)
        self._sizes: Counter[str] = Counter()
        self.in_payloads = 0
        """How many bytes of the payloads are the arguments of these letters."""

    @property
    def lasting(self) -> int:
        """The bytes of the letters that do not give way."""
        return self._sizes[""]

    async def catch_up(self) -> None:
        """Read each new letter, once."""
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
        if len(self._known) > state["messages"] and time.monotonic() >= self._list_at:
            for key in self._known.keys() - set(await self._bucket.keys()):
                self._forget(key)
            self._list_at = time.monotonic() + len(self._known) / _LISTED_A_SECOND

    async def trim(self, budget: float, most: int = _MOST) -> None:
        """Push out letters until those that may give way fit, with their arguments."""
        while chosen := self._choose(max(budget, 0), most):
            await in_batches(self._push_out, chosen)
        if self._uncounted:
            await self._report()

    def _add(self, stored: Stored) -> None:
        key, tool, apart = self._bucket.key_of(stored), "", 0
        with contextlib.suppress(FormatError):
            read = letter_codec.decode(self._bucket.stream.cipher.open(stored.data, stored.subject))
            if read.apart is not None:
                tool, apart = read.call.tool, max(0, read.apart)
        size = len(stored.subject) + len(stored.headers) + len(stored.data) + apart
        self._forget(key)
        self._known[key] = self._lines[tool][key] = _Letter(stored.sequence, tool, size, apart)
        self._sizes[tool] += size
        self.in_payloads += apart

    def _forget(self, key: str) -> None:
        if letter := self._known.pop(key, None):
            del self._lines[letter.tool][key]
            self._sizes[letter.tool] -= letter.size
            self.in_payloads -= letter.apart

    def _choose(self, budget: float, most: int) -> list[tuple[str, _Letter]]:
        lines = {tool: iter(line.items()) for tool, line in self._lines.items() if tool}
        sizes = Counter({tool: self._sizes[tool] for tool in lines})
        counts = Counter({tool: len(self._lines[tool]) for tool in lines})
        chosen: list[tuple[str, _Letter]] = []
        while len(chosen) < _AT_ONCE and (sizes.total() > budget or counts.total() > most):
            [(tool, _)] = (sizes if sizes.total() > budget else counts).most_common(1)
            key, letter = next(lines[tool])
            sizes[tool] -= letter.size
            counts[tool] -= 1
            chosen.append((key, letter))
        return chosen

    async def _push_out(self, chosen: tuple[str, _Letter]) -> None:
        key, letter = chosen
        if await self._letters.push_out(key, letter.sequence):
            self._uncounted[letter.tool] += 1
        self._forget(key)

    async def _report(self) -> None:
        if time.monotonic() >= self._warn_at:
            self._warn_at = time.monotonic() + _WARN_EVERY
            said = "Dead letters are out of room, so the oldest of %s that did not take effect go."
            log.warning(said, ", ".join(self._uncounted))
        with contextlib.suppress(FullError):
            await self._letters.count_pushed_out(self._uncounted)
            self._uncounted.clear()
