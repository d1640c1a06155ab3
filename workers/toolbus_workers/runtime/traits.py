"""What decides which steps a job needs. Jobs that agree in all of it share one chain of them."""

from msgspec import Struct

from toolbus_workers.runtime.job import Job


class Traits(Struct, frozen=True):
    """None of it changes while a job lasts. What an operator can change is for `only_if`."""

    has_lease: bool
    is_repeat: bool
    is_for_another_definition: bool
    """The call was checked against one that this worker does not have."""
    is_pinned: bool
    is_adapted: bool
    is_lazy: bool
    is_idempotent_write: bool
    has_caller_limit: bool


def traits_of(job: Job) -> Traits:
    link, definitions = job.link, job.definitions
    return Traits(
        has_lease=job.lease is not None,
        is_repeat=job.is_repeat,
        is_for_another_definition=link.checksum != definitions.own.checksum,
        is_pinned=definitions.is_pinned,
        is_adapted=bool(link.policy.adapted),
        is_lazy=job.tool.awake is not None,
        is_idempotent_write=link.policy.idempotent and definitions.is_write,
        has_caller_limit=bool(link.policy.concurrency_per_caller),
    )
