"""What the bridge writes to the audit log."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable, Mapping
from functools import partial

from msgspec.structs import astuple

from toolbus.model.audit import DONE, AuditRecord
from toolbus.model.envelopes import TOOLS_CALL, Call
from toolbus.model.errors import BrokerError, FullError, Kind
from toolbus.model.hook_marks import Did
from toolbus.model.names import RESULT_READER
from toolbus.model.policy import CONFIRMED, CONFIRMED_ONCE
from toolbus.model.recent import Recent
from toolbus.stores.audit import AuditLog
from toolbus.stores.disk import Disk
from toolbus_bridge.model.action_result import ActionResult
from toolbus_bridge.model.events import (
    Events,
    Hooked,
    LetGo,
    ResultRead,
    Started,
    UnknownToolCalled,
)
from toolbus_bridge.model.request import Request
from toolbus_bridge.observers.audit import actions, entries, excerpts
from toolbus_bridge.observers.audit.backlog import Backlog
from toolbus_bridge.observers.audit.end_records import EndRecords
from toolbus_bridge.observers.audit.floods import Floods
from toolbus_bridge.observers.audit.sums import Sums

log = logging.getLogger(__name__)

_MOST_SUMS, _LAST_WAIT = 50, 900.0
_MAKES_ROOM = "drop"


class Auditor:
    def __init__(
        self,
        events: Events,
        audit_log: AuditLog,
        process: str,
        disk: Disk,
        is_read_only: Callable[[str], bool],
    ) -> None:
        self._disk = disk
        self._is_read_only = is_read_only
        self._backlog = backlog = Backlog(audit_log, process, count=partial(disk.add, "audit"))
        self._sums = Sums(backlog.add, _MOST_SUMS, _LAST_WAIT)
        self._floods = Floods(self._keep)
        EndRecords(events, entries.has_end, self._keep, backlog.count_dropped)
        events.on(Started, self._on_started)
        self._hooked: Recent[object, None] = Recent(20_000)
        events.on(Hooked, self._on_hooked)
        events.on(LetGo, self._on_let_go)
        events.on(ResultRead, self._on_result_read)
        events.on(UnknownToolCalled, self._on_unknown_tool)

    async def admit(self, request: Request, call: Call) -> None:
        """Record the start of a call that needed a decision. Raises BrokerError."""
        if entries.has_start(call):
            entry = entries.start(call, request.whole)
            # A spent approval is soon forgotten, so this is the lasting proof of who gave it.
            was_asked = any(each.did is Did.ASKED_FOR_APPROVAL for each in call.hooks)
            if (entry.risk or 0) >= CONFIRMED or was_asked:
                await self._backlog.store(entry)
            else:
                self._backlog.add(entry)

    def turn_away(self, who: str, what: str, reason: str) -> None:
        """A request had no valid credentials, lacked a role, or named no tool."""
        self._floods.note(who, what, reason)

    async def act(self, who: str, action: str, details: Mapping[str, object]) -> AuditRecord:
        """Record an action with no result, as for what has happened already. Raises BrokerError."""
        entry = actions.beginning(who, action, details)
        try:
            await self._backlog.store(entry)
        except FullError:
            if action != _MAKES_ROOM:
                raise
            # Otherwise nothing could ever be dropped from a broker that is full.
            log.warning("%s drops %s, which is recorded once there is room.", who, entry.call_id)
            self._backlog.add(entry)
        return entry

    @contextlib.asynccontextmanager
    async def acting(
        self, who: str, action: str, details: Mapping[str, object], named: str = ""
    ) -> AsyncIterator[ActionResult]:
        """Record an action before the block runs, and its result after. Raises BrokerError.

        The result is never summed up, since the action has a record of its own already.
        """
        began, result = await self.act(who, action, details), ActionResult()
        try:
            yield result
        except BaseException as error:
            if result.outcome == DONE:
                result.outcome = Kind.OUTCOME_UNKNOWN
                result.message = f"It was cut short by {type(error).__name__}."
            raise
        finally:
            self._backlog.add(actions.ending(began, result, named))

    async def flush(self) -> None:
        """Try to store the records that wait, so that a search finds them."""
        with contextlib.suppress(BrokerError):  # A broker whose disk is full can still be read.
            await self._backlog.flush()

    async def run(self) -> None:
        """Store records as they come."""
        await asyncio.gather(self._backlog.run(), self._floods.run(), self._sums.run())

    async def close(self) -> None:
        """Store what is left."""
        self._floods.flush()
        self._sums.flush()
        await self._backlog.close()

    def _keep(self, entry: AuditRecord) -> None:
        """While the log is short of room, what has changed nothing is only counted."""
        usage = self._disk.usage["audit"]
        if usage.takes_reads((entry.tool, entry.caller)) or not self._changed_nothing(entry):
            self._backlog.add(entry)
        elif entry.kind == "turned_away":
            self._sums.add(entry)
        else:
            one = AuditRecord(entry.time, "summary", entry.caller, tool=entry.tool, count=1)
            one.outcome = entry.outcome
            self._sums.add(one)

    def _changed_nothing(self, entry: AuditRecord) -> bool:
        if entry.kind != "call":
            return True
        tools = (entry.tool, *(attempt.tool for attempt in entry.attempts))
        is_read = entry.method != TOOLS_CALL or all(map(self._is_read_only, tools))
        return is_read and (entry.risk or 0) < CONFIRMED_ONCE and not entry.decision

    def _on_started(self, started: Started) -> None:
        if not started.call.decision and entries.has_start(started.call):
            self._backlog.add(entries.start(started.call, started.request.whole))

    def _on_hooked(self, hooked: Hooked) -> None:
        """Polls and repeats add nothing while the hooks do the same."""
        if (key := (hooked.answer.call.id, *map(astuple, hooked.marks))) not in self._hooked:
            self._hooked.put(key, None)
            params = hooked.request.whole if hooked.request else None
            self._keep(entries.hooked(hooked.answer, hooked.marks, params))

    def _on_let_go(self, let_go: LetGo) -> None:
        """Nobody may ever ask for its outcome, so this may be its only record."""
        if entries.is_audited(call := let_go.call) and not entries.has_start(call):
            self._backlog.add(entries.start(call, entries.given(call, let_go.params)))

    def _on_result_read(self, read: ResultRead) -> None:
        """The call that gave the result has its own record, so its pages are only counted."""
        caller = excerpts.text(read.caller, entries.MAX_NAME)
        one = AuditRecord(time.time(), "summary", caller, tool=RESULT_READER, count=1)
        one.outcome = read.outcome
        self._sums.add(one)

    def _on_unknown_tool(self, called: UnknownToolCalled) -> None:
        self.turn_away(called.caller, f"{TOOLS_CALL} {called.name}", "There is no such tool.")
