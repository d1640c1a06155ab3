"""List calls, explain one, and cancel one, whichever bridge has it."""

import asyncio
import contextlib
import time
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from msgspec import Struct

from toolbus.broker.inquiries import Live
from toolbus.broker.signals import AskBridges
from toolbus.concurrency.background import Background
from toolbus.concurrency.bulk_reads import in_batches
from toolbus.model.audit import AuditRecord
from toolbus.model.call_ids import CALL_ID
from toolbus.model.envelopes import Link
from toolbus.model.errors import BrokerError
from toolbus.stores.audit_search import Position
from toolbus.stores.queues.queue import Queue
from toolbus.stores.queues.reader import Queued
from toolbus_bridge.access.approval_waits import Waiting, Waits
from toolbus_bridge.access.approvals import Approval, Approvals, Status
from toolbus_bridge.calls.tracking.followers import Followers
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.model.results import timestamp
from toolbus_bridge.observers.audit import excerpts
from toolbus_bridge.operations.diagnosis import call_views, nesting, waiting
from toolbus_bridge.operations.diagnosis.audit_facts import with_audit_facts
from toolbus_bridge.operations.diagnosis.call_views import CallDetail, CallSummary
from toolbus_bridge.operations.diagnosis.estimates import Estimator, limit_of
from toolbus_bridge.operations.diagnosis.finished import (
    CallFilter,
    CallState,
    FinishedCalls,
    one_for_each_call,
)
from toolbus_bridge.operations.diagnosis.live_calls import FoundCalls, Holdings, LiveCallFinder

LIVE = (CallState.WAITING, CallState.RUNNING)
_RECORDED_WITHIN = 0.15
"""Another bridge holds its records back for a moment, to send them in a batch."""
_CANCEL_PATIENCE = 3.0
_BADGES: dict[waiting.Why | None, str] = {
    waiting.Why.SLOTS: "no free slot",
    waiting.Why.CONCURRENCY: "at its limit",
    waiting.Why.TURN: "awaits a turn",
    waiting.Why.CALLER_RATE: "caller's rate",
    waiting.Why.INNER_CALL: "awaits a step",
}
"""What the console calls these reasons, so that a search for a row's badge finds it."""


class Cursor(NamedTuple):
    position: Position
    """In the audit log."""
    time: float
    """For the failures that bridges only remember."""

    def __str__(self) -> str:
        return f"{self.position}.{round(self.time * 1000)}"


class CallList(Struct, kw_only=True):
    """The calls that match."""

    live: list[CallSummary]
    """Oldest first, but an inner call follows its parent."""
    finished: list[CallSummary]
    """Newest first."""
    waiting: int
    running: int
    """These two count all that match, whatever `state`, `kind` and the limit leave out."""
    more: bool
    """Further finished calls may match: older ones, or with a cursor newer ones."""
    cursor: str
    """With this, the next answer has only the calls that finished after this one."""
    warnings: list[str] = []
    """What this answer may lack, and why. With any, the counts may be too low."""


def _is_found(wanted: CallFilter, call: CallSummary, holdings: Holdings) -> bool:
    """Whether a call under way passes the filters."""
    link, badge = call.served_by or call.tool, (call.state, call.why, _BADGES.get(call.why))
    return (
        wanted.takes(call.caller, call.tool, link)
        and (not wanted.worker or call.id in holdings.by_worker[wanted.worker])
        and wanted.keywords.match(call.id, call.tool, link, call.caller, call.cause, *badge)
    )


def _with_inner_calls(wanted: list[Live], calls: FoundCalls) -> list[Live]:
    """A filter may leave out the inner calls that say why one of `wanted` waits."""
    ids, callers = {each.id for each in wanted}, {each.caller for each in wanted}
    return [e for e in calls.live.values() if e.id in ids or (e.parent and e.caller in callers)]


@dataclass
class CallInspector:
    _finder: LiveCallFinder
    _finished: FinishedCalls
    _followers: Followers
    _catalog: LocalCatalog
    _approvals: Approvals
    _waits: Waits
    _queue: Queue
    _background: Background
    _trace_url: str
    _estimator: Estimator

    async def matching(self, wanted: CallFilter, limit: int, cursor: Cursor | None) -> CallList:
        now = round(time.time(), 3)
        calls = await self._finder.ask_bridges(AskBridges(since=cursor.time if cursor else 0))
        await self._finder.add_unfollowed(calls, wanted.tool)
        taken = [e for e in calls.live.values() if wanted.takes(e.caller, e.tool, e.link)]
        pending = await self._pending(wanted.caller, calls)
        under_way = await self._under_way(calls, _with_inner_calls(taken, calls))
        remembered = [each for each in calls.failed if each.time <= now]
        ended, position, more = await self._ended(wanted, limit, cursor, remembered)
        over = {each.call_id for each in ended}
        live = nesting.with_waits([e for e in (*under_way, *pending) if e.id not in over])
        live = [each for each in live if _is_found(wanted, each, calls.holdings)]
        running = sum(each.state is CallState.RUNNING for each in live)
        shown = [each for each in live if not wanted.outcome and wanted.state in (None, each.state)]
        return CallList(
            live=nesting.nested(sorted(shown, key=lambda each: (each.began, each.id))[:limit]),
            finished=await in_batches(self._summary, ended),
            waiting=len(live) - running,
            running=running,
            more=more,
            cursor=str(Cursor(position, now)),
            warnings=calls.warnings,
        )

    async def inner_under_way(
        self, caller: str, since: float
    ) -> tuple[list[CallSummary], list[AuditRecord], list[str]]:
        """A caller's inner calls: those under way, and failures that bridges only remember.

        The last part is the warnings.
        """
        calls = await self._finder.ask_bridges(AskBridges(since=since))
        await self._finder.add_unfollowed(calls, "")
        inner = [each for each in calls.live.values() if each.parent and each.caller == caller]
        pending = [each for each in await self._pending(caller, calls) if each.parent]
        live = await self._under_way(calls, inner) if inner else []
        return [*live, *pending], [each for each in calls.failed if each.parent], calls.warnings

    async def ids_for(self, tail: str) -> set[str]:
        """Ids among which to look for one with this tail: all at hand, or else from the log."""
        calls = await self._finder.ask_bridges(AskBridges())
        await self._finder.add_unfollowed(calls, "")
        ids = {*calls.live, *await self._finished.letters.ids()}
        ids.update(each.call_id for each in calls.failed)
        ids.update(each.id for each in await self._pending("", calls))
        if any(each.endswith(tail) for each in ids):
            return ids
        await asyncio.sleep(_RECORDED_WITHIN)
        page = await self._finished.from_audit(CallFilter(call_id=tail), 1, None)
        return {each.call_id for each in page.entries}

    async def find(self, call_id: str, ended: float = 0.0) -> CallDetail | None:
        if not CALL_ID.fullmatch(call_id):
            return await self._of_approval(call_id)
        call = (await self._find(call_id, ended))[0]
        return call and await with_audit_facts(call, self._finished)

    async def cancel(self, call_id: str) -> CallDetail | None:
        """Stop the call, even a started write. Gives the call as it is a moment later."""
        calls = await self._finder.ask_bridges(AskBridges(call_id=call_id, cancel=True))
        if call_id not in calls.live and (queued := (await self._find(call_id))[1]):
            withdrawing = self._background.spawn(self._withdraw(queued))
            await asyncio.wait([withdrawing], timeout=_CANCEL_PATIENCE)
        until, question = time.monotonic() + _CANCEL_PATIENCE, AskBridges(call_id=call_id)
        while call_id in calls.live and time.monotonic() < until:
            await asyncio.sleep(0.05)
            calls = await self._finder.ask_bridges(question)
        return await self.find(call_id)

    async def _withdraw(self, queued: Queued) -> None:
        await self._followers.settle(queued.call, None, cancel=True)
        # A follower deletes only what it has stored itself.
        with contextlib.suppress(BrokerError):
            limit = self._catalog.controls.policy(queued.call.link).concurrency
            await self._queue.delete(queued.call, queued.ticket, limit)

    async def _find(
        self, call_id: str, ended: float = 0.0
    ) -> tuple[CallDetail | None, Queued | None]:
        """The call, and where it is stored if no bridge follows it."""
        calls = await self._finder.ask_bridges(AskBridges(call_id=call_id))
        if call_id in calls.live:
            return await self._live_detail(calls, call_id), None
        entry = calls.failed[0] if calls.failed else await self._finished.record_of(call_id, ended)
        if not entry or entry.kind == "start":
            if queued := await self._finder.find_unfollowed(calls, call_id):
                return await self._live_detail(calls, call_id), queued
            await asyncio.sleep(_RECORDED_WITHIN)
            entry = await self._finished.record_of(call_id)
        if entry and entry.kind == "start":
            entry = await self._finished.from_ledger(entry)
        if not entry:
            return None, None
        return call_views.in_detail(await self._summary(entry), entry, self._trace_url), None

    async def _live_detail(self, calls: FoundCalls, call_id: str) -> CallDetail:
        live = calls.live[call_id]
        if limit_of(live, self._finder.link_of(live)):
            others = await self._finder.ask_bridges(AskBridges(since=time.time()))
            await self._finder.add_unfollowed(others, live.link)
            others.over.pop(call_id, None)
            calls.live, calls.over = others.live | calls.live, others.over
            calls.warnings += others.warnings
        summary = call_views.of_live(live, (await self._explain(calls, [live], call_id))[call_id])
        held = calls.holdings.by_call.get((live.link, call_id))
        entry = live.entry or AuditRecord(0, "start")
        detail = call_views.in_detail(
            summary, entry, self._trace_url, held[1].attempts if held else ()
        )
        detail.bridge, detail.deadline = calls.bridges.get(call_id), timestamp(live.deadline)
        detail.can_cancel, detail.approval = True, entry.approval or None
        return detail

    async def _of_approval(self, approval_id: str) -> CallDetail | None:
        approval = await self._approvals.recall(approval_id)
        if not approval:
            return None
        if approval.spent_on and (call := await self.find(approval.spent_on)):
            call.approval = approval.id
            return call
        wait = await self._waits.read(approval.id)
        summary = call_views.of_approval(approval, "" if wait.task else wait.parent)
        entry = AuditRecord(approval.asked, "start", version=approval.version)
        entry.seconds = summary.seconds
        # Which fields are secret is known only from the tool.
        if approval.can_be_withdrawn and (versions := self._catalog.known_as(approval.tool)):
            sensitive = {name for each in versions for name in each.link.policy.sensitive}
            given = msgspec.json.decode(await self._approvals.arguments(approval))
            entry.arguments = excerpts.arguments(given, sensitive)[0]
        return call_views.in_detail(summary, entry, self._trace_url)

    async def _explain(
        self, calls: FoundCalls, wanted: list[Live], call_id: str = ""
    ) -> dict[str, waiting.Reason]:
        """By call id. It keeps in `calls` only these, and those that may take turns before them."""
        known: dict[tuple[str, ...], Link] = {}
        links: dict[str, Link] = {}
        for live in calls.live.values():
            if (key := (live.link, live.version, live.provider, live.worker)) not in known:
                known[key] = self._finder.link_of(live)
            links[live.id] = known[key]
        ids = {each.id for each in wanted}
        limits = {limit_of(each, links[each.id]) for each in wanted} - {None}
        calls.live = {
            key: live
            for key, live in calls.live.items()
            if key in ids or limit_of(live, links[key]) in limits
        }
        await self._finder.add_holdings(calls, call_id)
        catalog, holdings = self._catalog, calls.holdings
        behind: dict[str, waiting.Reason] = {}
        reasons = {}
        for live in calls.live.values():
            if (link := links[live.id]).queue not in behind:
                pause = catalog.controls.of(link.tool).pause
                behind[link.queue] = waiting.of_queue(catalog, link, holdings, pause)
            reasons[live.id] = waiting.of_call(live, link, holdings, behind[link.queue])
        await self._estimator.add_to(reasons, calls, links)
        return reasons

    async def _under_way(self, calls: FoundCalls, wanted: list[Live]) -> list[CallSummary]:
        reasons = await self._explain(calls, wanted)
        return [call_views.of_live(each, reasons[each.id]) for each in wanted if each.id in reasons]

    async def _pending(self, caller: str, calls: FoundCalls) -> list[CallSummary]:
        """The requests for approval of `caller`, or of anyone."""
        with_calls = {each.caller for each in calls.live.values()}

        async def summary(approval: Approval) -> CallSummary:
            wait = await self._waits.read(approval.id) if approval.caller in with_calls else None
            is_awaited = wait and wait.waiting is Waiting.REQUEST
            return call_views.of_approval(approval, wait.parent if wait and is_awaited else "")

        return [
            await summary(each)
            async for each in self._approvals.each(caller)
            if isinstance(each, Approval) and each.status is Status.PENDING
        ]

    async def _ended(
        self, wanted: CallFilter, limit: int, cursor: Cursor | None, remembered: list[AuditRecord]
    ) -> tuple[list[AuditRecord], Position, bool]:
        """The records, newest first; where to follow the log from; and whether there are more."""
        if wanted.state in LIVE:
            return [], await self._finished.end_of_log(), False
        page = await self._finished.from_audit(wanted, limit, cursor and cursor.position)
        found = [each for each in remembered if wanted.matches(each, each.time)]
        if not cursor:
            since = page.entries[-1].time if len(page.entries) == limit else 0.0
            found = [*await self._finished.from_letters(wanted, since, limit), *found]
        records = one_for_each_call(page.entries).values()
        ended = sorted({e.call_id: e for e in (*found, *records)}.values(), key=lambda e: -e.time)
        if cursor:
            return ended, page.cursor, page.more
        return ended[:limit], page.end, page.more or len(ended) > limit

    async def _summary(self, entry: AuditRecord) -> CallSummary:
        may_have_one = entry.kind == "call" and not entry.served_by
        letter = await self._finished.letters.get(entry.call_id) if may_have_one else None
        doubt = await self._finished.doubt(letter) if letter else None
        return call_views.of_record(entry, letter is not None, doubt is not None)
