"""Lets a call in only if the stores have room for all that it may leave in them.

A result's size is known only afterwards, so each call under way is promised as much as its tool's
results have lately taken. While every store has room for all the promises, that is one addition.
"""

import asyncio
import time
from collections import Counter, defaultdict
from typing import NamedTuple

from toolbus.broker.transport.pacing import BULK
from toolbus.model.envelopes import READ_BY_CALLER, TOOLS_CALL, Call
from toolbus.model.errors import Kind
from toolbus.model.outcomes import evidence_size
from toolbus.model.policy import AUDITED, CONFIRMED_ONCE
from toolbus.model.recent import Recent
from toolbus.stores.dead_letters import leaves_letter
from toolbus.stores.disk import Disk
from toolbus.stores.disk_usage import Party, claim
from toolbus.stores.payloads import Payloads
from toolbus_bridge.calls.repeats.recognition import window_for
from toolbus_bridge.calls.submission import Submission
from toolbus_bridge.model.events import Ended, Events, LetGo
from toolbus_bridge.model.refusal import RefusedError

_RECORD = 800
"""About what an envelope, an ending, a key or a call's audit records take when empty."""
_SMALL = 8 * 1024
_FIRST_GUESS = 500_000
"""For the results of a tool that has not answered yet."""
_FADING = 0.9
_LONG_WAIT = 2.0


class _Sort(NamedTuple):
    """Calls that need the same stores."""

    party: Party
    waits_in: tuple[str, ...]
    in_ledger: bool
    may_be_task: bool
    has_effects: bool
    is_audited: bool
    """Its records may not be summed up."""
    has_hooks: bool


class Admission:
    def __init__(self, disk: Disk, payloads: Payloads, events: Events) -> None:
        self._disk = disk
        self._payloads = payloads
        self._results: Recent[str, int] = Recent(10_000)
        self._promises: dict[str, int] = {}
        self._promised = 0
        self._unsorted: dict[str, Submission] = {}
        """Calls are sorted only once room is short, so that a bus with room does not pay for it."""
        self._sorted: dict[str, tuple[_Sort, int]] = {}
        self._counts: Counter[_Sort] = Counter()
        self._sizes: Counter[_Sort] = Counter()
        self._lines: dict[Party, asyncio.Lock] = {}
        self._waiting: Counter[Party] = Counter()
        self._unanswered: set[str] = set()
        events.on(Ended, self._on_ended)
        events.on(LetGo, lambda let_go: self.leave(let_go.call.id))

    def enter_if_ample(self, submission: Submission) -> bool:
        promise = len(submission.params) + self._results.get(submission.call.tool, _FIRST_GUESS)
        if is_ample := self._promised + promise + _SMALL < self._disk.slack:
            self._enter(submission, promise)
        return is_ample

    def try_to_enter(self, submission: Submission) -> bool:
        sort, size = self._sort_of(submission), len(submission.params)
        is_behind = sort.party in self._lines
        if is_behind or self._lacks_for_good(sort, size) or self._lacks_now(sort, size):
            return False
        self._enter(submission, size + self._expected(sort.party[0]))
        return True

    async def wait_to_enter(self, submission: Submission) -> None:
        """Raises RefusedError if the room is gone for good, or none comes within `max_wait`."""
        sort, size = self._sort_of(submission), len(submission.params)
        if self._lacks_for_good(sort, size):
            await self._disk.read()  # Room may have returned.
            self._refuse_if_full(sort, size)
        line, began = self._lines.setdefault(sort.party, asyncio.Lock()), time.time()
        self._waiting[sort.party] += 1
        try:
            async with asyncio.timeout(submission.queue_by - began), line:
                while store := self._lacks_now(sort, size):
                    self._refuse_if_full(sort, size)
                    if time.time() > began + _LONG_WAIT:
                        self._disk.note_wait(store, sort.party[0])
                    await self._disk.read()
        except TimeoutError:
            reason = "found the room on the broker's disk taken by calls that are under way"
            raise RefusedError(Kind.UNAVAILABLE, reason, retry_after=5.0) from None
        finally:
            self._waiting[sort.party] -= 1
            if not self._waiting[sort.party]:
                del self._waiting[sort.party], self._lines[sort.party]
        submission.restart_wait()
        self._enter(submission, size + self._expected(sort.party[0]))

    def leave(self, call_id: str) -> None:
        self._promised -= self._promises.pop(call_id, 0)
        self._unanswered.discard(call_id)
        if not self._unsorted.pop(call_id, None) and call_id in self._sorted:
            sort, size = self._sorted.pop(call_id)
            self._counts[sort] -= 1
            self._sizes[sort] -= size
            if not self._counts[sort]:
                del self._counts[sort], self._sizes[sort]

    def stay(self, call_id: str) -> None:
        """The call goes on without its request, so its outcome will be kept."""
        self._unanswered.add(call_id)

    def count_task(self, call: Call) -> None:
        """A task's record holds its call, with the arguments if they fit into a message."""
        self._disk.add("keys", _RECORD + len(call.params.json), (call.tool, call.caller))

    def _enter(self, submission: Submission, promise: int) -> None:
        call_id, size = submission.call.id, len(submission.params)
        self._promises[call_id] = promise = promise + 2 * _RECORD
        self._promised += promise
        self._unsorted[call_id] = submission
        if size > _SMALL:
            self._disk.add(self._waits_in(size)[0], size)

    def _refuse_if_full(self, sort: _Sort, size: int) -> None:
        if store := self._lacks_for_good(sort, size):
            raise RefusedError.over_budget(self._disk, store, self._needs(sort, 1, size, 0)[store])

    def _lacks_for_good(self, sort: _Sort, size: int) -> str | None:
        """A store that would have no room for the call even if no other were under way."""
        sent = self._sent()
        for store, need in self._needs(sort, 1, size, result=0).items():
            usage = self._disk.usage[store]
            leaving = min(usage.used, sent[store] + usage.passing)
            if not usage.takes(sort.party, need, promised=-leaving):
                return store
        return None

    def _lacks_now(self, sort: _Sort, size: int) -> str | None:
        sent, promised = self._sent(), self._promised_by_store()
        for store, need in self._needs(sort, 1, size, result=0).items():
            usage, others = self._disk.usage[store], promised[store]
            unstored = others.total() - min(usage.used, sent[store])
            if not usage.takes(sort.party, need, claim(others, sort.party), unstored):
                return store
        return None

    def _sort_all(self) -> None:
        while self._unsorted:
            call_id, submission = self._unsorted.popitem()
            sort, size = self._sorted[call_id] = self._sort_of(submission), len(submission.params)
            self._counts[sort] += 1
            self._sizes[sort] += size

    def _sent(self) -> dict[str, int]:
        """By store, how much of what is promised is arguments that wait there."""
        self._sort_all()
        sent: dict[str, int] = defaultdict(int)
        for sort, size in self._sizes.items():
            for store in sort.waits_in:
                sent[store] += size
        return sent

    def _promised_by_store(self) -> dict[str, Counter[Party]]:
        self._sort_all()
        promised: dict[str, Counter[Party]] = defaultdict(Counter)
        for sort, count in self._counts.items():
            size, result = self._sizes[sort], self._expected(sort.party[0])
            for store, need in self._needs(sort, count, size, count * result).items():
                promised[store][sort.party] += need
        return promised

    def _needs(self, sort: _Sort, count: int, size: int, result: int) -> dict[str, int]:
        """The stores that `count` calls may add to, with all their arguments and results."""
        records = count * _RECORD
        needs = defaultdict(int, calls=records)
        for store in sort.waits_in:
            needs[store] += size
        if self._gives_large_results(sort.party[0]):
            needs["payloads"] += result
        elif sort.in_ledger:
            needs["ledger"] += result
        if sort.in_ledger:
            needs["ledger"] += records
            needs["keys"] += records
        if sort.may_be_task:
            needs["keys"] += size * ("calls" in sort.waits_in)
            if sort.has_hooks:
                needs["payloads"] += size
        if sort.has_effects:
            needs["unknown"] += records + size * ("calls" in sort.waits_in)
        if sort.is_audited:
            needs["audit"] += records + min(2 * size, count * _SMALL)
        return needs

    def _gives_large_results(self, tool: str) -> bool:
        """Rare ones get no small call refused, until they add up to the tool's whole part."""
        is_usual = self._expected(tool) > self._payloads.inline_limit
        return is_usual or self._disk.usage["payloads"].is_used_up_by(tool)

    def _note_result(self, tool: str, size: int) -> None:
        """It takes two large results in a row to expect another."""
        if size <= (before := self._results.get(tool, 0)) <= _RECORD and before:
            return  # So little is not worth fading.
        large = self._payloads.inline_limit
        size = min(size, large) if 0 < before < large else size
        self._results.put(tool, max(size, int(_FADING * before)))

    def _expected(self, tool: str) -> int:
        return self._results.get(tool) or int(min(_FIRST_GUESS, self._disk.limit / 200))

    def _waits_in(self, size: int) -> tuple[str, ...]:
        """Arguments of middling size leave the queue for the payloads once there is a backlog."""
        if size > self._payloads.inline_limit:
            return ("payloads",)
        return ("calls", "payloads") if size > BULK else ("calls",)

    def _sort_of(self, submission: Submission) -> _Sort:
        call, request, policy = submission.call, submission.request, submission.tool.link.policy
        has_effects, risk = call.has_effects, max(link.policy.risk for link in call.links)
        is_read = call.method != TOOLS_CALL or all(
            each.definition.is_read_only for each in submission.chain
        )
        return _Sort(
            (call.tool, call.caller),
            self._waits_in(len(submission.params)),
            bool(has_effects or call.kept or call.decision or window_for(request, policy, False)),
            call.patient,
            has_effects,
            call.method in READ_BY_CALLER and risk >= (CONFIRMED_ONCE if is_read else AUDITED),
            submission.hooks is not None,
        )

    def _on_ended(self, ended: Ended) -> None:
        """Count what the call has left behind, until the broker's own figures show it."""
        call, answer, add = ended.call, ended.outcome.answer, self._disk.add
        if is_unanswered := call.id in self._unanswered:
            self.leave(call.id)
        if ended.adopted:
            return
        party = (call.tool, call.caller)
        if call.generation:
            add("ledger", _RECORD, party)
            add("keys", _RECORD, party)
        if answer:
            size = self._payloads.size_of(answer)
            self._note_result(call.tool, size)
            if call.generation or answer.key:
                stays = call.generation and (is_unanswered or call.has_key)
                add("payloads" if answer.key else "ledger", size, party if stays else None)
        elif leaves_letter(call, ended.outcome):
            size, is_safe = len(ended.params or b""), ended.outcome.failure.safe
            store = "payloads" if size > self._payloads.inline_limit else "unknown"
            size += evidence_size(*ended.outcome.attempts, *ended.outcome.failures)
            add("dead" if is_safe else store, size + 2 * _RECORD, party)
