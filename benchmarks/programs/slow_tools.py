"""A tool that takes 100 ms, under each of the names in the variable SLOW_TOOLS."""

import asyncio
import os

from toolbus_workers import Toolset

tools = Toolset()


async def slow_echo(text: str) -> str:
    """Return the text after 100 ms."""
    await asyncio.sleep(0.1)
    return text


for name in os.environ["SLOW_TOOLS"].split():
    tools.tool(name=name, read_only=True)(slow_echo)
