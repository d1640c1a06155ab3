"""A source's resources and prompts. On the bus they are one more tool, which is never listed."""

import re
from abc import abstractmethod
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import msgspec

from toolbus.model.catalog import DEFAULT_VERSION, LIBRARY_SUFFIX
from toolbus_workers.model.attempt import RunningAttempt
from toolbus_workers.model.tool import Run, Tool, ToolAnswer

METHOD_NOT_FOUND, INTERNAL_ERROR = -32601, -32603
_ROOM_FOR_URIS = 64 * 1024


def rpc_error(code: int, message: str, data: object = None) -> ToolAnswer:
    error = {"code": code, "message": message} | ({} if data is None else {"data": data})
    return ToolAnswer(msgspec.json.encode(error), is_error=True, is_rpc_error=True)


def slug(label: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", label)[:48]


class Library(Tool):
    def __init__(
        self,
        label: str,
        origin: str,
        *,
        capabilities: Collection[str],
        prompts: Sequence[dict[str, Any]],
        templates: Sequence[dict[str, Any]],
        uris: Sequence[str],
        instructions: str = "",
    ) -> None:
        """`capabilities` are out of "resources", "subscribe", "prompts" and "completions"."""
        # Bridges route by these. One that did not fit is listed with its server's id if need be.
        room = _ROOM_FOR_URIS
        listing = {
            "name": slug(label) + LIBRARY_SUFFIX,
            "capabilities": sorted(capabilities),
            "prompts": list(prompts),
            "templates": list(templates),
            "uris": [uri for uri in uris if (room := room - len(uri.encode()) - 3) > 0],
            "uri_count": len(uris),
            "instructions": instructions,
        }
        # One that keeps failing on a single resource must not stop serving the others.
        declared = {"idempotent": True, "breaker_failures": 0}
        super().__init__(DEFAULT_VERSION, listing, declared, origin)

    def bind(self, params: dict[str, Any]) -> Run:
        return partial(self.serve, params)

    @abstractmethod
    async def serve(self, params: dict[str, Any], attempt: RunningAttempt) -> ToolAnswer:
        """`params` are the request's, with its `method`."""

    def watch(self, caller: str, uris: Sequence[str]) -> None:
        """A bridge's clients are still subscribed to these. It says so every few seconds."""
