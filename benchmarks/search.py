"""How often search mode finds the right tool, among the tools of real servers.

A worker mounts the servers, and each query of search_queries.tsv goes to a bridge's `search_tools`.
A query counts if any tool that it is labelled with comes first, or among the first five. Only odd
queries may be used for tuning. The servers just list their tools: none of those is ever called.
"""

import asyncio
import json
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
from mcp import Client, StdioServerParameters

from benchmarks.harness.setups import TOOLBUS, Setup, running
from benchmarks.harness.table import print_head, print_row

SERVERS = {
    "baidu": ["mcp-server-baidu-maps"],
    "chart": ["mcp-server-chart"],
    "everything": ["mcp-server-everything"],
    "files": ["mcp-server-filesystem", "."],
    "git": ["mcp-server-git"],
    "github": ["mcp-server-github"],
    "memory": ["mcp-server-memory"],
    "notion": ["notion-mcp-server"],
    "playwright": ["playwright-mcp"],
    "time": ["mcp-server-time"],
}
START_SECONDS = 90


@dataclass(frozen=True)
class Query:
    text: str
    right: frozenset[str]
    is_held_out: bool


def read_queries() -> list[Query]:
    lines = Path(__file__).with_name("search_queries.tsv").read_text(encoding="utf-8").splitlines()
    rows = [line.split("\t") for line in lines if not line.startswith("#")]
    return [
        Query(text, frozenset(tools.split()), number % 2 == 0)
        for number, (text, tools) in enumerate(rows, 1)
    ]


def mount_servers(setup: Setup) -> None:
    if missing := [program for program, *_ in SERVERS.values() if not shutil.which(program)]:
        raise click.ClickException(f"Not on PATH: {', '.join(missing)}. Use `make bench`.")
    entries = {name: {"command": first, "args": rest} for name, (first, *rest) in SERVERS.items()}
    (setup.folder / "mcp.json").write_text(json.dumps({"mcpServers": entries}))
    setup.start_worker("mcp.json")


async def listed(setup: Setup, wanted: set[str]) -> list[Any]:
    """The whole list, once it has every tool that a label names."""
    give_up = time.monotonic() + START_SECONDS
    while True:
        await asyncio.sleep(2)
        async with Client(f"http://127.0.0.1:{setup.port}/mcp") as client:
            tools = (await client.list_tools()).tools
        if not (missing := wanted - {tool.name for tool in tools}):
            return tools
        if time.monotonic() > give_up:
            raise TimeoutError(f"No server offers {', '.join(sorted(missing))}")


def size(tools: list[Any]) -> int:
    return sum(
        len(tool.model_dump_json(by_alias=True, exclude_unset=True).encode()) for tool in tools
    )


async def first_five(setup: Setup, queries: list[Query]) -> dict[Query, list[str]]:
    tools = await listed(setup, {name for query in queries for name in query.right})
    arguments = ["bridge", "--stdio", "--search-mode", "--nats", setup.nats, "--log-level", "error"]
    bridge = StdioServerParameters(
        command=str(TOOLBUS), args=arguments, env=setup.env, cwd=setup.folder
    )
    async with Client(bridge) as client:
        three = (await client.list_tools()).tools
        print(
            f"\nSearch among {len(tools)} tools of {len(SERVERS)} servers, with model-labelled "
            f"queries. The list shrinks from {size(tools):,} to {size(three):,} bytes."
        )
        found = {}
        for query in queries:
            result = await client.call_tool("search_tools", {"query": query.text, "limit": 5})
            found[query] = [tool["name"] for tool in result.structured_content["tools"]]
        return found


def report(rounds: int, seconds: float) -> None:
    """The score depends on neither."""
    queries = read_queries()
    with running("bridge") as setup:
        mount_servers(setup)
        found = asyncio.run(first_five(setup, queries))
    groups = {
        "all": queries,
        "odd, for tuning": [each for each in queries if not each.is_held_out],
        "even, held out": [each for each in queries if each.is_held_out],
        "English": [each for each in queries if each.text.isascii()],
        "Chinese": [each for each in queries if not each.text.isascii()],
    }
    print_head(["Queries"], ["Count", "Right tool first", "In the top five"])
    for title, group in groups.items():
        hits = [sum(not q.right.isdisjoint(found[q][:top]) for q in group) for top in (1, 5)]
        print_row(title, str(len(group)), *(f"{n} ({n / len(group):.0%})" for n in hits))
