"""One tool of a mounted server."""

import asyncio
from collections.abc import Awaitable
from typing import Any

from toolbus_workers.model.attempt import RunningAttempt
from toolbus_workers.model.tool import LeftRunning, Run, Tool, ToolAnswer
from toolbus_workers.sources.mcp.forwarding import Use, forward


class MountedTool(Tool):
    def __init__(
        self, use: Use, listing: dict[str, Any], name: str, version: str, origin: str
    ) -> None:
        self._use = use
        self._left_running = LeftRunning[ToolAnswer]()
        self._own_name = listing["name"]
        schema = listing.get("inputSchema", {})
        schema = schema if "type" in schema else schema | {"type": "object"}
        hints = listing.get("annotations", {})
        is_idempotent = hints.get("readOnlyHint") or hints.get("idempotentHint")
        declared = {"idempotent": True} if is_idempotent else {}
        super().__init__(version, listing | {"name": name, "inputSchema": schema}, declared, origin)

    def bind(self, params: dict[str, Any]) -> Run:
        def run(attempt: RunningAttempt) -> Awaitable[ToolAnswer]:
            call = self._write if attempt.definitions.is_write else self._call
            return call(params | {"name": self._own_name}, attempt)

        return run

    async def stopped(self, call_id: str) -> ToolAnswer | None:
        if not (request := self._left_running.get(call_id)):
            return None
        try:
            await asyncio.wait([request])
        finally:
            request.cancel()
        return None if request.cancelled() or request.exception() else request.result()

    async def _write(self, params: dict[str, Any], attempt: RunningAttempt) -> ToolAnswer:
        """A timeout leaves the request open.

        A server may go on with a cancelled request, but never answers it, so we could not tell
        when it has ended.
        """
        request = asyncio.create_task(self._call(params, attempt))
        try:
            return await asyncio.shield(request)
        except asyncio.CancelledError:
            self._left_running.add(attempt.call.id, request)
            if not attempt.has_timed_out:
                request.cancel()
            raise

    async def _call(self, params: dict[str, Any], attempt: RunningAttempt) -> ToolAnswer:
        async with self._use(attempt) as upstream:
            return await forward(upstream.session, "tools/call", params, attempt)
