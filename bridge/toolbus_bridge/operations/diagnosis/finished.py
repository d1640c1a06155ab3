"""Finds the records of calls that have ended: in the audit log, dead letters and the ledger."""

import contextlib
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import msgspec
from msgspec.structs import replace

from toolbus.model.audit import REFUSED, AuditRecord
from toolbus.model.call_ids import began_at
from toolbus.model.envelopes import Call
from toolbus.model.errors import BrokerError, Kind
from toolbus.model.evidence_scope import has_withheld
from toolbus.model.hook_marks import Did
from toolbus.model.lineage import Lineage
from toolbus.model.outcomes import Hop, Outcome
from toolbus.model.payload import NO_JSON, Payload
from toolbus.stores.audit import AuditLog
from toolbus.stores.audit_search import SLACK, Filter, Page, Position, gist, search
from toolbus.stores.dead_letters import DeadLetter, DeadLetters
from toolbus.stores.keys import Keys
from toolbus.stores.ledger import Ledger
from toolbus.stores.payloads import PayloadGoneError, Payloads
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.observers.audit import entries
from toolbus_bridge.observers.audit.auditor import Auditor

_ENDINGS = ("call", "refusal")
SEARCH_FOR = 1.5
_CLOCK_SKEW = 1.0


class CallState(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    UNKNOWN = "unknown"
    """It began, and its bridge stopped before it recorded the end."""


def hook_that(entry: AuditRecord, *did: Did) -> str | None:
    return next((each.hook for each in entry.hooks if each.did in did), None)


def is_ending(entry: AuditRecord) -> bool:
    """A call that a hook has answered has no record but the hook's."""
    return entry.kind in _ENDINGS or (entry.kind == "hook" and bool(hook_that(entry, Did.ANSWERED)))


def is_half_done(entry: AuditRecord) -> bool:
    return not entry.served_by and any(each.is_half_done for each in entry.failures)


def one_for_each_call(records: Iterable[AuditRecord]) -> dict[str, AuditRecord]:
    """By call id, the record that says most, and the last of those that say as much.

    Several bridges can record one call. That of the first request has the arguments.
    """
    own = (each for each in records if each.kind == "start" or is_ending(each))
    ranked = sorted(own, key=lambda e: (is_ending(e), e.kind != "hook", not e.adopted))
    return {each.call_id: each for each in ranked}


def state_of(entry: AuditRecord) -> CallState:
    if not is_ending(entry):
        return CallState.UNKNOWN
    if entry.outcome == "success":
        return CallState.SUCCEEDED
    was_stopped = any(each.stopped for each in entry.failures)
    return (
        CallState.CANCELLED if was_stopped or entry.outcome == Kind.CANCELLED else CallState.FAILED
    )


def _of_call(page: Page, call_id: str) -> list[AuditRecord]:
    """A search also gives the gaps in the log."""
    return [each for each in page.entries if each.call_id == call_id]


@dataclass(frozen=True)
class CallFilter(Filter):
    """Matches the ends of calls."""

    state: CallState | None = None
    worker: str = ""

    def takes(self, caller: str, *tools: str) -> bool:
        """Whether a call under way matches the caller and the tool."""
        return self.caller in ("", caller) and (not self.tool or any(map(self._is_tool, tools)))

    def matches(self, entry: AuditRecord, stored: float) -> bool:
        return (
            is_ending(entry)
            and self.state in (None, state_of(entry))
            and (not self.worker or any(each.worker == self.worker for each in entry.attempts))
            and super().matches(entry, stored)
        )

    def _texts(self, entry: AuditRecord) -> list[str]:
        """A list of calls shows neither their arguments nor their kind of record."""
        return [*gist(entry), state_of(entry), "half done" * is_half_done(entry)]


@dataclass
class FinishedCalls:
    _auditor: Auditor
    _log: AuditLog
    letters: DeadLetters
    _ledger: Ledger
    _keys: Keys
    _payloads: Payloads
    _catalog: LocalCatalog

    async def end_of_log(self) -> Position:
        return Position((await self._log.sequences()).stop)

    async def doubt(self, letter: DeadLetter) -> str | None:
        """Why a replay could repeat an effect, if it could."""
        return letter.doubt(await self._ledger.generation(), self._keys.known_until(letter.call))

    async def lineage_of_replay(self, letter: DeadLetter) -> Lineage:
        generation, until = await self._ledger.generation(), self._keys.known_until(letter.call)
        return letter.lineage_of_replay(generation, until)

    async def params_of(self, letter: DeadLetter, by: float) -> Any:
        return msgspec.json.decode(await self._payloads.unpack(letter.call.params, by))

    async def from_audit(self, wanted: CallFilter, limit: int, after: Position | None) -> Page:
        """The newest records, or the first ones `after` a position."""
        await self._auditor.flush()
        until = time.monotonic() + SEARCH_FOR
        page = await search(self._log, wanted, limit, after, backwards=after is None)
        while page.more and len(page.entries) < limit and time.monotonic() < until:
            room = limit - len(page.entries)
            further = await search(self._log, wanted, room, page.cursor, backwards=after is None)
            page = Page(further.cursor, page.end, page.entries + further.entries, further.more)
        return page

    async def record_of(self, call_id: str, ended: float = 0.0) -> AuditRecord | None:
        """The call's end, or else its start. The search gives up after a few seconds."""
        if not (letter := await self.letters.get(call_id)):
            return await self._logged(call_id, ended)
        # Only the audit log has the evidence of a chain that ran in several groups of workers.
        if has_withheld(letter.outcome):
            entry = await self._logged(call_id, letter.outcome.ended)
            if entry and is_ending(entry):
                return entry
        return await self._from_letter(letter, with_large_arguments=True)

    async def _logged(self, call_id: str, ended: float) -> AuditRecord | None:
        await self._auditor.flush()
        kept, start = await self._log.sequences(), None
        began, wanted = began_at(call_id), Filter(call_id=call_id)
        # On a busy bus, the margin for other clocks would take longer to read than the rest.
        likely = Position(await self._log.seek((ended or began) - _CLOCK_SKEW, kept))
        for backwards in (False, True):
            cursor, more, until = likely, True, time.monotonic() + SEARCH_FOR
            while more and time.monotonic() < until:
                page = await search(self._log, wanted, 1, cursor, backwards)
                cursor, more = page.cursor, page.more
                for entry in page.entries:
                    if is_ending(entry):
                        return entry
                    start = entry if entry.kind == "start" else start
        return start

    async def between(
        self, since: float, until: float, is_wanted: Callable[[AuditRecord], bool], stop_at: float
    ) -> tuple[list[AuditRecord], bool]:
        """The records stored in that time, without arguments and attempts, and whether that is all.

        It reads no other part of the log, and stops when the monotonic clock reaches `stop_at`.
        """
        await self._auditor.flush()
        kept, found = await self._log.sequences(), list[AuditRecord]()
        start = await self._log.seek(since - _CLOCK_SKEW, kept)
        async for _, batch in self._log.batches(range(start, await self._log.seek(until, kept))):
            if time.monotonic() > stop_at:
                return found, False
            wanted = filter(is_wanted, self._log.entries(batch) if batch else ())
            found += (replace(each, arguments=NO_JSON, attempts=()) for each in wanted)
        return found, True

    async def has_record(self, call_id: str) -> bool:
        """Whether the log has one from near the call's start. It looks no further than a page."""
        await self._auditor.flush()
        likely = await self._log.seek(began_at(call_id) - _CLOCK_SKEW, await self._log.sequences())
        page = await search(self._log, Filter(call_id=call_id), 1, Position(likely), False)
        return bool(_of_call(page, call_id))

    async def action_during(
        self, call_id: str, ended: float, action: str, object_id: str
    ) -> tuple[AuditRecord | None, bool]:
        """An operator's action while a call was under way, and whether the log is certain."""
        kept, began = await self._log.sequences(), began_at(call_id)
        wanted = Filter(kind="action", call_id=object_id, since=began - _CLOCK_SKEW)
        cursor = Position(await self._log.seek(ended + _CLOCK_SKEW, kept))
        more, until = True, time.monotonic() + SEARCH_FOR
        while more and time.monotonic() < until:
            page = await search(self._log, wanted, 100, cursor, backwards=True, with_endings=True)
            cursor, more = page.cursor, page.more
            tried = (each for each in _of_call(page, object_id) if each.action == action)
            if found := [each for each in tried if each.outcome != REFUSED]:
                return found[-1], True
        reaches_back = kept.start <= 1 or await self._log.seek(began, kept) > kept.start
        return None, reaches_back and not more

    async def from_letters(self, wanted: CallFilter, since: float, limit: int) -> list[AuditRecord]:
        """A call whose bridge has died ends with a dead letter, and no record."""
        if wanted.state not in (None, CallState.FAILED, CallState.CANCELLED):
            return []
        letters = await self.letters.latest(since - SLACK, limit)
        found = [await self._from_letter(each, with_large_arguments=False) for each in letters]
        return [each for each in found if each.time >= since and wanted.matches(each, each.time)]

    async def from_ledger(self, start: AuditRecord) -> AuditRecord:
        """The end of a call whose bridge recorded only its `start`, if a worker noted it."""
        for tool in self._catalog.known_as(start.tool):
            if tool.link.version == start.version:
                links, hop = (tool.link,), Hop(0, start.time)
                call = Call(start.call_id, start.tool, links, hop, Payload(), 0, "", start.caller)
                outcome = (await self._ledger.read_latest(call)).record
                if isinstance(outcome, Outcome):
                    entry = entries.end("call", call, None, outcome)
                    entry.time, entry.bridge = outcome.ended, start.bridge
                    entry.arguments, entry.trace_id = start.arguments, start.trace_id
                    entry.parent, entry.replay_of = start.parent, start.replay_of
                    return entry
        return start

    async def _from_letter(self, letter: DeadLetter, with_large_arguments: bool) -> AuditRecord:
        params = None
        if with_large_arguments or not letter.call.params.key:
            with contextlib.suppress(PayloadGoneError, BrokerError):
                params = await self.params_of(letter, by=0)
        entry = entries.end("call", letter.call, params, letter.outcome)
        entry.time, entry.bridge = letter.outcome.ended, letter.call.bridge
        return entry
