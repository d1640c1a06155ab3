"""Pages of a result that was cut, and searches in it. Each answer fits the result's limit."""

import contextlib
import json
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import NamedTuple

from toolbus.model.names import RESULT_READER
from toolbus.stores.kept_results import KeptResult, KeptResults, Place
from toolbus.stores.payloads import PayloadGoneError
from toolbus_bridge.calls.fitting import text
from toolbus_bridge.calls.fitting.cutter import FOR_THE_REVISION
from toolbus_bridge.calls.fitting.cutting import read_from
from toolbus_bridge.calls.fitting.raw_json import size_of
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.hooks.in_force import HooksInForce
from toolbus_bridge.model.caller import Caller

LONGEST_FIND = 200
MOST_MATCHES = 20
_AROUND = 80
"""Characters on each side of a match."""
_LONGEST_PAGE = 1_000_000
"""In bytes. A page is cut on the event loop, whatever the limit."""
_FRAME = FOR_THE_REVISION + 500
"""Bytes of an answer beside its text: the blocks, the notice and `_meta`."""


class Reading(NamedTuple):
    text: str
    notice: str
    length: int
    offset: int | None
    """Where to go on, unless this was the end."""


@dataclass
class Opened:
    """Its methods raise BrokerError or PayloadGoneError."""

    _store: KeptResults
    _place: Place
    _kept: KeptResult
    _room: int

    async def page(self, offset: int, length: int) -> Reading:
        """A `length` of 0 asks for as much as fits."""
        total, pieces, wanted = self._kept.length, [], min(length or _LONGEST_PAGE, self._room + 1)
        if offset >= total:
            return Reading("", f"The result ends at offset {total}.", total, None)
        async with self._from(offset) as chunks:
            async for chunk in chunks:
                pieces.append(chunk[:wanted])
                if (wanted := wanted - len(chunk)) <= 0:
                    break
        page = text.start_of(pieces, self._room)[0]
        end = offset + len(page)
        said = f"Characters {offset} to {end} of {total}."
        if end == total:
            return Reading(page, f"{said} That is the end.", total, None)
        call = f"{RESULT_READER} with {read_from(self._place.handle, end)}"
        return Reading(page, f"{said} To read on, call {call}.", total, end)

    async def search(self, find: str, offset: int) -> Reading:
        lines: list[str] = []
        room, more = self._room, None
        async with contextlib.aclosing(self._matches(find, offset)) as matches:
            async for start, around in matches:
                line = f"offset {start}: {' '.join(around.split())}"
                if len(lines) == MOST_MATCHES or (lines and size_of(line) > room):
                    more = start
                    break
                lines.append(text.start_of([line], room)[0])
                room -= size_of(line)
        since = f" from offset {offset} on" if offset else ""
        if not lines:
            said = f"No match{since}. The search is for plain text, in upper or lower case."
        else:
            said = 'To read at a match, call this tool with its offset and without "find".'
            said += " There are no more matches." if more is None else ""
        if more is not None:
            said += f' For more matches, send the same "find" with "offset":{more}.'
        return Reading("\n".join(lines), said, self._kept.length, more)

    async def _matches(self, find: str, offset: int) -> AsyncGenerator[tuple[int, str]]:
        """Where each starts, and the text around it."""
        # In a result that is JSON, quotes and much else may be escaped.
        escaped = (json.dumps(find, ensure_ascii=flag)[1:-1] for flag in (False, True))
        forms = {_folded(each) for each in (find, *escaped)}
        ahead = max(map(len, forms)) + _AROUND
        base = max(0, offset - _AROUND)
        held, place = "", offset - base
        async with self._from(base) as chunks:
            async for chunk in chunks:
                held += chunk
                folded = _folded(held)
                # A match near the end of a chunk is left until the next one is here.
                end = len(held) - (ahead if base + len(held) < self._kept.length else 0)
                while found := [
                    (at, form) for form in forms if (at := folded.find(form, place)) >= 0
                ]:
                    start, form = min(found)
                    if start >= end:
                        break
                    place = start + len(form)
                    yield base + start, held[max(0, start - _AROUND) : place + _AROUND]
                place = max(place, end)
                done = max(0, min(place, len(held)) - _AROUND)
                held, base, place = held[done:], base + done, place - done

    def _from(self, offset: int) -> contextlib.aclosing[AsyncGenerator[str]]:
        return contextlib.aclosing(self._store.read(self._place, self._kept, offset))


@dataclass
class Reader:
    _catalog: LocalCatalog
    _store: KeptResults
    _hooks: HooksInForce

    async def open(self, who: Caller, handle: str) -> Opened:
        """Raises PayloadGoneError, also for what is not this caller's to read, or BrokerError."""
        if not (found := await self._store.find(who.name, handle)):
            raise PayloadGoneError
        place, kept = found
        if kept.hooks != self._hooks.current.digest:  # Today's hooks have not seen it.
            raise PayloadGoneError
        links = [tool.link if (tool := self._catalog.find(each)) else each for each in kept.links]
        if not all(map(who.may_use, links)):
            raise PayloadGoneError
        limits = (kept.limit, who.max_result, *(link.policy.max_result for link in links))
        return Opened(self._store, place, kept, min(_LONGEST_PAGE, *filter(None, limits)) - _FRAME)


def _folded(text: str) -> str:
    """In lower case, with every character in its place. Two letters need help for that."""
    return text.replace("\u0130", "i").lower().replace("\u03c2", "\u03c3")
