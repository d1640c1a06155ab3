"""What lets a caller find a call again from any bridge: keys, task ids and open questions."""

import re
import time
from typing import NamedTuple

from toolbus.broker.bucket import Bucket
from toolbus.broker.signals import StepEnding
from toolbus.model import codec
from toolbus.model.batches import KeyTerms
from toolbus.model.codec import Codec, Record
from toolbus.model.envelopes import Call, call_codec
from toolbus.model.fingerprints import fingerprint
from toolbus.model.names import caller_token, token


class Keyed(Record):
    call: Call
    """Without its params, which a repeat brings along."""
    fingerprint: str
    pinned: StepEnding | None = None
    """Set if the key's step has ended for good. `call` is then its outer call."""


class KeyReading(NamedTuple):
    keyed: Keyed | None
    revision: int


_ID = re.compile(r"[0-9a-f]{1,64}")
keyed_codec: Codec[Keyed] = Codec(Keyed)


def key_name(caller: str, tool: str, key: str) -> str:
    return f"key.{token(tool)}.{fingerprint([caller, key])}"


class Keys:
    def __init__(self, bucket: Bucket, keep: float) -> None:
        self.bucket = bucket
        self._keep = keep

    def kept_until(self, call: Call) -> float:
        """A key or task is never forgotten while its call, or one that waits for it, can run."""
        return max(call.accepted + self._keep, call.deadline, call.lineage.root_deadline)

    def known_until(self, call: Call) -> float:
        """Until when its key, and those of the steps of all its runs, are surely kept."""
        return call.lineage.expires or self.kept_until(call)

    def result_kept_until(self, call: Call) -> float:
        """Until when someone may ask for the call's result."""
        if call.has_key or call.patient:
            return self.kept_until(call)
        return call.deadline + call.repeat_window

    def terms(self, caller: str, generation: str) -> KeyTerms:
        return KeyTerms(fingerprint([caller, generation])[:16], time.time(), self._keep)

    async def find(self, name: str) -> KeyReading:
        keyed, revision = await self.bucket.read_latest(name, keyed_codec)
        is_kept = keyed and time.time() < self.kept_until(keyed.call)
        return KeyReading(keyed if is_kept else None, revision)

    async def point(self, name: str, keyed: Keyed, revision: int) -> bool:
        """Point a key to a call, if it is still at `revision` (0: unused)."""
        return await self.bucket.swap(name, codec.encode(keyed), revision) is not None

    async def keep_round(self, question: str, keyed: Keyed) -> None:
        await self.bucket.put(f"round.{question}", codec.encode(keyed))

    async def find_round(self, question: str) -> Keyed | None:
        if not _ID.fullmatch(question):
            return None
        keyed, _ = await self.bucket.read_latest(f"round.{question}", keyed_codec)
        return keyed if keyed and (keyed.call.has_key or time.time() < keyed.call.over_at) else None

    async def claim_count(self, call_id: str, token: bytes) -> bool:
        """Whether the holder of `token` is the first to count this call. It may ask again."""
        key = f"counted.{call_id}"
        if await self.bucket.swap(key, token, 0):
            return True
        first = await self.bucket.get_latest(key)
        return first is not None and first.data == token

    async def keep_task(self, call: Call) -> None:
        await self.bucket.put(f"task.{call.id}", codec.encode(call))

    async def note_owner(self, caller: str, task_id: str, began: float) -> None:
        """Put a task on its caller's list. The key says it all, so listing reads no record."""
        place = f"{round(began * 1000):012x}.{task_id}"
        await self.bucket.put(f"owner.{caller_token(caller)}.{place}", codec.encode(task_id))

    async def task_places(self, caller: str) -> list[str]:
        """`<time>.<id>` of each task on the caller's list, newest first. Some may have expired."""
        prefix = f"owner.{caller_token(caller)}."
        keys = await self.bucket.keys(f"{prefix}>")
        return sorted((key.removeprefix(prefix) for key in keys), reverse=True)

    async def find_task(self, task_id: str) -> Call | None:
        if not _ID.fullmatch(task_id):
            return None
        call, _ = await self.bucket.read_latest(f"task.{task_id}", call_codec)
        return call if call and time.time() < self.kept_until(call) else None
