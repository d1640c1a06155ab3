"""What a hook did to a call, as the call carries it to the audit log."""

from enum import StrEnum

from toolbus.model.codec import Record


class Did(StrEnum):
    REFUSED = "refused"
    FAILED = "failed"
    ANSWERED = "answered"
    CHANGED_ARGUMENTS = "changed_arguments"
    ASKED_FOR_APPROVAL = "asked_for_approval"
    DROPPED_FALLBACK = "dropped_fallback"
    CHANGED_RESULT = "changed_result"


class HookMark(Record):
    hook: str
    did: Did
    fallback: str = ""
    """The one that it dropped."""
