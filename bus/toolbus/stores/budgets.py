"""How a bus divides the broker's storage among its stores."""

from typing import NamedTuple

from toolbus.broker.quota import Reservation
from toolbus.broker.subjects import Subjects


class Share(NamedTuple):
    """Both numbers are percent of the bytes that others have left to the bus."""

    budget: float
    """What calls may fill. A store without one does not grow with the number of calls."""
    reserved: float
    """The size with which each of its streams starts, if the account wants sizes.

    Over half of the storage is left for them to grow into.
    """
    holds: str = ""
    remedy: str = ""


_SOONER = "wait for keys and tasks to expire (a lower keep_keys frees none under 13 hours old)"
_DROP = "replay or drop what `toolbus dead list` shows"
SHARES = {
    "payloads": Share(19, 12, "large arguments and results", f"{_DROP}, or {_SOONER}"),
    "ledger": Share(16, 6, "outcomes", _SOONER),
    "audit": Share(18, 2, "audit records", "export the log and lower keep in [audit]"),
    "calls": Share(10, 4, "queued calls", "add workers or cancel calls"),
    "keys": Share(10, 2, "keys", _SOONER),
    "dead": Share(6, 2, "dead letters that did not take effect", _DROP),
    "unknown": Share(6, 2, "dead letters that must be kept", _DROP),
    "approvals": Share(3, 1, "requests for approval", "decide what `toolbus approvals` shows"),
    "catalog": Share(0, 2),
    "restoring": Share(0, 0),
}
_OTHERS = Share(0, 0.5)

CALLS_STOP_AT, QUEUES_STOP_AT = 0.92, 0.97
"""Of the storage as a whole. The rest is for heartbeats, claims and operators' actions."""


def reservation_of(subjects: Subjects, store: str) -> Reservation:
    return Reservation(subjects.namespace, SHARES.get(store, _OTHERS).reserved / 100)
