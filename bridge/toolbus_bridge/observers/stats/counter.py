"""Counts each call once, however many bridges learn its outcome.

The bridge that took a call counts it. But a call with a key, a task or a question can be adopted,
and can outlive that bridge. So unless it is answered at once, whoever learns the outcome claims the
count in the broker, later and off the call's path. All of them judge by the same outcome, and so
agree on which rule holds.
"""

import asyncio
import secrets
import time
from typing import NamedTuple

from toolbus.concurrency.bulk_reads import in_batches
from toolbus.model.envelopes import TOOLS_CALL, Call
from toolbus.model.errors import FullError
from toolbus.model.outcomes import Outcome
from toolbus.model.recent import Recent
from toolbus.stores.keys import Keys
from toolbus.stores.payloads import too_slow
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.model.events import (
    CacheHit,
    Ended,
    Events,
    LetGo,
    Overheard,
    Refused,
    Repeated,
    ToolsListed,
    UnknownToolCalled,
)
from toolbus_bridge.observers.stats.histograms import Durations
from toolbus_bridge.observers.stats.tallies import CANCELLED, SUCCESS, Summary

_AT_ONCE = 1.0
"""In seconds. A bridge that stops follows its calls for this long."""
_MAX_CLAIMS = 10_000
_MAX_NAME = 128


class _Claim(NamedTuple):
    counts: Summary
    token: bytes
    is_ours: bool


class Counter:
    def __init__(self, events: Events, keys: Keys, catalog: LocalCatalog) -> None:
        self._keys = keys
        self._catalog = catalog
        self._fresh = Summary()
        self._claims: dict[str, _Claim] = {}
        self._claimed: Recent[str, None] = Recent(_MAX_CLAIMS)
        self._claiming = asyncio.Lock()
        self._asking: dict[str, Call] = {}
        events.on(Ended, self._on_ended)
        events.on(Refused, self._on_refused)
        events.on(Repeated, self._on_repeated)
        events.on(CacheHit, self._on_hit)
        events.on(LetGo, self._on_let_go)
        events.on(Overheard, self._on_overheard)
        events.on(UnknownToolCalled, self._on_unknown_tool)
        events.on(ToolsListed, lambda listed: self._discovered("list", listed.seconds))
        catalog.heartbeat.on_echo.append(lambda _, seconds: self._discovered("catalog", seconds))

    def _on_ended(self, ended: Ended) -> None:
        if ended.outcome.cache_age is not None:
            return  # A repeat has fetched a hit by its key.
        if ended.adopted or ended.call.kept:
            self._share(ended.call, ended.outcome, is_ours=not ended.adopted)
        else:
            self._count(ended.call, ended.outcome)

    def _on_refused(self, refused: Refused) -> None:
        if not refused.was_sent:
            self._count(refused.call, refused.outcome)

    def _on_repeated(self, repeated: Repeated) -> None:
        if (call := repeated.call).method == TOOLS_CALL:
            self._fresh.tool(call.tool).repeats += 1
            self._fresh.caller(call.caller[:_MAX_NAME]).repeats += 1

    def _on_hit(self, hit: CacheHit) -> None:
        self._fresh.tool(hit.call.tool).cache_hits += 1

    def _on_let_go(self, let_go: LetGo) -> None:
        self._asking[let_go.call.id] = let_go.call

    def _on_overheard(self, heard: Overheard) -> None:
        """A worker tells the outcome to the call's first bridge, even if that has let it go."""
        call = self._asking.get(heard.call_id)
        if call and any(link.tool == heard.outcome.tool for link in call.links):
            self._share(self._asking.pop(call.id), heard.outcome, is_ours=True)

    def _on_unknown_tool(self, _: UnknownToolCalled) -> None:
        self._fresh.unknown_tool_calls += 1

    def _count(self, call: Call, outcome: Outcome) -> None:
        """A call of which no other bridge will learn."""
        if call.method == TOOLS_CALL and not call.is_unasked:
            self._tally(self._fresh, call, outcome)

    def _discovered(self, step: str, seconds: float | None) -> None:
        if seconds is not None:
            self._fresh.discovery.setdefault(step, Durations()).observe(seconds)

    def take(self) -> Summary:
        """What has been counted since the last time."""
        fresh, self._fresh = self._fresh, Summary()
        too_late = time.time() - 60
        self._asking = {key: call for key, call in self._asking.items() if call.deadline > too_late}
        return fresh

    @property
    def has_claims(self) -> bool:
        return bool(self._claims)

    async def claim(self) -> None:
        """Settle who counts the calls that other bridges may know. Raises BrokerError."""
        async with self._claiming:
            await in_batches(self._claim, list(self._claims))

    async def _claim(self, call_id: str) -> None:
        if not (claim := self._claims.get(call_id)):
            return
        try:
            has_won = await self._keys.claim_count(call_id, claim.token)
        except FullError:
            has_won = claim.is_ours
        # After an error in its batch, this may have run beside a second try.
        if self._claims.pop(call_id, None) and has_won:
            self._fresh.add(claim.counts)
        self._claimed.put(call_id, None)

    def _share(self, call: Call, outcome: Outcome, is_ours: bool) -> None:
        if call.method != TOOLS_CALL or call.id in self._claims or call.id in self._claimed:
            return
        is_prompt = outcome.answer and not outcome.link and outcome.ended < call.accepted + _AT_ONCE
        if not is_prompt and len(self._claims) < _MAX_CLAIMS:
            claim = self._claims[call.id] = _Claim(Summary(), secrets.token_bytes(8), is_ours)
            self._tally(claim.counts, call, outcome)
        elif is_ours:
            self._count(call, outcome)

    def _tally(self, summary: Summary, call: Call, outcome: Outcome) -> None:
        tool, caller = summary.tool(call.tool), summary.caller(call.caller[:_MAX_NAME])
        if outcome.answer:
            name = "tool_error" if outcome.is_error else SUCCESS
        else:
            name = CANCELLED if outcome.was_cancelled else outcome.failure.kind.value
        tool.outcomes[name] = tool.outcomes.get(name, 0) + 1
        # The audit log and the list of calls measure it so, and a percentile must agree with them.
        tool.durations.observe(max(0.0, outcome.ended - call.accepted))
        tool.fallbacks += outcome.tool != call.tool
        caller.calls += 1
        caller.outcomes[name] = caller.outcomes.get(name, 0) + 1
        if call.roles != caller.roles:
            caller.note_roles(call.roles)
        if (link := call.links[0]).tool == call.tool:
            tool.deprecated += link.policy.is_retiring
            if link.ranges and (newest := self._catalog.index.tool(call.tool)):
                caller.outdated += link.version != newest.link.version
        tried = {link.tool: False for link in call.links}
        for failure in outcome.failures:
            # A slow network sheds calls too, but more workers would not help with that.
            if failure.shed and failure.tool in tried and failure != too_slow(failure.tool):
                summary.tool(failure.tool).shed += 1
        for attempt in outcome.attempts:
            if attempt.tool not in tried:
                continue  # A worker has no say about other tools.
            ran, until = summary.tool(attempt.tool), attempt.started + attempt.seconds
            ran.retries += tried[attempt.tool]
            tried[attempt.tool] = True
            ran.cost += attempt.cost
            caller.cost += attempt.cost
            if attempt.turn_wait:
                ran.turn_waits.observe(attempt.turn_wait)
            if attempt.timed_out:
                ran.timeouts += 1
                ran.note_timeouts(until)
            elif until > ran.in_time_at:
                ran.in_time_at = until
