"""Calls that gave up or whose outcome is unknown, kept for an operator to look at and replay."""

import contextlib
import logging
import re
import time
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from toolbus.broker.bucket import Bucket
from toolbus.broker.connection import persist
from toolbus.model import codec
from toolbus.model.codec import Codec, FormatError, Record
from toolbus.model.envelopes import TOOLS_CALL, Call, Outcome
from toolbus.model.errors import RETRIED, BrokerError, Kind
from toolbus.model.names import group_token
from toolbus.stores.payloads import PayloadGoneError, Payloads

log = logging.getLogger(__name__)

MAX_LETTERS = 100_000
_KEPT = RETRIED | {Kind.UNAVAILABLE, Kind.FAILED, Kind.OUTCOME_UNKNOWN}


class DeadLetter(Record):
    call: Call
    outcome: Outcome

    def doubt(self, generation: str, key_kept_until: float) -> str | None:
        """Why a replay could repeat an effect, given the ledger's present generation."""
        if not self.outcome.failure.safe:
            return "This call may already have taken effect."
        if self.call.doubted:
            return f"This replays call {self.call.doubted}, which may already have taken effect."
        must_not_repeat = not all(link.policy.idempotent for link in self.call.links)
        if must_not_repeat and self.call.generation not in ("", generation):
            return "This letter is from a backup, so a replay since then may have taken effect."
        if must_not_repeat and self.call.kept and key_kept_until < time.time():
            return "This call's key has expired, so a repeat since then may have taken effect."
        return None


class Extent(NamedTuple):
    written: int
    kept: int
    last_written: float


_letters: Codec[DeadLetter] = Codec(DeadLetter)


def _key(call: Call) -> str:
    return f"{group_token(group)}.{call.id}" if (group := call.link.group) else call.key


class DeadLetters:
    def __init__(self, safe: Bucket, unsafe: Bucket, payloads: Payloads, keep: float) -> None:
        """Calls that may have taken effect are kept apart, so no flood of others evicts them."""
        self._buckets = {True: safe, False: unsafe}
        self._payloads = payloads
        self._keep = keep

    async def consider(self, call: Call, outcome: Outcome, patience: float) -> None:
        """Keep the call if its outcome calls for it. The first letter for a call stands."""
        if call.method != TOOLS_CALL or outcome.answer or outcome.failure.kind not in _KEPT:
            return
        if outcome.was_shed:
            return  # There would be thousands, and they would hide the letters that matter.
        if call.doubted and outcome.never_ran:
            return  # The letter that was replayed stays, with its warning and its attempts.
        call, by = call.at(replace(call.hop, link=outcome.link)), time.time() + patience
        try:
            if call.params.key:
                with contextlib.suppress(PayloadGoneError):
                    json = await self._payloads.unpack(call.params, by)
                    call.params = await self._payloads.pack(
                        json, call.link.tool, time.time() + self._keep, by
                    )
            letter = codec.encode(DeadLetter(call, outcome))
            bucket = self._buckets[outcome.failure.safe and not call.doubted]
            if (
                not await persist(lambda: bucket.swap(_key(call), letter, 0), by)
                and call.params.key
            ):
                # A write of ours that was not confirmed also looks like someone else's.
                first = await bucket.get(_key(call))
                if first and first.data != letter:
                    await self._payloads.remove(call.params)
        except BrokerError as error:
            log.error("Could not keep call %s as a dead letter: %s.", call.id, error)

    async def ids(self) -> set[str]:
        keys = [key for bucket in self._buckets.values() for key in await bucket.keys()]
        return {key.partition(".")[2] for key in keys}

    async def newest(self, limit: int) -> tuple[list[DeadLetter], list[str]]:
        """The letters, and for each that cannot be read, why not."""
        # Call ids start with their time.
        ids = sorted(await self.ids(), reverse=True)[:limit]
        letters, unreadable = [], []
        for call_id in ids:
            try:
                if letter := await self.get(call_id):
                    letters.append(letter)
            except FormatError as error:
                unreadable.append(str(error))
        return letters, unreadable

    async def latest(self, since: float, limit: int) -> list[DeadLetter]:
        """Of those written last, the readable ones whose calls ended at `since` or later."""
        letters = []
        for bucket in self._buckets.values():
            for sequence in (await bucket.stream.sequences())[::-1][:limit]:
                with contextlib.suppress(FormatError):
                    if stored := await bucket.stream.get(seq=sequence):
                        if (letter := _letters.decode(stored.data)).outcome.ended < since:
                            break
                        letters.append(letter)
        return letters

    async def extent(self) -> Extent:
        states = [await bucket.stream.state() for bucket in self._buckets.values()]
        times = [datetime.fromisoformat(each["last_ts"]) for each in states if each["messages"]]
        return Extent(
            sum(each["last_seq"] for each in states),
            sum(each["messages"] for each in states),
            max(times).timestamp() if times else 0.0,
        )

    async def get(self, call_id: str) -> DeadLetter | None:
        for is_safe in (False, True) if re.fullmatch(r"[0-9a-f]{1,64}", call_id) else ():
            if stored := await self._buckets[is_safe].get_latest(f"*.{call_id}"):
                try:
                    return _letters.decode(stored.data)
                except FormatError as error:
                    log.warning("Ignored the dead letter of call %s: %s.", call_id, error)
        return None

    async def drop(self, letter: DeadLetter) -> None:
        for bucket in self._buckets.values():
            await bucket.remove(f"*.{letter.call.id}")
        await self._payloads.remove(letter.call.params)
