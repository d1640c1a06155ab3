"""Tools with large arguments or results, which do no work."""

from toolbus_workers import Toolset

tools = Toolset()


@tools.tool(read_only=True)
async def echo(text: str) -> str:
    """Return the text."""
    return text


@tools.tool()
async def swallow(text: str) -> str:
    """Return the text's length."""
    return str(len(text))


@tools.tool(read_only=True)
async def produce(size: int) -> str:
    """Return a text of this length."""
    return "x" * size
