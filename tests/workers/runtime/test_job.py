"""What a job that has not read the ledger yet does when it hears that its caller has left."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from tests.bridge.calls.tracking.simulation import call_to
from toolbus.broker.signals import CallerLeft
from toolbus.model.policy import STOP, Policy
from toolbus_workers.runtime.job import Job


@pytest.mark.parametrize(
    ("policy", "goes_on"),
    [
        (Policy(resumable=True), True),
        (Policy(resumable=True, on_cancel=STOP), False),
        (Policy(), False),
    ],
)
def test_a_resumable_call_is_taken_over_even_if_it_comes_as_a_first_delivery(policy, goes_on):
    call = call_to(False)
    call.links = (replace(call.link, policy=policy),)
    definitions, delivery = SimpleNamespace(own=call.link), SimpleNamespace(is_repeat=False)
    controls = SimpleNamespace(policy=lambda link: link.policy)
    job = Job(None, definitions, call, delivery, controls, None, None, "worker")
    job.hear(CallerLeft(call.key, call.deadline))
    assert (job.is_awaited, job.cancelled) == (goes_on, not goes_on)
