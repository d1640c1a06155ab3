"""Holds an answer to the smallest `max_result` that applies, and keeps the whole of one it cuts."""

import asyncio
import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import msgspec

from toolbus.concurrency.room import SMALL, Room
from toolbus.model.envelopes import Link
from toolbus.model.errors import BrokerError
from toolbus.model.tools.schemas import Schema, compiled
from toolbus.stores.kept_results import Chunks, KeptResult, KeptResults
from toolbus_bridge.calls.fitting.cutting import Cutting
from toolbus_bridge.calls.fitting.raw_json import size_of
from toolbus_bridge.calls.fitting.whole import Whole
from toolbus_bridge.catalog.listing import CatalogEntry
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.model import results
from toolbus_bridge.model.caller import Caller
from toolbus_bridge.model.replies import Answer, Cut

log = logging.getLogger(__name__)

FOR_THE_REVISION = 160
"""The most bytes that fitting a result to its client's revision of MCP adds."""
_LEAST_WAIT, _LONGEST_WAIT = 2.0, 10.0
"""For the broker to take the whole. The caller's answer waits meanwhile."""
_TIME_TO_REPEAT = 30


@dataclass
class Cutter:
    _catalog: LocalCatalog
    _kept: KeptResults
    _room: Room

    async def fit(
        self,
        answer: Answer,
        who: Caller,
        hooks: str,
        tool: CatalogEntry | None = None,
        can_owe: bool = False,
    ) -> Answer:
        """`hooks` is the digest of those in force for the answer.

        `tool` is as the caller knows it. With `can_owe`, an equal call could get the outcome.
        """
        call, json = answer.call, answer.json
        links = tuple(self._links(answer))
        limits = (who.max_result, *(link.policy.max_result for link in links))
        if json is None or not (limit := min(filter(None, limits), default=0)):
            return answer
        room = limit - _added_to(answer)
        tool = tool or self._catalog.index.tool(call.tool, who.ranges_for(call.tool))
        # Only an app can call such a tool, and no model reads the result.
        if len(json) <= room or (tool and tool.is_app_only):
            return answer
        if len(json) > SMALL:
            self._room.cover(call.caller, call.tool, 2 * len(json))
        chunks = self._kept.new_chunks()
        whole = await asyncio.to_thread(Whole, json, answer.outcome.is_rpc_error, chunks)
        kept = KeptResult(links, limit, chunks.length, chunks.chunk_length, hooks)
        handle, is_write = self._kept.handle_for(chunks, kept), call.has_effects
        schema = None if whole.is_error else _schema(answer, tool)
        cutting = Cutting(call.tool, limit, room, schema, is_write, handle)
        cut = await asyncio.to_thread(cutting.cut, whole)
        if "handle" in cut.facts and not await self._keep(answer, who, handle, chunks, kept):
            left = int(answer.outcome.ended + call.repeat_window - _TIME_TO_REPEAT - time.time())
            within = max(0, left) if can_owe and is_write else 0
            cutting = replace(cutting, handle="", repeat_within=within)
            cut = await asyncio.to_thread(cutting.cut, whole)
        # It keeps its `json`, since a delivery that is undone must put back the whole.
        return msgspec.structs.replace(answer, cut=cut, is_owed=bool(cutting.repeat_within))

    def _links(self, answer: Answer) -> Iterator[Link]:
        """The tool that was called and the one that served, with the policy that they have now."""
        for name in dict.fromkeys([answer.call.tool, answer.outcome.tool]):
            link = next((each for each in answer.call.links if each.tool == name), None)
            # A tool without a worker is no link of the call.
            tool = self._catalog.find(link) if link else self._catalog.find_unlisted(name)
            if link := tool.link if tool else link:
                yield link

    async def _keep(
        self, answer: Answer, who: Caller, handle: str, chunks: Chunks, kept: KeptResult
    ) -> bool:
        call, why = answer.call, "its caller has no room left in the store payloads"
        seconds = min(max(call.deadline - time.time(), _LEAST_WAIT), _LONGEST_WAIT)
        try:
            async with asyncio.timeout(seconds):
                if await self._kept.keep(who.name, handle, chunks, kept, call.has_effects):
                    return True
        except (BrokerError, TimeoutError) as error:
            why = str(error) or "the broker did not take it in time"
        log.warning("The rest of a result of %s could not be kept: %s.", call.tool, why)
        return False


def _added_to(answer: Answer) -> int:
    """At most how many bytes the bus adds to the tool's JSON: its `_meta`, and other notices."""
    if answer.outcome.is_rpc_error:
        return 0
    return (
        size_of(results.render(msgspec.structs.replace(answer, cut=Cut(b"{}")))) + FOR_THE_REVISION
    )


def _schema(answer: Answer, tool: CatalogEntry | None) -> Schema | None:
    """What a client checks a result against, unless that is an error."""
    given = msgspec.json.decode(answer.call.output_schema)
    return compiled(tool.listing().get("outputSchema") if tool else given)
