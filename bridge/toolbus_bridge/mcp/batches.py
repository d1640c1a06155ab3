"""JSON-RPC batches, which only 2025-03-26 has and the SDK does not take."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from mcp_types import INVALID_REQUEST
from starlette.types import Message, Receive, Send

from toolbus_bridge.mcp.exchange import Exchange, send_error

BATCH_PROTOCOL = "2025-03-26"
MAX_BATCH = 100


async def serve_batch(
    messages: list[Any],
    serve_one: Callable[[bytes, Receive, Send], Awaitable[None]],
    send: Send,
    whole: Exchange,
) -> None:
    if len(messages) > MAX_BATCH:
        reason = f"A batch may hold {MAX_BATCH} messages at most."
        return await send_error(send, 400, INVALID_REQUEST, reason)

    async def stay_connected() -> Message:
        return await asyncio.Future()

    async def answer(message: object) -> bytes:
        chunks: list[bytes] = []

        async def collect(part: Message) -> None:
            chunks.append(part.get("body", b""))

        await serve_one(msgspec.json.encode(message), stay_connected, collect)
        return b"".join(chunks)

    answers = [msgspec.Raw(each) for each in await asyncio.gather(*map(answer, messages)) if each]
    if answers:
        return await whole.finish(answers)
    return await whole.finish_unanswered()
