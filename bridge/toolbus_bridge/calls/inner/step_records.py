"""Keeps every run of a tool on the path that its earlier runs took.

A step that failed may run again, but not once its tool has gone on past the failure. Then what the
tool was shown is pinned under the step's key. One compare-and-swap thus decides between a pin and
a new try of the step, even if a worker that was taken for dead is still sending.
"""

from dataclasses import dataclass

from msgspec.structs import replace

from toolbus.broker.signals import StepEnding
from toolbus.model import codec
from toolbus.model.envelopes import Call
from toolbus.model.errors import Kind
from toolbus.model.outcomes import Failure, Outcome
from toolbus.stores.disk import Disk
from toolbus.stores.keys import Keyed, KeyReading, Keys, key_name
from toolbus.stores.ledger import Ledger


@dataclass
class StepRecords:
    """Methods take the outer call, the step's tool and the step's key. They raise BrokerError."""

    _keys: Keys
    _ledger: Ledger
    _disk: Disk

    async def pinned(self, outer: Call, tool: str, key: str) -> StepEnding | None:
        keyed = (await self._find(outer, tool, key)).keyed
        return keyed.pinned if keyed else None

    async def pin(self, outer: Call, tool: str, key: str, ending: StepEnding) -> bool:
        """False if the step has, or may have, run in a way that `ending` does not tell of."""
        failure = ending.failure and replace(ending.failure, in_doubt=())
        ours = Keyed(outer, "", replace(ending, failure=failure, is_pinned=True))
        while True:
            keyed, revision = await self._find(outer, tool, key)
            if keyed and keyed.pinned:
                return _is_alike(keyed.pinned, ending)
            is_of_another = keyed and keyed.call.id != ending.call_id
            if keyed and is_of_another and not _did_nothing(await self._ledger.outcome(keyed.call)):
                return False
            if await self._keys.point(key_name(outer.caller, tool, key), ours, revision):
                self._disk.add("keys", len(codec.encode(ours)), (outer.tool, outer.caller))
                return True

    async def checked(
        self, outer: Call, tool: str, key: str, ask: str, ending: StepEnding
    ) -> StepEnding:
        """`ending`, with its failure put right by what the step's key and the ledger say."""
        failure, keyed = ending.failure, (await self._find(outer, tool, key)).keyed
        if not (failure and keyed):
            return ending
        if keyed.pinned:
            return keyed.pinned
        if _did_nothing(outcome := await self._ledger.outcome(keyed.call)):
            return ending
        has_run, is_of_its_call = bool(outcome and outcome.answer), ending.call_id == keyed.call.id
        if is_of_its_call and not has_run:
            return ending
        if is_of_its_call and keyed.call.lineage.ask == ask:
            return ending if failure.safe else _without_result(tool, failure.reason, ending.call_id)
        # An earlier run may have acted on the outcome, so this one cannot be pinned in its place.
        did = "ran" if has_run else "may have run"
        said = f"{tool} {did} earlier, but now {failure.reason}"
        if has_run:
            return _without_result(tool, said)
        return StepEnding(failure=Failure(tool, Kind.OUTCOME_UNKNOWN, said, safe=False))

    async def _find(self, outer: Call, tool: str, key: str) -> KeyReading:
        return await self._keys.find(key_name(outer.caller, tool, key))


def _without_result(tool: str, reason: str, call_id: str = "") -> StepEnding:
    failure = Failure(tool, Kind.FAILED, reason, safe=False)
    return StepEnding(failure=failure, call_id=call_id, has_run=True)


def _did_nothing(outcome: Outcome | None) -> bool:
    return outcome is not None and not outcome.answer and outcome.failure.safe


def _is_alike(one: StepEnding, other: StepEnding) -> bool:
    if one.failure and other.failure:
        return (one.failure.kind, one.failure.safe) == (other.failure.kind, other.failure.safe)
    return one.answer == other.answer
