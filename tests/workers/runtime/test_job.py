"""A resumable call that may be half done is not given up."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from tests.bridge.calls.tracking.simulation import call_to
from toolbus.broker.signals import CallerLeft
from toolbus.model.outcomes import Attempt
from toolbus.model.policy import STOP, Policy
from toolbus_workers.runtime.job import Job
from toolbus_workers.runtime.shedding import Shedder


def job_with(policy):
    call = call_to(False)
    call.links = (replace(call.link, policy=policy),)
    definitions, delivery = SimpleNamespace(own=call.link), SimpleNamespace(is_repeat=False)
    controls = SimpleNamespace(policy=lambda link: link.policy)
    return Job(None, definitions, call, delivery, controls, None, None, "worker")


@pytest.mark.parametrize(
    ("policy", "goes_on"),
    [
        (Policy(resumable=True), True),
        (Policy(resumable=True, on_cancel=STOP), False),
        (Policy(), False),
    ],
)
def test_a_resumable_call_is_taken_over_even_if_it_comes_as_a_first_delivery(policy, goes_on):
    job = job_with(policy)
    job.hear(CallerLeft(job.call.key, job.call.deadline))
    assert (job.is_awaited, job.cancelled) == (goes_on, not goes_on)


@pytest.mark.parametrize("knows_the_tool", [True, False])
def test_a_resumable_call_is_shed_only_before_its_first_run(knows_the_tool):
    job, shedder = job_with(Policy(resumable=True)), Shedder()
    now, shedder.running = job.stop_at - 1, 1
    if knows_the_tool:
        shedder.run_times.note(Attempt(job.link.tool, "worker", now - 2, seconds=2))
    assert shedder.is_too_late(job, now)
    job.lease.note_unrecorded_owner()
    assert not shedder.is_too_late(job, now)
