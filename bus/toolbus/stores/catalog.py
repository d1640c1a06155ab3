"""Writing to the catalog: definitions and heartbeats."""

import logging
import time
from collections.abc import Awaitable, Callable

from toolbus.broker.bucket import Bucket
from toolbus.model import compression
from toolbus.model.catalog import SENT_HEADER, Definition, Heartbeat, definitions
from toolbus.model.codec import FormatError, NewerFormatError

log = logging.getLogger(__name__)


class Catalog:
    def __init__(self, bucket: Bucket) -> None:
        self.bucket = bucket

    async def register(
        self,
        ours: Definition,
        *,
        replace: bool,
        admit: Callable[[Definition | None], Awaitable[None]] | None = None,
    ) -> Definition:
        """Write a definition, over a sound one only with `replace`. Returns what stands.

        Before a write, `admit` gets what would be replaced, and may raise.
        """
        while True:
            stored = await self.bucket.get(ours.key)
            try:
                theirs = definitions.decode(stored.data) if stored and stored.data else None
            except FormatError as error:
                if isinstance(error, NewerFormatError) and not replace:
                    return ours
                log.warning("Replacing the unreadable %s in the catalog: %s.", ours.key, error)
                theirs = None
            if theirs and (theirs == ours or not replace):
                return theirs
            if admit:
                await admit(theirs)
            revision = stored.sequence if stored else 0
            if await self.bucket.swap(ours.key, compression.encode(ours), revision):
                if theirs and (changes := theirs.policy.changes_to(ours.policy)):
                    log.warning("Changed the policy of %s for all workers: %s", ours.name, changes)
                return ours

    async def beat(self, heartbeat: Heartbeat) -> int:
        return await self.bucket.put(heartbeat.key, compression.encode(heartbeat), _sent_now())

    async def beat_after(self, heartbeat: Heartbeat, revision: int) -> int | None:
        """None if the process's last beat is not at `revision`."""
        data = compression.encode(heartbeat)
        return await self.bucket.swap(heartbeat.key, data, revision, _sent_now())


def _sent_now() -> dict[str, str]:
    return {SENT_HEADER: f"{time.time():.3f}"}
