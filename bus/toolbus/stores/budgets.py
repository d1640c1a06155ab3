"""How a bus divides an account's storage, if the account wants a size for each stream.

Over half is left for streams to grow into. That takes seconds, so those that fill in bursts start
with the most.
"""

from toolbus.broker.quota import Budget
from toolbus.broker.subjects import Subjects

_PERCENT = {
    "payloads": 12,
    "ledger": 6,
    # For each of the four shared queue streams, and for each group's.
    "calls": 4,
    "audit": 2,
    "keys": 2,
    "catalog": 2,
    "dead": 2,
    "unknown": 2,
    "approvals": 1,
    "restoring": 0,
}
_OTHERS = 0.5


def budget_of(subjects: Subjects, store: str) -> Budget:
    return Budget(subjects.namespace, _PERCENT.get(store, _OTHERS) / 100)
