"""The two records of an operator's action: one before anything changes, and one with its result."""

import time
from collections.abc import Mapping

from toolbus.model.audit import REFUSED, AuditRecord
from toolbus_bridge.model.action_result import ActionResult
from toolbus_bridge.observers.audit import excerpts
from toolbus_bridge.observers.audit.entries import MAX_MESSAGE, MAX_NAME


def beginning(who: str, action: str, details: Mapping[str, object]) -> AuditRecord:
    entry = AuditRecord(time.time(), "action", _name(who), action=_name(action))
    entry.tool, entry.call_id = _name(details.get("tool")), _name(details.get("id"))
    entry.arguments, entry.arguments_bytes = excerpts.arguments(dict(details), ())
    return entry


def ending(began: AuditRecord, result: ActionResult, named: str) -> AuditRecord:
    """It stands alone, since whoever follows the log has had the first record already."""
    entry = AuditRecord(
        time.time(),
        "result",
        began.caller,
        tool=began.tool or _name(result.tool),
        call_id=began.call_id,
        arguments=began.arguments,
        outcome=result.outcome,
        message=excerpts.text(result.message, MAX_MESSAGE),
        action=began.action,
        action_number=began.number,
    )
    if result.outcome == REFUSED:
        entry.kind, entry.count = "turned_away", 1
        entry.action = _name(f"{began.action} {named}".rstrip())
    return entry


def _name(value: object) -> str:
    return excerpts.text(value, MAX_NAME) if isinstance(value, str) else ""
