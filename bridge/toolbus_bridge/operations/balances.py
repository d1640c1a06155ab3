"""What is left of callers' budgets, for operators."""

import time
from collections.abc import Iterable

from msgspec import Struct

from toolbus.concurrency.bulk_reads import in_batches
from toolbus.model.spending import Account
from toolbus.stores.accounts import Accounts
from toolbus_bridge.access.rules import Rules
from toolbus_bridge.model.results import timestamp

_MOST_READ = 200


class CallerBudget(Struct):
    caller: str
    amount: float
    left: float
    renews: str | None
    """Null while nothing is spent."""


async def balances(accounts: Accounts, rules: Rules, seen: Iterable[str]) -> list[CallerBudget]:
    """Of the callers in the file and those `seen` lately, the nearest to being spent first."""

    async def read(name: str) -> CallerBudget | None:
        account, configured = await accounts.read(name), rules.caller(name).budget
        # The roles that a token claims are known only from what its calls have left behind.
        if not (budget := configured or (account and account.budget)):
            return None
        account = account or Account(budget)
        account.budget = budget
        balance = account.balance(now := time.time())
        renews = timestamp(now + balance.renews_in) if balance.renews_in else None
        return CallerBudget(name, balance.amount, balance.left, renews)

    names = [name for name in rules.callers if rules.caller(name).budget]
    if rules.issuer and any(role.budget for role in rules.roles.values()):
        names += (name for name in seen if name not in names)
    found = filter(None, await in_batches(read, names[:_MOST_READ]))
    return sorted(found, key=lambda each: (each.left / each.amount, each.caller))
