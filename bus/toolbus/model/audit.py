"""What the audit log says about a call, or about an operator's action."""

import msgspec

from toolbus.model.codec import Record
from toolbus.model.hook_marks import HookMark
from toolbus.model.outcomes import Attempt, Failure
from toolbus.model.payload import NO_JSON

GAPS = ("dropped", "unreadable")
KINDS = ("call", "start", "refusal", "hook", "summary", "turned_away", "action", "result", *GAPS)
DONE, REFUSED = "done", "refused"
"""Outcomes of an action. Its other two are the error kinds `failed` and `outcome_unknown`."""


class AuditRecord(Record, gc=False):
    """One audit record. docs/reference/audit-records.md describes the fields."""

    time: float
    kind: str
    caller: str = ""
    method: str = ""
    tool: str = ""
    version: str = ""
    call_id: str = ""
    risk: int | None = None
    arguments: msgspec.Raw = NO_JSON
    arguments_bytes: int = 0
    decision: str = ""
    decided_by: str = ""
    trace_id: str = ""
    outcome: str = ""
    message: str = ""
    served_by: str = ""
    served_version: str = ""
    seconds: float | None = None
    cost: float | None = None
    attempts: tuple[Attempt, ...] = ()
    attempts_left_out: int = 0
    failures: tuple[Failure, ...] = ()
    adopted: bool = False
    cached: bool = False
    action: str = ""
    count: int = 0
    bridge: str = ""
    number: int = 0
    approval: str = ""
    replayed_by: str = ""
    replay_of: str = ""
    action_number: int = 0
    hooks: tuple[HookMark, ...] = ()
    parent: str = ""
    end_missing: bool = False
    """A search sets this, as it does the outcome of an `action`. Neither is stored."""
    safe: bool | None = None
    """Of a failure: whether a repeat is safe. Older records lack it, and the API leaves it out."""
