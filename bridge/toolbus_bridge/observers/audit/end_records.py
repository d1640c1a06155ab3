"""One record of each request that was refused, and of each call that has ended."""

from collections import deque
from collections.abc import Callable

from toolbus.model.audit import AuditRecord
from toolbus.model.bounds import too_deep
from toolbus.model.envelopes import Call
from toolbus.model.errors import Kind
from toolbus.model.outcomes import Outcome
from toolbus.model.recent import Recent
from toolbus_bridge.model.events import CacheHit, Ended, Events, Refused
from toolbus_bridge.observers.audit import entries

_REMEMBERED = 20_000
_FAILURES_KEPT = 500


class EndRecords:
    def __init__(
        self,
        events: Events,
        is_wanted: Callable[[Call, Outcome], bool],
        keep: Callable[[AuditRecord], None],
        on_loss: Callable[[], object] = bool,
    ) -> None:
        self._is_wanted = is_wanted
        self._keep = keep
        self._on_loss = on_loss
        self._recorded: Recent[tuple[str, Kind | None], None] = Recent(_REMEMBERED)
        events.on(Refused, self._on_refused)
        events.on(Ended, self._on_ended)
        events.on(CacheHit, self._on_hit)

    def _on_refused(self, refused: Refused) -> None:
        request, call, outcome = refused.request, refused.call, refused.outcome
        if not self._is_wanted(call, outcome):
            return
        # These arguments may be what it was refused for.
        try:
            params = {} if too_deep(request.arguments) else request.whole
            record = entries.end("refusal", call, params, outcome)
        except UnicodeError:
            record = entries.end("refusal", call, None, outcome)
        self._keep(record)

    def _on_ended(self, ended: Ended) -> None:
        call, outcome = ended.call, ended.outcome
        if ended.is_second_hand or not self._is_wanted(call, outcome):
            return
        if (call.kept or ended.adopted) and not self._is_news(call, outcome):
            return
        try:
            record = entries.end("call", call, entries.given(call, ended.params), outcome)
        except Exception:
            self._on_loss()
            raise
        record.adopted = ended.adopted
        self._keep(record)

    def _on_hit(self, hit: CacheHit) -> None:
        self._on_ended(Ended(hit.call, hit.params, hit.outcome, adopted=False))

    def _is_news(self, call: Call, outcome: Outcome) -> bool:
        key = (call.id, None if outcome.answer else outcome.failure.kind)
        if key in self._recorded:
            return False
        self._recorded.put(key, None)
        return True


def recent_failures(events: Events) -> deque[AuditRecord]:
    """The latest failures that the audit log leaves out, in a list that keeps itself up to date."""
    records: deque[AuditRecord] = deque(maxlen=_FAILURES_KEPT)
    EndRecords(events, _is_unaudited_failure, records.append)
    return records


def _is_unaudited_failure(call: Call, outcome: Outcome) -> bool:
    return entries.has_failed(call, outcome) and not entries.has_end(call, outcome)
