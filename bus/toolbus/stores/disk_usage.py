"""Who may still add to a store. No I/O.

Nobody has a fixed part of a budget. What a tool holds, and once more what the caller holds through
it, may be `_PER_FREE` times what is still free. So a lone flood stops at three quarters, the next
at three quarters of the rest, and whoever holds little always finds room.
"""

import math
from collections import Counter
from dataclasses import dataclass, field

from toolbus.broker.limits import size
from toolbus.stores.budgets import SHARES

Party = tuple[str, str]
"""A tool and one of its callers."""

_PER_FREE = 6
_PER_FREE_FOR_READS = 3
_MOST_FOR_A_TOOL = _PER_FREE / (_PER_FREE + 1)
WARNS_AT = 0.6


def claim(held: Counter[Party], party: Party) -> float:
    return held[party] + sum(count for (tool, _), count in held.items() if tool == party[0])


@dataclass
class Usage:
    """One store's. All sizes are in bytes, for one replica."""

    name: str
    budget: float = math.inf
    used: float = 0
    free: float = math.inf
    held: Counter[Party] = field(default_factory=Counter)
    """What stays after its calls have ended, by estimate."""
    settled: float = 0
    """What is nobody's, and yet has been there for some seconds."""
    is_squeezed: bool = False
    """The broker as a whole has less room left than this store's budget has."""

    @classmethod
    def measured(
        cls, name: str, budget: float, used: float, held: Counter[Party], left: float, old: float
    ) -> "Usage":
        """`left` is what the broker would still take. Up to `old` bytes predate the budgets."""
        usage = cls(name, budget, used, 0, held)
        # What one tool has beyond its most, or what is from before there were budgets, does not
        # shut out the others. Whatever else is nobody's counts in full, or it would have no bound.
        parts = (*usage.by_tool().values(), min(old, used - held.total()))
        excess = sum(max(0.0, each - _MOST_FOR_A_TOOL * budget) for each in parts)
        usage.free = min(left, budget - used + excess)
        return usage

    @property
    def passing(self) -> float:
        """What will soon be gone, such as results on their way to their callers."""
        return max(0.0, self.used - self.held.total() - self.settled)

    def by_tool(self) -> Counter[str]:
        tools: Counter[str] = Counter()
        for (tool, _), count in self.held.items():
            tools[tool] += count
        return tools

    def is_used_up_by(self, tool: str) -> bool:
        most = _MOST_FOR_A_TOOL * self.budget
        return self.used > most and self.by_tool()[tool] > most

    @property
    def slack(self) -> float:
        """How much may be added before anybody must be looked at."""
        return (_PER_FREE * self.free - 2 * self.used) / (_PER_FREE + 2)

    def takes(self, party: Party, need: float, under_way: float = 0, promised: float = 0) -> bool:
        """`under_way` adds to the party's claim, and `promised` comes off what is free."""
        free = self.free - promised
        return need <= free and claim(self.held, party) + under_way <= _PER_FREE * free

    def takes_reads(self, party: Party) -> bool:
        """Records that can be summed up stop early, and so leave room for those that cannot."""
        if 2 * self.used <= _PER_FREE_FOR_READS * self.free:
            return True
        is_short = self.used > 4 * self.free
        return not is_short and claim(self.held, party) <= _PER_FREE_FOR_READS * self.free

    @property
    def refused(self) -> list[Party]:
        """Those who are refused for what they hold, the largest first."""
        if self.slack >= 0:
            return []
        large = (each for each, count in self.held.most_common() if count > self.budget / 100)
        return [party for party in large if not self.takes(party, 0)]

    @property
    def refused_tools(self) -> set[str]:
        return {tool for tool, _ in self.refused}

    @property
    def is_filling(self) -> bool:
        return self.used > WARNS_AT * self.budget

    @property
    def filler(self) -> str:
        """The tool that holds the most, if that is a fair part."""
        most = self.by_tool().most_common(1)
        return next((tool for tool, count in most if count > self.used / 10), "")

    @property
    def summary(self) -> str:
        said = f"The store {self.name} holds {size(self.used)} of {SHARES[self.name].holds}"
        whose = f" {self.filler} has put the most there." if self.filler else ""
        return f"{said}, and its budget is {size(self.budget)}.{whose}{self._refusals}"

    @property
    def _refusals(self) -> str:
        if self.is_squeezed or self.name == "dead":
            return ""
        if self.free <= 0:
            return " All calls that would add to it are refused."
        if not (refused := [f"{tool} by {caller}" for tool, caller in self.refused]):
            return ""
        named = ", ".join(refused[:3]) + (" and more" if refused[3:] else "")
        return f" Calls of {named} have used their part and are refused; the rest is for others."
