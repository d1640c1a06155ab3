"""Calls that gave up or whose outcome is unknown, kept for an operator to look at and replay."""

import contextlib
import logging
import re
import time
from collections import Counter
from datetime import datetime
from itertools import product
from typing import NamedTuple

from msgspec.structs import replace

from toolbus.broker.bucket import Bucket
from toolbus.broker.connection import persist
from toolbus.model import codec
from toolbus.model.batches import is_sent_again
from toolbus.model.codec import Codec, FormatError, Record
from toolbus.model.envelopes import TOOLS_CALL, Call, Link
from toolbus.model.errors import RETRIED, BrokerError, DeniedError, FullError, Kind
from toolbus.model.evidence_scope import for_group, withheld
from toolbus.model.half_done import can_resume
from toolbus.model.lineage import Lineage
from toolbus.model.names import group_token
from toolbus.model.outcomes import Outcome
from toolbus.stores.payloads import PayloadGoneError, Payloads
from toolbus.stores.replay_marks import ReplayMarks

log = logging.getLogger(__name__)

_INLINE = 32 * 1024
"""A safe letter's larger arguments are stored apart, because every bridge reads every such one."""
_PUSHED_OUT = "letters.pushed-out"
_KEPT = RETRIED | {Kind.UNAVAILABLE, Kind.FAILED, Kind.OUTCOME_UNKNOWN}
_STEP_IN_DOUBT = (
    "A replay would end the same way unless it ran the step in doubt again, "
    "which may have taken effect."
)


class DeadLetter(Record):
    call: Call
    outcome: Outcome
    apart: int | None = None
    """How many bytes its arguments take among the payloads. Unset by releases without budgets."""

    @property
    def is_safe(self) -> bool:
        return self.outcome.failure.safe and not self.call.doubted

    def doubt(self, generation: str, key_kept_until: float) -> str | None:
        """Why a replay could repeat an effect, given the ledger's present generation."""
        if self._may_have_steps and (lost := self._lost_steps(generation, key_kept_until)):
            return f"{lost}, so a replay may run every step again. Any may have taken effect."
        if self._may_have_steps and can_resume(self.call, self.outcome):
            return _STEP_IN_DOUBT if self.outcome.failure.in_doubt else None
        if self.outcome.failure.is_half_done:
            again = "A replay would repeat no step that finished, but the tool is not resumable"
            return f"{again}, and whatever else it did may have taken effect."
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

    def lineage_of_replay(self, generation: str, key_kept_until: float) -> Lineage:
        """What makes a replay go on from the steps that were done. It must have been allowed."""
        call, is_resumed = self.call, self._may_have_steps
        is_on_record = is_resumed and not self._lost_steps(generation, key_kept_until)
        expires, redo = key_kept_until if is_on_record else 0.0, self.outcome.failure.in_doubt
        return Lineage(call.lineage.first or call.id, is_resumed, expires, redo)

    @property
    def _may_have_steps(self) -> bool:
        failure = self.outcome.failure
        return failure.is_half_done or (self.call.link.policy.resumable and not failure.safe)

    def _lost_steps(self, generation: str, key_kept_until: float) -> str | None:
        if self.call.generation != generation:
            return "The broker has lost data since this call began"
        return "The records of its steps have expired" if key_kept_until < time.time() else None


class Place(NamedTuple):
    is_safe: bool
    key: str


class Extent(NamedTuple):
    written: int
    kept: int
    last_written: float
    pushed_out: int = 0


letter_codec: Codec[DeadLetter] = Codec(DeadLetter)
_counts: Codec[dict[str, int]] = Codec(dict[str, int])


def _key(call: Call, link: Link) -> str:
    return f"{group_token(link.group)}.{call.id}" if link.group else call.key_at(link)


def place_of(letter: DeadLetter) -> Place:
    return Place(letter.is_safe, _key(letter.call, letter.call.link))


def leaves_letter(call: Call, outcome: Outcome) -> bool:
    """Whether an accepted call with this outcome is kept."""
    if call.method != TOOLS_CALL or outcome.answer or outcome.failure.kind not in _KEPT:
        return False
    # An inner call is replayed through its outer call, which would otherwise make it once more.
    if call.is_unasked or call.parent or is_sent_again(call, outcome):
        return False
    if outcome.was_shed:
        return False  # There would be thousands, and they would hide the letters that matter.
    # The letter that was replayed stays, with its warning and its attempts.
    return not (call.doubted and outcome.never_ran)


class DeadLetters:
    def __init__(
        self, safe: Bucket, unsafe: Bucket, counts: Bucket, payloads: Payloads, keep: float
    ) -> None:
        """Calls that may have taken effect are kept apart, since they never give way."""
        self.safe = safe
        self.replays = ReplayMarks(counts)
        self._buckets = {True: safe, False: unsafe}
        self._counts = counts
        self._payloads = payloads
        self._keep = keep

    async def consider(self, call: Call, outcome: Outcome, patience: float) -> None:
        """Keep the call if its outcome calls for it. The first letter for a call stands."""
        if not leaves_letter(call, outcome):
            return
        call, by = call.at(replace(call.hop, link=outcome.link)), time.time() + patience
        call, outcome = for_group(call), withheld(outcome, call)
        try:
            await self._write(await self._with_own_arguments(call, outcome, by), by)
        except BrokerError as error:
            log.error("Could not keep call %s as a dead letter: %s.", call.id, error)

    async def _with_own_arguments(self, call: Call, outcome: Outcome, by: float) -> DeadLetter:
        """The call's stored arguments go when it ends, so the letter needs a copy."""
        letter = DeadLetter(call, outcome, 0)
        inline = _INLINE if letter.is_safe else self._payloads.inline_limit
        # Without room for a copy, the letter still says what became of the call.
        with contextlib.suppress(PayloadGoneError, FullError):
            json, until = await self._payloads.unpack(call.params, by), time.time() + self._keep
            call.params = await self._payloads.pack(json, call.link.tool, until, by, inline=inline)
            letter.apart = len(json) if call.params.key else 0
        return letter

    async def _write(self, letter: DeadLetter, by: float) -> None:
        is_safe, key = place_of(letter)
        bucket, data = self._buckets[is_safe], codec.encode(letter)
        try:
            if await persist(lambda: bucket.swap(key, data, 0), by) or not letter.apart:
                return
        except FullError:
            await self._remove_copy(letter)
            raise
        # A write of ours that was not confirmed also looks like someone else's.
        if (first := await bucket.get(key)) and first.data != data:
            await self._remove_copy(letter)

    async def _remove_copy(self, letter: DeadLetter) -> None:
        with contextlib.suppress(DeniedError):  # A confined worker leaves it to the sweep.
            if letter.apart:
                await self._payloads.remove(letter.call.params)

    async def push_out(self, key: str, sequence: int) -> bool:
        """Delete a safe letter. False if another process was first."""
        stream = self.safe.stream
        if not (stored := await stream.get(seq=sequence)) or self.safe.key_of(stored) != key:
            return False
        # The arguments go first, since nothing would lead to them if we died in between.
        await self._payloads.remove(letter_codec.decode(stored.data).call.params)
        return await stream.discard(sequence)

    async def count_pushed_out(self, more: Counter[str]) -> None:
        await self._counts.update(
            _PUSHED_OUT, lambda data: dict(more + Counter(_counts.decode(data) if data else {}))
        )

    async def pushed_out(self) -> dict[str, int]:
        """How many letters of each tool have given way."""
        return (await self._counts.read_latest(_PUSHED_OUT, _counts))[0] or {}

    async def places(self) -> dict[str, Place]:
        """By call id. Of two letters for one call, the one that may have taken effect counts."""
        return {
            key.partition(".")[2]: Place(is_safe, key)
            for is_safe in (True, False)
            for key in await self._buckets[is_safe].keys()
        }

    async def ids(self) -> set[str]:
        return set(await self.places())

    async def at(self, place: Place) -> DeadLetter | None:
        """Raises FormatError if it cannot be read."""
        return (await self._buckets[place.is_safe].read_latest(place.key, letter_codec))[0]

    async def revision(self) -> object:
        """Changes whenever a letter comes or goes."""
        states = [await bucket.stream.state() for bucket in self._buckets.values()]
        return [(each["last_seq"], each["last_ts"], each["messages"]) for each in states]

    async def latest(self, since: float, limit: int) -> list[DeadLetter]:
        """Of those written last, the readable ones whose calls ended at `since` or later."""
        letters = []
        for bucket in self._buckets.values():
            for sequence in (await bucket.stream.sequences())[::-1][:limit]:
                with contextlib.suppress(FormatError):
                    if stored := await bucket.stream.get(seq=sequence):
                        if (letter := letter_codec.decode(stored.data)).outcome.ended < since:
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
            sum((await self.pushed_out()).values()),
        )

    async def get(self, call_id: str, likely_key: str = "") -> DeadLetter | None:
        """Without its key, the broker has to go through the keys of all letters."""
        if not re.fullmatch(r"[0-9a-f]{1,64}", call_id):
            return None
        for key, is_safe in product(filter(None, (likely_key, f"*.{call_id}")), (False, True)):
            if stored := await self._buckets[is_safe].get_latest(key):
                try:
                    return letter_codec.decode(stored.data)
                except FormatError as error:
                    log.warning("Ignored the dead letter of call %s: %s.", call_id, error)
        return None

    async def drop(self, letter: DeadLetter) -> None:
        """Two processes can each have written a letter for the call, at any of its links."""
        call, is_found = letter.call, False
        for bucket, key in product(self._buckets.values(), {_key(call, at) for at in call.links}):
            if stored := await bucket.stream.get_sealed(last_by_subj=bucket.subject(key)):
                await bucket.stream.discard(stored.sequence)
                is_found = True
        # A confined worker chooses its own keys, but a search is slow among many letters.
        for bucket in () if is_found else self._buckets.values():
            await bucket.remove(f"*.{call.id}")
        await self._payloads.remove(call.params)
