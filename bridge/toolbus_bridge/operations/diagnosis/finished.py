"""Finds the records of calls that have ended: in the audit log, dead letters and the ledger."""

import contextlib
import time
from dataclasses import dataclass

import msgspec

from toolbus.bus import Bus
from toolbus.model.envelopes import Call, Hop, Outcome, Payload, began_at
from toolbus.model.errors import BrokerError, Kind
from toolbus.stores.audit import AuditRecord
from toolbus.stores.audit_search import SLACK, Filter, Page, Position, search
from toolbus.stores.dead_letters import DeadLetter
from toolbus.stores.payloads import PayloadGoneError
from toolbus_bridge.catalog.directory import Directory
from toolbus_bridge.observers.audit import entries
from toolbus_bridge.operations.diagnosis.views import CallState

ENDINGS = ("call", "refusal")
_SEARCH_FOR = 1.5
_CLOCK_SKEW = 1.0


def state_of(entry: AuditRecord) -> CallState:
    if entry.kind not in ENDINGS:
        return CallState.UNKNOWN
    if entry.outcome == "success":
        return CallState.SUCCEEDED
    return CallState.CANCELLED if entry.outcome == Kind.CANCELLED else CallState.FAILED


@dataclass(frozen=True)
class CallFilter(Filter):
    """Matches the ends of calls."""

    state: CallState | None = None

    def takes(self, caller: str, *tools: str) -> bool:
        """Whether a call under way matches the caller and the tool."""
        return self.caller in ("", caller) and (not self.tool or any(map(self._is_tool, tools)))

    def matches(self, entry: AuditRecord, stored: float) -> bool:
        return (
            entry.kind in ENDINGS
            and self.state in (None, state_of(entry))
            and super().matches(entry, stored)
        )


async def from_audit(bus: Bus, wanted: CallFilter, limit: int, after: Position | None) -> Page:
    """The newest records, or the first ones `after` a position."""
    until = time.monotonic() + _SEARCH_FOR
    page = await search(bus.audit, wanted, limit, after, backwards=after is None)
    while page.more and len(page.entries) < limit and time.monotonic() < until:
        room = limit - len(page.entries)
        further = await search(bus.audit, wanted, room, page.cursor, backwards=after is None)
        page = Page(further.cursor, page.end, page.entries + further.entries, further.more)
    return page


async def record_of(bus: Bus, call_id: str) -> AuditRecord | None:
    """The call's end, or else its start. The search gives up after a few seconds."""
    kept, start = await bus.audit.sequences(), None
    began, wanted = began_at(call_id), Filter(call_id=call_id)
    # On a busy bus, the margin for other clocks would take longer to read than the rest.
    likely = Position(await bus.audit.seek(began - _CLOCK_SKEW, kept))
    for backwards in (False, True):
        cursor, more, until = likely, True, time.monotonic() + _SEARCH_FOR
        while more and time.monotonic() < until:
            page = await search(bus.audit, wanted, 1, cursor, backwards)
            cursor, more = page.cursor, page.more
            for entry in page.entries:
                if entry.kind in ENDINGS:
                    return entry
                start = entry if entry.kind == "start" else start
    return start


async def from_letter(
    bus: Bus, letter: DeadLetter, with_large_arguments: bool = True
) -> AuditRecord:
    params = None
    if with_large_arguments or not letter.call.params.key:
        with contextlib.suppress(PayloadGoneError, BrokerError):
            params = msgspec.json.decode(await bus.payloads.unpack(letter.call.params, by=0))
    entry = entries.end("call", letter.call, params, letter.outcome)
    entry.time, entry.bridge = letter.outcome.ended, letter.call.bridge
    return entry


async def from_letters(bus: Bus, wanted: CallFilter, since: float, limit: int) -> list[AuditRecord]:
    """A call whose bridge has died ends with a dead letter, and no record."""
    if wanted.state not in (None, CallState.FAILED):
        return []
    letters = await bus.dead_letters.latest(since - SLACK, limit)
    found = [await from_letter(bus, letter, with_large_arguments=False) for letter in letters]
    return [each for each in found if each.time >= since and wanted.matches(each, each.time)]


async def from_ledger(bus: Bus, directory: Directory, start: AuditRecord) -> AuditRecord:
    """The end of a call whose bridge recorded only its `start`, if a worker noted it."""
    for tool in directory.known:
        if (tool.link.tool, tool.link.version) == (start.tool, start.version):
            hop = Hop(0, start.time)
            call = Call(
                start.call_id, start.tool, (tool.link,), hop, Payload(), 0, "", start.caller
            )
            outcome = (await bus.ledger.read_latest(call)).record
            if isinstance(outcome, Outcome):
                entry = entries.end("call", call, None, outcome)
                entry.time, entry.bridge = outcome.ended, start.bridge
                entry.arguments, entry.trace_id = start.arguments, start.trace_id
                return entry
    return start
