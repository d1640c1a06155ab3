import payments

from toolbus_workers import Toolset

CONFIG = """
[roles]
agent = { tools = ["*"] }
finance = { tools = ["*"] }
[callers]
bot = { tokens = ["bot-token"], roles = ["agent"] }
kim = { tokens = ["kim-token"], roles = ["finance"] }
"""


def test_large_payments_go_through_finance(toolbus):
    tools, paid = Toolset(), []

    @tools.tool
    def pay(amount: int) -> None:
        """Pay an amount."""
        paid.append(amount)

    bus = toolbus(tools, hooks=payments.hooks, config=CONFIG)
    bot, kim = bus.as_caller("bot"), bus.as_caller("kim")
    assert not bot.call("pay", amount=500).is_error
    assert "go through finance" in bot.call("pay", amount=900).text
    assert not kim.call("pay", amount=900).is_error
    assert "needs a person's approval" in kim.call("pay", amount=20_000).text
    assert paid == [500, 900]
