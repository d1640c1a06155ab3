"""Whether arguments that were checked by another definition of a tool suit this worker's."""

from enum import Enum

import msgspec

from toolbus.model.tools.compatibility import unknown_names
from toolbus.model.tools.schemas import Schema
from toolbus.stores.payloads import PayloadGoneError, Payloads
from toolbus_workers.runtime.job import Job
from toolbus_workers.runtime.rollout import Rollout


class Misfit(Enum):
    LOST_PARAMETER = "the other definition has a parameter that is given, and ours lacks it"
    UNKNOWN_NAME = "ours lacks a name that is given, and we have not seen the other definition"
    INVALID = "ours refuses a value"


async def misfit_of(job: Job, payloads: Payloads, rollout: Rollout) -> Misfit | None:
    if not (ours := job.definitions.own.listing.get("inputSchema")):
        return None
    try:
        params = msgspec.json.decode(await payloads.unpack(job.call.params, by=float("inf")))
    except PayloadGoneError:
        return None  # The step `arguments` deals with that.
    arguments = job.link.renamed(params.get("arguments", {}))
    if unknown := unknown_names(arguments, ours):
        theirs = rollout.input_schemas.get(job.link.checksum, None)
        if theirs is None:
            return Misfit.UNKNOWN_NAME
        if unknown - unknown_names(arguments, theirs):
            return Misfit.LOST_PARAMETER
    return Misfit.INVALID if Schema(ours).problems(arguments) else None
