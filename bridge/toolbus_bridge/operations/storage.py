"""Each store's use of its room, for operators. Sizes are in bytes, for one replica."""

import asyncio
import math
import time
from enum import StrEnum

from msgspec import Struct

from toolbus.stores.budgets import SHARES
from toolbus.stores.disk import Disk, Shortage
from toolbus.stores.disk_usage import Usage
from toolbus_bridge.model.results import timestamp

_PATIENCE = 3.0
_MOST_HOLDERS = 5


class StoreState(StrEnum):
    OK = "ok"
    FILLING = "filling"
    REFUSING = "refusing"
    FULL = "full"
    CROWDED_OUT = "crowded_out"
    BROKER_SHORT = "broker_short"
    NO_BUDGET = "no_budget"
    UNKNOWN = "unknown"


_LEVELS = {
    StoreState.OK: "ok",
    StoreState.REFUSING: "error",
    StoreState.FULL: "error",
    StoreState.CROWDED_OUT: "error",
    StoreState.NO_BUDGET: "off",
}


class Holder(Struct):
    tool: str
    caller: str
    bytes: int
    """An estimate, since the broker counts only by stream."""
    refused: bool
    """It has used its part, and its calls that need this store are refused."""


class StoreView(Struct, kw_only=True):
    name: str
    holds: str
    state: StoreState
    level: str
    """`ok`, `warning`, `error`, or `off` for a store without a budget."""
    used_bytes: int | None
    """Null if it has never been measured."""
    budget_bytes: int | None
    holders: list[Holder]
    """The five that have left the most there."""
    when_full: str
    cause: str
    advice: str
    """How to make room, whether or not that is needed yet."""


class Storage(Struct, kw_only=True):
    measured: str | None
    """When these figures were read. Null if they never were."""
    stale: bool
    """The broker could not be read just now, so every store's state is `unknown`."""
    stored_bytes: int | None
    """All that the broker's account holds, with the catalog and others' streams."""
    others_bytes: int | None
    """How much of that is in none of the stores below."""
    limit_bytes: int | None
    """Null if the broker does not tell it."""
    setting: str
    """The broker's setting that gives the limit."""
    cause: str
    advice: str
    """Both are empty unless the broker as a whole is short of room."""
    stores: list[StoreView]


async def read_storage(disk: Disk) -> Storage:
    """It answers even while the broker is away, with the last reading."""
    asked = time.time()
    await asyncio.wait([disk.read_soon()], timeout=_PATIENCE)
    is_stale, at = disk.measured_at < asked, disk.measured_at
    shortages = {each.store: each for each in disk.shortages()}
    of_broker, stores = shortages.get("broker"), []
    for usage in disk.usage.values():
        own, share = shortages.get(usage.name), SHARES[usage.name]
        state = StoreState.UNKNOWN if is_stale else _state(usage, own, of_broker)
        advice = own.advice if own else disk.advice(usage.name)
        if of_broker and disk.is_crowded_out and not own:
            advice = of_broker.advice
            if state in (StoreState.FULL, StoreState.REFUSING):
                state = StoreState.CROWDED_OUT
        view = StoreView(
            name=usage.name,
            holds=share.holds,
            state=state,
            level=_LEVELS.get(state, "warning"),
            used_bytes=_whole(usage.used) if at else None,
            budget_bytes=_whole(usage.budget),
            holders=_holders(usage),
            when_full=share.when_full,
            cause=own.summary if own else "",
            advice=advice,
        )
        stores.append(view)
    return Storage(
        measured=timestamp(at) if at else None,
        stale=is_stale,
        stored_bytes=_whole(disk.stored) if at else None,
        others_bytes=_whole(disk.others) if at else None,
        limit_bytes=_whole(disk.limit),
        setting=disk.setting,
        cause=of_broker.summary if of_broker else "",
        advice=of_broker.advice if of_broker else "",
        stores=stores,
    )


def _state(usage: Usage, own: Shortage | None, of_broker: Shortage | None) -> StoreState:
    if usage.name != "dead":  # Its letters give way, so it refuses nobody.
        if usage.free <= 0:
            return StoreState.FULL
        if usage.refused:
            return StoreState.REFUSING
    if own:
        return StoreState.FILLING
    if of_broker:
        return StoreState.BROKER_SHORT
    return StoreState.OK if usage.budget < math.inf else StoreState.NO_BUDGET


def _holders(usage: Usage) -> list[Holder]:
    refused = [] if usage.name == "dead" else usage.refused
    most = usage.held.most_common(_MOST_HOLDERS)
    return [Holder(*party, count, party in refused) for party, count in most if count > 0]


def _whole(size: float) -> int | None:
    return round(size) if size < math.inf else None
