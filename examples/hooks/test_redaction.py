import redaction

from toolbus import NotFoundError
from toolbus_workers import Toolset

CONFIG = """
[roles]
agent = { tools = ["*"] }
support = { tools = ["*"] }
[callers]
bot = { tokens = ["bot-token"], roles = ["agent"] }
sam = { tokens = ["sam-token"], roles = ["support"] }
"""
tools = Toolset()


@tools.tool(read_only=True)
def customer(name: str) -> dict[str, str]:
    """Look up a customer."""
    if name != "Kim":
        raise NotFoundError("the nearest is kim@example.com")
    return {"name": name, "email": "kim@example.com"}


def test_only_support_sees_addresses(toolbus):
    bus = toolbus(tools, hooks=redaction.hooks, config=CONFIG)
    found = bus.as_caller("bot").call("customer", name="Kim")
    assert found.structured == {"name": "Kim", "email": "[address]"}
    assert "kim@" not in found.text
    assert "the nearest is [address]" in bus.as_caller("bot").call("customer", name="Kin").text
    assert "kim@example.com" in bus.as_caller("sam").call("customer", name="Kim").text
