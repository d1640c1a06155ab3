"""Refuse calls while the tool's breaker is open, and tell the breaker how the others went."""

from toolbus.model.errors import Kind
from toolbus.model.outcomes import Failure
from toolbus.stores.limits.breaker import Breakers
from toolbus_workers.model.tool import ToolAnswer
from toolbus_workers.runtime.failures import Outage, Rejection, Unclear
from toolbus_workers.runtime.job import Job, Next, Verdict

_TOOL_FAULTS = {Kind.TRANSIENT, Kind.TIMEOUT, Kind.FAILED, Kind.OUTCOME_UNKNOWN}


async def breaker(breakers: Breakers, below: Next, job: Job) -> Verdict:
    call = job.call
    if seconds := await breakers.open_for(call):
        reason = "has failed several times in a row, and its circuit breaker is open"
        return job.failure(Kind.UNAVAILABLE, reason, retry_after=seconds)
    verdict = await below(job)
    if isinstance(verdict, ToolAnswer) or job.attempts.answered_for_another_schema:
        await breakers.succeeded(job.link)
    elif isinstance(verdict, Failure):
        stopped_by_caller = job.cancelled or (call.hurried and job.attempts.running)
        if isinstance(verdict, Rejection) or verdict.lack or not job.attempts:
            await breakers.learned_nothing(call)
        elif verdict.kind in _TOOL_FAULTS and not stopped_by_caller:
            await breakers.failed(call, verdict.reason, _may_be_input(verdict))
        elif verdict.kind in (Kind.NOT_FOUND, Kind.PERMISSION):
            await breakers.succeeded(job.link)
    return verdict


def _may_be_input(failure: Failure) -> bool:
    is_unexplained = failure.kind is Kind.FAILED and not isinstance(failure, Outage)
    return is_unexplained or isinstance(failure, Unclear)
