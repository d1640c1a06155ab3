"""Refuse the call if its caller's budget is spent, and tell the caller what is left."""

import asyncio
import time

from toolbus.concurrency.steps import only_for, only_if
from toolbus.model.envelopes import READ_BY_CALLER
from toolbus.model.errors import Cause, Kind
from toolbus.model.spending import Balance, Charge
from toolbus_bridge.calls.budgets import Budgets
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.model.refusal import RefusedError
from toolbus_bridge.model.replies import Answer, Reply
from toolbus_bridge.model.results import timestamp


@only_for(lambda traits: traits.has_caller_limit)
@only_if(
    lambda submission: (
        submission.request.client.who.budget
        and submission.call.method in READ_BY_CALLER
        and not submission.request.only_lists
    )
)
async def budget(budgets: Budgets, below: Next, submission: Submission) -> Reply:
    call, allowed = submission.call, submission.request.client.who.budget
    assert allowed
    try:
        admission = await budgets.accounts.admit(call, allowed, call.start_by(call.hop.entered))
        if not admission.is_admitted:
            raise _refusal(admission.balance)
        submission.restart_wait()
        reply = await below(submission)
    finally:
        if call.id not in budgets.begun:
            budgets.accounts.settle(call.caller, allowed, Charge(call.id))
    if isinstance(reply, Answer) and not reply.is_still_running:
        charged = budgets.charge(reply.call.id, reply.outcome, call.caller, allowed)
        # The answer matters more than the balance, so it waits only a moment for the broker.
        await asyncio.wait([charged], timeout=min(0.2, call.deadline - time.time()))
        reply.balance = charged.result() if charged.done() else None
    return reply


def _refusal(balance: Balance) -> RefusedError:
    if balance.left or balance.renews_in is None:
        reason = "had to wait too long to learn what your other calls cost of your budget"
        return RefusedError(Kind.RATE_LIMIT, reason, advice="try again when those have ended")
    renews = timestamp(time.time() + balance.renews_in)[:19]
    return RefusedError(
        Kind.RATE_LIMIT,
        f"was refused, because your budget of {balance.amount:.10g} is spent",
        balance.renews_in,
        advice=f"call no tool until the budget renews at {renews}Z, and tell the user",
        cause=Cause.BUDGET,
    )
