"""A tool that takes as long as it is told to, under each name in the variable TIMED_TOOLS."""

import asyncio
import os
import time

from toolbus_workers import Toolset

tools = Toolset()
names = os.environ["TIMED_TOOLS"].split()
runs: dict[str, list[tuple[str, float, float]]] = {name: [] for name in names}


def define(name: str) -> None:
    @tools.tool(name=name)
    async def timed(tag: str, seconds: float) -> str:
        """Return the tag after so many seconds."""
        started = time.time()
        try:
            await asyncio.sleep(seconds)
        finally:
            runs[name].append((tag, started, time.time()))
        return tag

    @tools.tool(name=f"runs_of_{name}", read_only=True)
    async def runs_of() -> str:
        """The tag, start and end of each attempt so far, a line each."""
        return "\n".join(f"{tag} {started} {ended}" for tag, started, ended in runs[name])


for each in names:
    define(each)
