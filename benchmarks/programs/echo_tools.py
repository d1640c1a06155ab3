"""The tools behind the bus. They do no work, so that only the trip is measured."""

from toolbus_workers import Toolset

tools = Toolset()


@tools.tool(read_only=True)
async def echo(text: str) -> str:
    """Return the text."""
    return text


@tools.tool()
async def echo_once(text: str) -> str:
    """Return the text. Not declared idempotent, so each call is claimed in the ledger."""
    return text


@tools.tool(read_only=True, rate="20/s")
async def echo_paced(text: str) -> str:
    """Return the text, when its turn comes."""
    return text
