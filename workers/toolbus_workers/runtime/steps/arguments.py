"""Give the tool its arguments, afresh for each attempt, since it may have changed the last ones."""

import asyncio
from functools import partial

import msgspec

from toolbus.broker.transport.pacing import time_to_cross
from toolbus.concurrency.room import SMALL, NoRoomError, Rooms
from toolbus.model import sent_arguments
from toolbus.model.bounds import estimate_parsed
from toolbus.model.envelopes import Call
from toolbus.model.errors import Kind
from toolbus.model.sealed_json import JsonBytes, SealedJson
from toolbus.stores.payloads import PayloadGoneError, Payloads, too_slow
from toolbus.telemetry.masking import Secrets, current_secrets
from toolbus_workers.model.evidence import traced
from toolbus_workers.model.tool import InvalidArgumentsError, Run, Tool
from toolbus_workers.runtime.job import Job, Next, Pass, Verdict
from toolbus_workers.runtime.memory import no_room, take_room


async def arguments(payloads: Payloads, rooms: Rooms, below: Next, job: Job) -> Verdict:
    json: JsonBytes
    try:
        if job.call.params.key:
            await take_room(rooms.arguments, job, payloads.size_of(job.call.params))
            async with asyncio.timeout(time_to_cross(job.stop_at)):
                json = await payloads.unpack(job.call.params, by=float("inf"))
        else:
            json = bytes(job.call.params.json)
        if len(json) > SMALL:
            await take_room(rooms.parsed, job, estimate_parsed(bytes(json)).size)
    except NoRoomError:
        return no_room(job)
    except TimeoutError:
        if job.call.is_copy and not job.attempts:
            return Pass.NOT_NEEDED  # The original may be running, on another worker.
        return job.attempts.last_failure or too_slow(job.link.tool)
    except PayloadGoneError:
        if not job.call.generation:
            return Pass.NOT_NEEDED
        return job.cannot_start("lost its arguments in the broker")
    if job.call.is_sensitive:
        json = SealedJson(bytes(json))
    current_secrets.set(Secrets(json, partial(_sensitive, job.call, job.tool)))
    try:
        job.run = _bound(job, json)
    except Exception as error:  # The tool's own types can refuse a value in any way.
        is_expected = isinstance(error, InvalidArgumentsError)
        said = error if is_expected else type(error).__name__
        # The caller's arguments were right for the tool that it called.
        kind = Kind.UNAVAILABLE if job.call.hop.failures else Kind.VALIDATION
        failure = job.failure(kind, f"got invalid arguments ({said})")
        failure.evidence = None if is_expected else traced(error)
        return failure
    if isinstance(json, SealedJson):
        # They have proved to fit. The steps below may wait, so the attempt opens them again.
        job.run = lambda attempt: _bound(job, json)(attempt)
    return await below(job)


def _bound(job: Job, json: JsonBytes) -> Run:
    params = msgspec.json.decode(bytes(json))
    params.pop(sent_arguments.KEY, None)  # A hook may have changed them to keep something back.
    job.meta = params.get("_meta", {})
    if job.link.rename:
        params["arguments"] = job.link.renamed(params["arguments"])
    return job.tool.bind(params)


def _sensitive(call: Call, tool: Tool) -> set[str]:
    """While this worker's tool and the catalog disagree, what either marks is masked."""
    return call.sensitive.union(tool.declared.get("sensitive", ()))
