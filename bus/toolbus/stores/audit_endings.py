"""How what began has ended. An `action` or a `start` is stored first, so a later record says it."""

from toolbus.model.audit import DONE, REFUSED, AuditRecord
from toolbus.model.errors import Kind
from toolbus.stores.audit import AuditLog

LOOK_AHEAD = 256
"""How many batches after a beginning are read for its ending, beside those of the page."""
_RECORDED_AFTERWARDS = ("withhold", "reload", "restore")
_NO_RESULT = "No result was found. It may be under way, or its bridge stopped or is an older one."


class Endings:
    """Those that one search has come across. It reads further only for one that it lacks."""

    def __init__(self, log: AuditLog, stop: int) -> None:
        self._log = log
        self._stop = stop
        self._unread = 0
        self._ended_calls: set[str] = set()
        self._results: dict[tuple[str, int], AuditRecord] = {}
        self._turned_away: dict[tuple[str, int, str, str], AuditRecord] = {}

    def note(self, sequence: int, entries: list[AuditRecord]) -> None:
        self._unread = max(self._unread, sequence + 1)
        for entry in entries:
            if entry.action_number:
                self._results[entry.bridge, entry.action_number] = entry
            elif entry.kind in ("call", "refusal"):
                self._ended_calls.add(entry.call_id)
            elif entry.kind == "turned_away":
                self._turned_away[entry.bridge, entry.number, entry.caller, entry.action] = entry

    async def complete_action(self, action: AuditRecord, sequence: int) -> None:
        """Give it its outcome. Without evidence, that is unknown."""
        if action.action in _RECORDED_AFTERWARDS:
            action.outcome = DONE
            return
        while not (result := self._result_of(action)):
            if not await self._read_on(sequence):
                action.outcome, action.message = Kind.OUTCOME_UNKNOWN.value, _NO_RESULT
                return
        action.outcome, action.message = result.outcome or REFUSED, result.message
        action.tool = action.tool or result.tool

    async def complete_start(self, start: AuditRecord, sequence: int) -> None:
        while start.call_id not in self._ended_calls:
            if not await self._read_on(sequence):
                start.end_missing = True
                return

    def _result_of(self, action: AuditRecord) -> AuditRecord | None:
        if result := self._results.get((action.bridge, action.number)):
            return result
        # An older bridge records only a refusal, which names no action. Its next record can be one.
        what = f"{action.action} {action.call_id or action.tool}"
        return self._turned_away.get((action.bridge, action.number + 1, action.caller, what))

    async def _read_on(self, began: int) -> bool:
        """Read a few more batches, unless there are none within reach of the sequence `began`."""
        some = range(self._unread, min(self._stop, began + 1 + LOOK_AHEAD))[: self._log.AT_ONCE]
        async for sequence, batch in self._log.batches(some):
            self.note(sequence, self._log.entries(batch) if batch else [])
        return bool(some)
