"""The latest failures that the audit log leaves out, which only this bridge's memory holds."""

from collections import deque

from toolbus.model.audit import AuditRecord
from toolbus.model.envelopes import Call, Outcome
from toolbus_bridge.model.events import Events
from toolbus_bridge.observers.audit import entries
from toolbus_bridge.observers.audit.end_records import EndRecords

MAX_KEPT = 500


def recent_failures(events: Events) -> deque[AuditRecord]:
    """A list that keeps itself up to date."""
    records: deque[AuditRecord] = deque(maxlen=MAX_KEPT)
    EndRecords(events, _is_unaudited_failure, records.append)
    return records


def _is_unaudited_failure(call: Call, outcome: Outcome) -> bool:
    return entries.has_failed(call, outcome) and not entries.has_end(call, outcome)
