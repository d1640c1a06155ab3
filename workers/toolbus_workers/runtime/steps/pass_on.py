"""Pass a call that needs another definition of its tool to a worker that has it.

In a rolling deploy, old and new workers pull from one queue. Most calls suit both, and stay where
they are, so the first new worker does not get the whole load.
"""

import msgspec

from toolbus.concurrency.steps import only_if
from toolbus.model.compatibility import has_unknown_names
from toolbus.model.schemas import Schema
from toolbus.stores.payloads import PayloadGoneError, Payloads
from toolbus_workers.runtime.job import Job, Next, Pass, Verdict
from toolbus_workers.runtime.peers import Peers
from toolbus_workers.runtime.relaying import Relays
from toolbus_workers.runtime.rollout import Rollout


@only_if(lambda job: job.link.checksum != job.definitions.own.checksum)
async def pass_on(
    payloads: Payloads, peers: Peers, relays: Relays, rollout: Rollout, below: Next, job: Job
) -> Verdict:
    link = job.link
    listed = await rollout.listed(link.queue, link.checksum)
    is_unfit = job.definitions.breaks_pin or (listed and not listed.takes_our_results)
    is_unfit = is_unfit or not await _takes_arguments(payloads, job)
    if is_unfit and (worker := await peers.find(link)) and not job.cancelled:
        while job.deliveries:
            relays.send(job.call, job.deliveries.pop(), worker)
        return Pass.NOT_NEEDED
    return await below(job)


async def _takes_arguments(payloads: Payloads, job: Job) -> bool:
    """Many tools ignore a parameter that they do not know, which is worse than refusing it."""
    schema = job.definitions.own.listing.get("inputSchema")
    try:
        params = msgspec.json.decode(await payloads.unpack(job.call.params, by=float("inf")))
    except PayloadGoneError:
        return True  # The step `arguments` deals with that.
    arguments = job.link.renamed(params.get("arguments", {}))
    return not schema or not (
        has_unknown_names(arguments, schema) or Schema(schema).problems(arguments)
    )
