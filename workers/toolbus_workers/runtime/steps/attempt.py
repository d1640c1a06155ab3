"""Run the tool once, under its timeout, in a span that is named after it."""

import asyncio
import logging
import time
from contextlib import AbstractContextManager

from opentelemetry.trace import Span

from toolbus.concurrency.timers import Alarms, Timeout
from toolbus.model.errors import CallError, Kind
from toolbus.model.outcomes import Attempt, Failure
from toolbus.stores.limits.limiter import Limiter
from toolbus.telemetry import tracing
from toolbus.telemetry.light_span import Noted, Shape
from toolbus_workers.model.evidence import evidence_of, traced, where_it_waited
from toolbus_workers.model.tool import ToolAnswer, UnusableResultError
from toolbus_workers.runtime.evidence_room import EvidenceRoom
from toolbus_workers.runtime.inner_calls import Wiring
from toolbus_workers.runtime.job import Decided, Job, Pass, Verdict
from toolbus_workers.runtime.job_attempt import JobAttempt
from toolbus_workers.runtime.judging import judge_answer, judge_exception
from toolbus_workers.runtime.task_groups import mend_task_groups

log = logging.getLogger(__name__)

mend_task_groups()


async def attempt(
    process: str, alarms: Alarms, limiter: Limiter, wiring: Wiring, room: EvidenceRoom, job: Job
) -> Verdict:
    # This process may have been frozen since the steps above looked at the clock.
    now, tool = time.time(), job.link.tool
    if now >= job.stop_at or job.cancelled:
        raise TimeoutError
    if now > job.waiting.turn_expires or limiter.pause_left(job.link):
        return Pass.MISSED_TURN
    record = job.attempts.running = Attempt(tool, process, now)
    record.turn_wait, job.waiting.seconds_for_turn = job.waiting.seconds_for_turn, 0.0
    job.attempts.append(record)
    with _span(job) if tracing.is_on() else tracing.NO_SPAN as span:
        try:
            timeout = job.timeout = Timeout(alarms, job.policy.timeout)
            running = JobAttempt(job, record, timeout, limiter, wiring)
            verdict = await _run(job, running, timeout, span)
        except asyncio.CancelledError:
            tracing.mark_failed(span, Kind.CANCELLED if job.cancelled else Kind.TIMEOUT)
            raise
        finally:
            record.seconds = time.time() - now
        job.attempts.running = None
        if record.evidence:
            room.keep(job, record.evidence)
        if isinstance(verdict, Failure):
            _note_failure(job, record, verdict, span)
            if verdict.kind is Kind.RATE_LIMIT or verdict.retry_after:
                await running.slow_down(verdict.retry_after)
        elif verdict.is_error:
            tracing.mark_failed(span, "tool_error")
    return verdict


def _span(job: Job) -> AbstractContextManager[Span]:
    attributes: Noted = {"gen_ai.tool.call.id": job.call.id, "toolbus.attempt": len(job.history)}
    return tracing.shaped(_shape(job.link.tool, job.link.version, job.call.caller), attributes)


@tracing.kept
def _shape(tool: str, version: str, caller: str) -> Shape:
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": tool,
        "toolbus.tool.version": version,
        tracing.CALLER: caller,
    }
    return Shape(f"execute_tool {tool}", attributes=attributes)


async def _run(job: Job, running: JobAttempt, timeout: Timeout, span: Span) -> ToolAnswer | Failure:
    record = job.attempts[-1]
    try:
        with timeout:
            answer = await job.run(running)
            if mistake := running.left_behind():
                return Failure(job.link.tool, Kind.FAILED, mistake, job.policy.may_run_again)
            record.evidence = answer.evidence
            return judge_answer(job, answer)
    except GeneratorExit:
        raise  # Python may be closing every step of the job, so only the top can deal with it.
    except BaseException as error:
        # Even a KeyboardInterrupt is the tool's, since a real Ctrl-C goes to a signal handler.
        task = asyncio.current_task()
        if task and task.cancelling():
            raise asyncio.CancelledError from None
        if isinstance(error, Decided):
            return error.failure
        if timeout.has_expired:
            record.evidence = where_it_waited(error)
            return job.interrupted(Kind.TIMEOUT, f"timed out after {job.policy.timeout:g} s")
        verdict = judge_exception(job, error)
        if isinstance(verdict, Failure) and verdict.lack:
            return verdict  # Nothing is broken, so there is nothing to trace.
        span.record_exception(error)
        # A ToolError is the tool's answer, and answers are not kept.
        if isinstance(verdict, Failure):
            is_unexpected = verdict.kind is Kind.FAILED and not isinstance(
                error, UnusableResultError | CallError
            )
            record.evidence = traced(error) if is_unexpected else evidence_of(error)
        return verdict
    finally:
        running.end()


def _note_failure(job: Job, record: Attempt, failure: Failure, span: Span) -> None:
    job.attempts.last_failure = failure
    record.kind, record.reason = failure.kind, failure.reason[:200]
    tracing.mark_failed(span, failure.kind, failure.reason)
    log.warning("Attempt %d of %s %s.", len(job.history), failure.tool, failure.reason)
