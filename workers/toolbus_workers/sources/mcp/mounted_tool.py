"""One tool of a mounted server."""

import asyncio
from collections.abc import Awaitable
from typing import Any

from toolbus.model.schema_repair import repaired
from toolbus.text.printable import visible
from toolbus_workers.model.attempt import RunningAttempt
from toolbus_workers.model.tool import LeftRunning, Run, Tool, ToolAnswer
from toolbus_workers.sources.mcp.forwarding import Use, forward


def _as_object(schema: dict[str, Any]) -> dict[str, Any]:
    """Arguments are always an object, whatever else the schema would take."""
    types = schema.get("type", ["object"])
    return schema | {"type": "object"} if isinstance(types, list) and "object" in types else schema


class MountedTool(Tool):
    def __init__(
        self, use: Use, listing: dict[str, Any], name: str, version: str, origin: str
    ) -> None:
        self._use = use
        self._left_running = LeftRunning[ToolAnswer]()
        self._own_name = listing["name"]
        given = ("inputSchema", "outputSchema")
        repairs = {key: repaired(listing[key]) for key in given if key in listing}
        schemas = {key: repair.schema for key, repair in repairs.items()}
        schemas["inputSchema"] = _as_object(schemas.get("inputSchema", {}))
        hints = listing.get("annotations", {})
        is_idempotent = hints.get("readOnlyHint") or hints.get("idempotentHint")
        declared = {"idempotent": True} if is_idempotent else {}
        super().__init__(version, listing | {"name": name} | schemas, declared, origin)
        self.warnings = [
            f"{origin}: the {key} of {name} is not valid, so it was repaired, and its server alone "
            f"checks what was left out: {visible('; '.join(repair.changes)):.600}."
            for key, repair in repairs.items()
            if repair.changes
        ]
        if self.warnings:
            # A mark may have been in a part that was left out.
            self.mark_sensitive(listing.get("inputSchema"))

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
