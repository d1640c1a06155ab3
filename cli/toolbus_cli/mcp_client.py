"""`toolbus tools` and `toolbus call`, through the official MCP client."""

import asyncio
import contextlib
import textwrap
from collections.abc import AsyncIterator
from typing import Any

import httpx2
from mcp import Client, ConnectionClosedError, MCPError
from mcp.client.streamable_http import streamable_http_client

from toolbus.model.bounds import MAX_MESSAGE
from toolbus.model.envelopes import ALL_TOOLS
from toolbus.model.errors import SetupError
from toolbus_cli.remote import Remote, echo, echo_json, echo_result, echo_table

_LOST = (
    "The connection to the bridge was lost, so a call may have taken effect. "
    "One sent with --key can be repeated safely, to get its outcome."
)
_GOES_ON = (
    "A write that has started goes on, and the same command gets its outcome. "
    "`toolbus calls` lists it, and `toolbus calls cancel ID` stops it."
)


@contextlib.asynccontextmanager
async def connected(remote: Remote) -> AsyncIterator[Client]:
    refusals: list[str] = []

    async def note(response: httpx2.Response) -> None:
        if response.status_code in (401, 403, 421):
            refusals.append(remote.refusal(response.status_code, await response.aread()))

    try:
        async with remote.async_client(event_hooks={"response": [note]}) as http:
            transport = streamable_http_client(
                f"{remote.url}/mcp", http_client=http, max_sse_event_size=2 * MAX_MESSAGE
            )
            async with Client(transport) as client:
                yield client
    except (MCPError, httpx2.HTTPError, ExceptionGroup) as errors:
        # Not `except*`: before Python 3.11.4, as on Debian 12, it wraps what its clause raises.
        error: BaseException = errors
        if isinstance(errors, ExceptionGroup) and errors.split((MCPError, httpx2.HTTPError))[1]:
            raise
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if refusals:
            raise SetupError(refusals[-1]) from None
        is_lost = isinstance(error, httpx2.HTTPError | ConnectionClosedError)
        raise SetupError(_LOST if is_lost else str(error)) from None


def _dump(model: Any) -> Any:
    return model.model_dump(mode="json", by_alias=True, exclude_unset=True)


def list_tools(remote: Remote) -> None:
    health = remote.ask("GET", "/healthz")
    tools = asyncio.run(_all_tools(remote))
    if remote.as_json:
        echo_json([_dump(tool) for tool in tools])
    elif tools:
        echo_table([[_signature(tool), _summary(tool.description or "")] for tool in tools])
    else:
        echo("No tools for this caller. `toolbus worker TARGET` serves some.", err=True)
    for problem in health.get("problems", []):
        echo(f"Problem: {problem}", err=True)
    for warning in health.get("warnings", []):
        echo(f"Warning: {warning}", err=True)


def listings(remote: Remote) -> list[dict[str, Any]]:
    remote.ask("GET", "/healthz")
    return [_dump(tool) for tool in asyncio.run(_all_tools(remote))]


async def _all_tools(remote: Remote) -> list[Any]:
    """Every page of `tools/list`, also for a caller in search mode."""
    meta: Any = {ALL_TOOLS: True}
    async with connected(remote) as client:
        pages = [await client.list_tools(meta=meta)]
        while cursor := pages[-1].next_cursor:
            pages.append(await client.list_tools(cursor=cursor, meta=meta))
        return [tool for page in pages for tool in page.tools]


def _signature(tool: Any) -> str:
    required = tool.input_schema.get("required", [])
    names = [
        name + "?" * (name not in required) for name in tool.input_schema.get("properties", {})
    ]
    return f"{tool.name}({textwrap.shorten(', '.join(names), 40, placeholder=' ...')})"


def _summary(description: str) -> str:
    return textwrap.shorten(description.strip().partition("\n\n")[0], 70, placeholder=" ...")


def call_tool(remote: Remote, tool: str, arguments: dict[str, Any], meta: Any) -> None:
    async def on_progress(progress: float, total: float | None, message: str | None) -> None:
        echo(f"[{progress:g}{f'/{total:g}' if total else ''}] {message or ''}".strip(), err=True)

    async def ask() -> Any:
        async with connected(remote) as client:
            return await client.call_tool(tool, arguments, progress_callback=on_progress, meta=meta)

    remote.ask("GET", "/healthz")
    try:
        echo_result(remote, _dump(asyncio.run(ask())))
    except KeyboardInterrupt:
        echo(_GOES_ON, err=True)
        raise
