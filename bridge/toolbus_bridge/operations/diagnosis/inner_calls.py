"""Finds the inner calls of one call: those under way, and those on record while it lasted."""

import time
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from toolbus.concurrency.bulk_reads import in_batches
from toolbus.model.audit import AuditRecord
from toolbus.model.call_ids import CALL_ID, began_at
from toolbus.model.lineage import MAX_STEPS
from toolbus.stores.audit_search import SLACK
from toolbus_bridge.model.results import timestamp
from toolbus_bridge.operations.diagnosis import call_views, nesting
from toolbus_bridge.operations.diagnosis.call_views import CallDetail, CallSummary, TimelineEvent
from toolbus_bridge.operations.diagnosis.calls import LIVE, CallInspector
from toolbus_bridge.operations.diagnosis.finished import (
    SEARCH_FOR,
    CallState,
    FinishedCalls,
    is_ending,
    one_for_each_call,
)

_MOST_LISTED = 2 * MAX_STEPS
"""A step that is run again is a further call."""
_MOST_RUNS = 10
_CUT_SHORT = "The search of the audit log was cut short, so inner calls may be missing."


class Run(NamedTuple):
    """A call, as far as it takes to find its inner calls."""

    id: str
    caller: str
    ended: float
    replay_of: str


class Found(NamedTuple):
    calls: list[CallSummary]
    warnings: list[str]


@dataclass
class InnerCallFinder:
    _calls: CallInspector
    _finished: FinishedCalls

    async def add_to(self, call: CallDetail) -> CallDetail:
        """Give a call its inner calls, its wait for them, and its parent's tool."""
        if call.parent:
            parent = await self._calls.find(call.parent)
            call.parent_tool = parent.tool if parent else None
        if not CALL_ID.fullmatch(call.id):  # It is a request for approval.
            return call
        has_ended = call.state not in (*LIVE, CallState.UNKNOWN)
        ended = began_at(call.id) + call.seconds if has_ended else time.time()
        run = Run(call.id, call.caller, ended, call.replay_of or "")
        inner, call.warnings = await self.of(run)
        live = [each for each in inner if each.state in LIVE]
        own, *live = nesting.with_waits([call, *live])
        if own is not call:
            call.state, call.why = own.state, own.why
            call.cause, call.advice = own.cause, own.advice
            now = timestamp(time.time())
            call.timeline.append(TimelineEvent(time=now, what="waiting", text=call.cause))
        explained = {each.id: each for each in live}
        call.inner_calls = [explained.get(each.id, each) for each in inner]
        return call

    async def of(self, run: Run) -> Found:
        """Also those of the calls that `run` replays, whose answers it is given."""
        # A call that ends between these two reads is in both, and not in neither.
        live, remembered, warnings = await self._calls.inner_under_way(run.caller, began_at(run.id))
        runs, records, is_whole = await self._on_record(run)
        known = one_for_each_call([*remembered, *records])
        summaries = {e.call_id: call_views.of_record(e, False, False) for e in known.values()}
        summaries |= {e.id: e for e in live if e.id not in known or not is_ending(known[e.id])}
        found = nesting.below(runs, summaries.values())
        if not is_whole:
            warnings.append(_CUT_SHORT)
        if len(found) > _MOST_LISTED:
            warnings.append(f"Only the first {_MOST_LISTED:,} of {len(found):,} are listed.")

        async def completed(call: CallSummary) -> CallSummary:
            """Its end is not in the log if it has outlived its parent, or its own bridge."""
            if call.state is not CallState.UNKNOWN:
                return call
            entry = await self._finished.from_ledger(known[call.id])
            return replace(call_views.of_record(entry, False, False), depth=call.depth)

        return Found(await in_batches(completed, found[:_MOST_LISTED]), warnings)

    async def _on_record(self, run: Run) -> tuple[set[str], list[AuditRecord], bool]:
        """The ids of the runs, their caller's inner calls during each, and whether that is all."""
        runs, records, stop_at = set[str](), [], time.monotonic() + SEARCH_FOR
        caller = run.caller

        def is_inner(entry: AuditRecord) -> bool:
            return bool(entry.parent) and entry.caller == caller

        while True:
            found, is_whole = await self._finished.between(
                began_at(run.id), run.ended + SLACK, is_inner, stop_at
            )
            runs.add(run.id)
            records += found
            if not (is_whole and run.replay_of) or len(runs) == _MOST_RUNS:
                return runs, records, is_whole and not run.replay_of
            run = await self._replayed_by(run)

    async def _replayed_by(self, replay: Run) -> Run:
        entry = await self._finished.record_of(replay.replay_of)
        ended = entry.time if entry and is_ending(entry) else began_at(replay.id)
        return Run(replay.replay_of, replay.caller, ended, entry.replay_of if entry else "")
