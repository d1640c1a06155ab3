"""A caller's budget, and the account of what it has spent. There is no I/O here.

A call's cost is known only when it ends. So while it is under way, the account holds what its tool
has lately cost this caller, which keeps a burst from running far past the budget.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from toolbus.model.codec import Record

UNPRICED_AT_ONCE = 4
"""How many calls of a tool may begin, in a minute, before any has shown what the tool costs."""
MAX_OPEN = 1000
_MAX_PRICES = 100
_ID_TAIL = 12
_LATE_WORD = 30.0
"""For how long a worker may still report on a call that a bridge has ended."""


class CostBudget(NamedTuple):
    amount: float
    period: float
    """In seconds, from the first cost after the last period."""


class OpenCall(msgspec.Struct, array_like=True):
    tool: str
    began: float
    until: float
    """When no outcome can come any more."""
    paid: float | None = None
    """Set once it has ended, while its worker may still report a higher cost."""
    depth: int = 0
    """How many calls wait for this one, as their inner call."""


class Charge(NamedTuple):
    """What a call has cost so far."""

    call_id: str
    cost: float = 0.0
    has_worked: bool = False
    is_final: bool = True


class Balance(NamedTuple):
    amount: float
    left: float
    renews_in: float | None
    """In seconds. None while nothing is spent."""


class Account(Record):
    budget: CostBudget
    began: float = 0.0
    spent: float = 0.0
    prices: dict[str, float] = {}
    open: dict[str, OpenCall] = {}

    def balance(self, now: float) -> Balance:
        amount, seconds = self.budget.amount, self.began + self.budget.period - now
        if seconds <= 0:
            return Balance(amount, amount, None)
        return Balance(amount, max(0.0, round(amount - self.spent, 9)), round(seconds, 3))

    def admit(self, calls: Iterable[tuple[str, OpenCall]], now: float) -> Iterator[str]:
        """Open the calls that may begin now, and give their ids."""
        calls = list(calls)
        for depth in sorted({call.depth for _, call in calls}, reverse=True):
            yield from self._admit([each for each in calls if each[1].depth == depth], depth, now)

    def _admit(self, calls: list[tuple[str, OpenCall]], depth: int, now: float) -> Iterator[str]:
        if not (left := self.balance(now).left):
            return
        # What outer calls hold comes free only after their inner calls, which cannot wait for it.
        others = [each for each in self.open.values() if each.depth >= depth]
        count = len(others)
        left -= sum(map(self._held_for, others))
        under_way = Counter(e.tool for e in others if e.paid is None and e.began > now - 60)
        for call_id, call in calls:
            if (name := call_id[-_ID_TAIL:]) not in self.open:
                price = self.prices.get(call.tool)
                if count >= MAX_OPEN or (price != 0 and left < 1e-9):
                    continue
                if price is None and under_way[call.tool] >= UNPRICED_AT_ONCE:
                    continue
                self.open[name] = OpenCall(call.tool, now, call.until, depth=depth)
                count += 1
                under_way[call.tool] += 1
                left -= price or 0.0
            yield call_id

    def settle(self, charge: Charge, now: float) -> None:
        """Any bridge may bring the same charge, any number of times."""
        call_id, cost, has_worked, is_final = charge
        if not (call := self.open.get(name := call_id[-_ID_TAIL:])):
            return
        paid = call.paid or 0.0
        self._charge(cost - paid, now)
        if cost > paid or has_worked:
            # A price rises at once and falls slowly, since it is there to prevent overspending.
            self.prices[call.tool] = round(max(cost, 0.8 * self.prices.pop(call.tool, 0.0)), 9)
            if len(self.prices) > _MAX_PRICES:
                del self.prices[next(iter(self.prices))]
        if is_final:
            del self.open[name]
        else:
            call.paid = max(cost, paid)
            call.until = min(call.until, now + _LATE_WORD)

    def close_overdue(self, now: float) -> None:
        """A call whose outcome no bridge saw is charged what was held for it."""
        for name, call in list(self.open.items()):
            if call.until < now:
                del self.open[name]
                if now < call.until + self.budget.period:
                    self._charge(self._held_for(call), now)

    def _held_for(self, call: OpenCall) -> float:
        return self.prices.get(call.tool, 0.0) if call.paid is None else 0.0

    def _charge(self, cost: float, now: float) -> None:
        if cost > 0:
            if now >= self.began + self.budget.period:
                self.began, self.spent = now, 0.0
            self.spent += cost
