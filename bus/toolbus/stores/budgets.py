"""How a bus divides an account's storage, if the account wants a size for each stream."""

from toolbus.broker.quota import Budget
from toolbus.broker.subjects import Subjects

PERCENT = {
    "ledger": 18,
    "payloads": 12,
    "audit": 10,
    "keys": 8,
    "catalog": 4,
    "dead": 3,
    "unknown": 2,
    "history": 2,
    "clients": 1,
    "approvals": 1,
    "limits": 1,
    "reports": 1,
    "consents": 0.5,
    "stragglers": 0.5,
    "restoring": 0,
    # For each of the four shared queue streams, and for each group's.
    "calls": 4,
}


def budget_of(subjects: Subjects, store: str) -> Budget:
    return Budget(subjects.namespace, PERCENT[store] / 100)
