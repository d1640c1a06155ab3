"""Pass a call that needs another definition of its tool to a worker that has it.

In a rolling deploy, old and new workers pull from one queue. Most calls suit both, and stay where
they are, so the first new worker does not get the whole load.
"""

from toolbus.concurrency.steps import only_for
from toolbus.stores.payloads import Payloads
from toolbus_workers.runtime.job import Job, Next, Pass, Verdict
from toolbus_workers.runtime.misfit import misfit_of
from toolbus_workers.runtime.peers import Peers
from toolbus_workers.runtime.relaying import Relays
from toolbus_workers.runtime.rollout import Rollout


@only_for(lambda traits: traits.is_for_another_definition)
async def pass_on(
    payloads: Payloads, peers: Peers, relays: Relays, rollout: Rollout, below: Next, job: Job
) -> Verdict:
    link = job.link
    listed = await rollout.listed(link.queue, link.checksum)
    is_unfit = job.definitions.breaks_pin or (listed and not listed.takes_our_results)
    is_unfit = is_unfit or bool(job.definitions.lacking_adaptations)
    is_unfit = is_unfit or await misfit_of(job, payloads, rollout) is not None
    if is_unfit and (worker := await peers.find(link)) and not job.cancelled:
        while job.deliveries:
            relays.send(job.call, job.deliveries.pop(), worker)
        return Pass.NOT_NEEDED
    return await below(job)
