"""Charges the calls of callers with a budget, from every outcome that this bridge hears of.

Workers tell a call's first bridge, whether or not its caller still waits. If that bridge has gone,
any other that follows the call hears of it. The account sees to it that each call counts once.
"""

import asyncio
from collections.abc import Callable

from toolbus.model.envelopes import READ_BY_CALLER
from toolbus.model.errors import Kind
from toolbus.model.outcomes import Outcome
from toolbus.model.recent import Recent
from toolbus.model.spending import Balance, Charge, CostBudget
from toolbus.stores.limits.accounts import Accounts
from toolbus_bridge.access.rules import Rules
from toolbus_bridge.model.events import Ended, Events, Overheard, Started

_REMEMBERED = 50_000
_MAY_STILL_RUN = (Kind.CANCELLED, Kind.TIMEOUT, Kind.OUTCOME_UNKNOWN)
"""A bridge can end a call so by itself, before the worker says what it has cost."""


class Budgets:
    def __init__(self, accounts: Accounts, events: Events, rules: Callable[[], Rules]) -> None:
        self.accounts = accounts
        self._rules = rules
        self.begun: Recent[str, tuple[str, CostBudget]] = Recent(_REMEMBERED)
        """By id, the caller and the budget of each call that this bridge has sent."""
        events.on(Started, self._on_started)
        events.on(Ended, self._on_ended)
        events.on(Overheard, self._on_overheard)

    def charge(
        self, call_id: str, outcome: Outcome, caller: str, budget: CostBudget
    ) -> asyncio.Future[Balance]:
        has_worked = bool(outcome.answer) and not outcome.is_error
        is_final = bool(
            outcome.answer or outcome.never_ran or outcome.failures[-1].kind not in _MAY_STILL_RUN
        )
        charge = Charge(call_id, outcome.cost, has_worked, is_final)
        return self.accounts.settle(caller, budget, charge)

    def _on_started(self, started: Started) -> None:
        who = started.request.client.who
        if who.budget and started.call.method in READ_BY_CALLER:
            self.begun.put(started.call.id, (who.name, who.budget))

    def _on_ended(self, ended: Ended) -> None:
        call = ended.call
        if call.id in self.begun:
            self.charge(call.id, ended.outcome, *self.begun[call.id])
        elif (ended.adopted or ended.is_inherited) and (
            budget := self._rules().caller(call.caller, call.roles).budget
        ):
            self.charge(call.id, ended.outcome, call.caller, budget)

    def _on_overheard(self, heard: Overheard) -> None:
        if heard.call_id in self.begun:
            self.charge(heard.call_id, heard.outcome, *self.begun[heard.call_id])
