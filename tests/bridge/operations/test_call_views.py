"""Whether a failed call may have taken effect is told by its record's codes."""

import msgspec
import pytest

from toolbus.model.audit import AuditRecord
from toolbus.model.call_ids import new_call_id
from toolbus.model.envelopes import Call, Link
from toolbus.model.errors import Kind
from toolbus.model.outcomes import Failure, Hop
from toolbus.model.payload import Payload
from toolbus.model.policy import Policy
from toolbus_bridge.observers.audit import entries
from toolbus_bridge.operations.diagnosis.call_views import of_record

IN_DOUBT = "pay broke; it may have taken effect, so check that before you call it again."
HARMLESS = "pay broke; a repeat would do no harm; try again later."


def cause(stored):
    return of_record(msgspec.json.decode(stored, type=AuditRecord), False, False).cause


def recorded(failure):
    links = (Link("pay", "1.0.0", Policy(), {}),)
    call = Call(new_call_id(), "pay", links, Hop(0, 0), Payload(), 0, "", "agent")
    return msgspec.json.encode(
        entries.end("call", call, {}, call.given_up(failure, [], call.accepted))
    )


@pytest.mark.parametrize("kind", [Kind.FAILED, Kind.OUTCOME_UNKNOWN])
def test_a_failure_that_is_not_safe_is_in_doubt(kind):
    stored = recorded(Failure("pay", kind, "broke", safe=False))
    assert cause(stored) == "pay broke; it may have taken effect."


def test_the_wording_of_a_message_decides_nothing():
    stored = recorded(Failure("pay", Kind.FAILED, "broke", advice="it may have taken effect"))
    assert cause(stored) == "pay broke; a repeat would do no harm."


@pytest.mark.parametrize(
    ("outcome", "message", "expected"),
    [
        ("outcome_unknown", IN_DOUBT, "pay broke; it may have taken effect."),
        ("transient", HARMLESS, "pay broke; a repeat would do no harm."),
        ("failed", IN_DOUBT, IN_DOUBT),
        ("failed", HARMLESS, HARMLESS),
        ("failed", "", "failed."),
    ],
)
def test_a_record_from_before_the_code_reads_correctly(outcome, message, expected):
    fields = {"time": 0, "kind": "call", "call_id": new_call_id(), "tool": "pay"}
    assert cause(msgspec.json.encode(fields | {"outcome": outcome, "message": message})) == expected
