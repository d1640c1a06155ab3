"""Writing to the catalog: definitions and heartbeats."""

import contextlib
import logging
import time
from collections.abc import Awaitable, Callable

from msgspec import structs

from toolbus.broker.bucket import Bucket
from toolbus.broker.cipher import PLAIN, Cipher
from toolbus.model import codec, compression
from toolbus.model.catalog import SENT_HEADER, Definition, Heartbeat, Roster, Topic, definitions
from toolbus.model.codec import Codec, FormatError, NewerFormatError
from toolbus.model.errors import BrokerError
from toolbus.model.evidence import Evidence

log = logging.getLogger(__name__)

MAX_DELTA = 32
"""Beyond this many keys, a new roster is written."""
_EVIDENCE = "evidence"
_evidence: Codec[Evidence] = Codec(Evidence)


class Catalog:
    def __init__(self, bucket: Bucket, cipher: Cipher = PLAIN) -> None:
        """The cipher is only for the evidence in heartbeats."""
        self.bucket = bucket
        self._cipher = cipher

    def sealed(self, evidence: Evidence) -> bytes:
        return self._cipher.seal(codec.encode(evidence), _EVIDENCE)

    def evidence_in(self, topic: Topic) -> Evidence | None:
        try:
            data = self._cipher.open(topic.evidence, _EVIDENCE)
            return _evidence.decode(data) if data else None
        except (BrokerError, FormatError) as error:
            return Evidence(f"What its worker reports cannot be read: {error}.")

    async def read(self, key: str) -> Definition | None:
        """None unless a readable definition is stored there."""
        with contextlib.suppress(FormatError):
            if stored := await self.bucket.get(key):
                return definitions.decode(stored.data)
        return None

    async def register(
        self,
        ours: Definition,
        *,
        replace: bool,
        admit: Callable[[Definition | None], Awaitable[bool]] | None = None,
    ) -> Definition:
        """Write a definition, over a sound one only with `replace`. Returns what stands.

        Before a write, `admit` gets what would be replaced. It can have that stand, or raise.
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
            if theirs:
                replaced = theirs.replaced if theirs.checksum == ours.checksum else theirs.checksum
                ours = structs.replace(ours, replaced=replaced)
            if theirs and (theirs == ours or not replace):
                return theirs
            if admit and not await admit(theirs) and theirs:
                return theirs
            revision = stored.sequence if stored else 0
            if await self.bucket.swap(ours.key, compression.encode(ours), revision):
                if theirs and (changes := theirs.policy.changes_to(ours.policy)):
                    log.warning("Changed the policy of %s for all workers: %s", ours.name, changes)
                return ours

    async def beat(self, heartbeat: Heartbeat) -> int:
        return await self.bucket.put(heartbeat.key, compression.encode(heartbeat), _sent_now())


class HeartbeatSender:
    """Sends a worker's heartbeats. What it serves travels as the difference from its roster."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._revision = 0
        self._number = 0
        self._roster: frozenset[str] | None = frozenset()
        """What the stored roster holds. None if that is in doubt."""
        self._last: Heartbeat | None = None

    async def beat(self, heartbeat: Heartbeat, serves: frozenset[str]) -> bool:
        """Returns False if the last one was gone: the broker lost it, or a bridge swept it."""
        self._last = await self._filled(heartbeat, serves)
        data = compression.encode(self._last)
        bucket = self._catalog.bucket
        if revision := await bucket.swap(heartbeat.key, data, self._revision, _sent_now()):
            self._revision = revision
            return True
        if self._number:
            self._roster = None
        self._revision = await self._catalog.beat(await self._filled(heartbeat, serves))
        return False

    async def repeat(self, through: Catalog, problem: str, topic: Topic) -> None:
        """Send the last one again, with one more problem, over another thread's connection."""
        if last := self._last:
            more = {"problems": (problem, *last.problems), "topics": (topic, *last.topics)}
            self._revision = await through.beat(structs.replace(last, **more))

    async def _filled(self, heartbeat: Heartbeat, serves: frozenset[str]) -> Heartbeat:
        if self._roster is None or len(serves ^ self._roster) > MAX_DELTA:
            self._roster, self._number = None, self._number + 1
            roster = Roster(heartbeat.process, self._number, tuple(sorted(serves)), heartbeat.group)
            await self._catalog.bucket.put(roster.key, compression.encode(roster))
            self._roster = serves
        more, fewer = sorted(serves - self._roster), sorted(self._roster - serves)
        return structs.replace(
            heartbeat, roster=self._number, serves=tuple(more), no_longer=tuple(fewer)
        )


def _sent_now() -> dict[str, str]:
    return {SENT_HEADER: f"{time.time():.3f}"}
