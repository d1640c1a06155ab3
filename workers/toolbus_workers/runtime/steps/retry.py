"""Try again, with exponential backoff and jitter, after a failure that is safe to repeat."""

import asyncio
import time
from functools import partial

import tenacity

from toolbus.model.errors import RETRIED, Kind
from toolbus.model.outcomes import Failure
from toolbus.telemetry import tracing
from toolbus_workers.runtime.failures import FromInnerCall
from toolbus_workers.runtime.job import Job, Next, Verdict


async def retry(below: Next, job: Job) -> Verdict:
    # tenacity costs as much as the rest of a call, so a first-try success never meets it.
    verdict = await below(job)
    return await _retry_after(verdict, below, job) if _is_worth_a_retry(job, verdict) else verdict


def _is_worth_a_retry(job: Job, verdict: Verdict) -> bool:
    # Only an attempt's failure: a call that found no turn has waited all that it may.
    if verdict is not job.attempts.last_failure or not job.is_awaited:
        return False
    # An inner call has had its own retries. Nor is it for the tool to say that one did nothing.
    if isinstance(verdict, FromInnerCall) or (job.effects and not job.policy.may_run_again):
        return False
    if verdict.kind is Kind.TIMEOUT and job.policy.fallback_after and job.call.later_links:
        return False
    return verdict.kind in RETRIED and verdict.safe


async def _retry_after(first: Verdict, below: Next, job: Job) -> Verdict:
    pending = [first]

    async def next_verdict() -> Verdict:
        return pending.pop() if pending else await below(job)

    async def back_off(seconds: float) -> None:
        job.waiting.retries_at = time.time() + seconds
        with tracing.span("backoff", {"toolbus.backoff.seconds": seconds}):
            await asyncio.sleep(seconds)
        if job.policy.concurrency or job.policy.concurrency_per_caller:
            await job.tool.stopped(job.call.id)

    half, most = job.policy.backoff / 2, job.policy.max_backoff / 2
    backoff = tenacity.wait_exponential(half, most) + tenacity.wait_random_exponential(half, most)

    def pause(state: tenacity.RetryCallState) -> float:
        asked = _last(state).retry_after
        return backoff(state) if asked is None else asked

    retrying = tenacity.AsyncRetrying(
        retry=tenacity.retry_if_result(partial(_is_worth_a_retry, job)),
        wait=pause,
        stop=tenacity.stop_after_attempt(1 + job.policy.retries)
        | tenacity.stop_before_delay(job.call.end_by - time.time()),
        sleep=back_off,
        retry_error_callback=_last,
    )
    return await retrying(next_verdict)


def _last(state: tenacity.RetryCallState) -> Failure:
    assert state.outcome is not None
    failure: Failure = state.outcome.result()
    return failure
