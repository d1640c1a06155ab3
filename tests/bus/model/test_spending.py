"""A caller's account: what it lets begin, and what it charges."""

from toolbus.model.spending import MAX_OPEN, Account, Charge, CostBudget, OpenCall

NOW = 1e6


def admit(account, *ids, tool="llm", now=NOW):
    return list(account.admit([(each, OpenCall(tool, 0, now + 300)) for each in ids], now))


def priced(amount, price, tool="llm"):
    account = Account(CostBudget(amount, 3600))
    admit(account, "first", tool=tool)
    account.settle(Charge("first", price, has_worked=True), NOW)
    return account


def test_a_period_begins_with_its_first_cost_and_renews_whole():
    account = priced(5, 7)
    assert account.balance(NOW + 600) == (5, 0, 3000) and not admit(account, "a")
    assert account.balance(NOW + 3600) == (5, 5, None)
    assert admit(account, "a", now=NOW + 5000)
    account.settle(Charge("a", 1), NOW + 5000)
    assert account.balance(NOW + 5000) == (5, 4, 3600)


def test_ten_tenths_spend_a_whole():
    account = priced(1, 0.1)
    admitted = admit(account, *"abcdefghijkl")
    assert len(admitted) == 9
    for each in admitted:
        account.settle(Charge(each, 0.1), NOW)
    assert account.balance(NOW).left == 0


def test_a_free_tool_does_not_wait_for_what_others_hold():
    account = priced(5, 0, tool="free")
    account.prices["llm"] = 3
    assert admit(account, *"abc") == ["a", "b"]
    assert len(admit(account, *map(str, range(2000)), tool="free")) == MAX_OPEN - 2


def test_a_failure_that_cost_nothing_does_not_make_a_tool_free():
    account = Account(CostBudget(5, 3600))
    assert admit(account, *"abcdef") == [*"abcd"]
    account.settle(Charge("a"), NOW)
    assert admit(account, *"ef") == ["e"]


def test_a_call_counts_once_however_often_and_late_it_is_reported():
    account = Account(CostBudget(10, 3600))
    admit(account, "a")
    for cost, is_final in ((0, False), (2, False), (0, False), (3, True), (3, True)):
        account.settle(Charge("a", cost, is_final=is_final), NOW)
    assert (account.spent, account.open) == (3, {})


def test_a_call_whose_outcome_nobody_saw_is_charged_its_tools_price():
    account = priced(10, 2)
    admit(account, "lost")
    account.close_overdue(NOW + 299)
    assert account.spent == 2
    account.close_overdue(NOW + 301)
    assert (account.spent, account.open) == (4, {})
