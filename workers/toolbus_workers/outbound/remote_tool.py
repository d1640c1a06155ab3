"""A tool whose work another program does, which may go on after we have given up."""

import asyncio
from collections.abc import Coroutine
from functools import cached_property
from typing import Any

from toolbus_workers.model.attempt import RunningAttempt
from toolbus_workers.model.tool import LeftRunning, Tool, ToolAnswer


class RemoteTool(Tool):
    @cached_property
    def _left_running(self) -> LeftRunning[ToolAnswer]:
        return LeftRunning()

    def answer_to(
        self, request: Coroutine[Any, Any, ToolAnswer], attempt: RunningAttempt
    ) -> Coroutine[Any, Any, ToolAnswer]:
        """Await this in place of the request."""
        return self._write(request, attempt) if attempt.definitions.is_write else request

    async def stopped(self, call_id: str) -> ToolAnswer | None:
        if not (request := self._left_running.get(call_id)):
            return None
        try:
            await asyncio.wait([request])
        finally:
            request.cancel()
        return None if request.cancelled() or request.exception() else request.result()

    async def _write(
        self, work: Coroutine[Any, Any, ToolAnswer], attempt: RunningAttempt
    ) -> ToolAnswer:
        """A timeout leaves the request open.

        A server may go on with a cancelled request, but never answers it, so we could not tell
        when it has ended.
        """
        request = asyncio.create_task(work)
        try:
            return await asyncio.shield(request)
        except asyncio.CancelledError:
            self._left_running.add(attempt.call.id, request)
            if not attempt.has_timed_out:
                request.cancel()
            raise
