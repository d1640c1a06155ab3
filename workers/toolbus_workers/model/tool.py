"""What a worker needs from a tool, whether it is a Python function or part of a mount."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from toolbus.model.catalog import LIBRARY_SUFFIX, Provider
from toolbus.model.policy import DECORATOR, Layer
from toolbus.text.sensitive import marked_in

if TYPE_CHECKING:
    from toolbus_workers.runtime.job import Job
    from toolbus_workers.sources.python.context import Context


@dataclass(slots=True)
class ToolAnswer:
    """What a tool said, as the JSON of an MCP result or of a JSON-RPC error."""

    json: bytes
    is_error: bool = False
    is_rpc_error: bool = False


Run = Callable[["Context"], Awaitable[ToolAnswer]]


class InvalidArgumentsError(Exception):
    """The arguments do not fit the tool. The message names the field."""


class UnavailableError(Exception):
    """The tool did not start. The message says why, after the tool's name."""


class UnusableResultError(Exception):
    """The tool ran, but what it returned cannot be passed on. The message says why."""


class Tool(ABC):
    declared_by = DECORATOR

    def __init__(self, version: str, listing: dict[str, Any], declared: Layer, origin: str) -> None:
        self.name: str = listing["name"]
        self.version = version
        self.listing = listing
        is_read_only = listing.get("annotations", {}).get("readOnlyHint")
        self.is_write = not (is_read_only or self.name.endswith(LIBRARY_SUFFIX))
        self.declared = declared
        """The policy that the tool itself asks for."""
        self.mark_sensitive(listing.get("inputSchema"))
        self.origin = origin
        """Where it comes from, for messages."""
        self.provider = Provider()
        self.sandbox = ""
        """What confines this tool, if it brings its own."""
        self.awake: Callable[[Job], AbstractAsyncContextManager[str | None]] | None = None
        """Keeps a lazy tool's server running, and gives the tool's version there, if any."""

    def mark_sensitive(self, schema: object) -> None:
        """Add the fields that a schema marks to the policy, which travels with every call."""
        if marked := marked_in(schema):
            known = self.declared.get("sensitive", ())
            self.declared = {**self.declared, "sensitive": tuple(dict.fromkeys((*known, *marked)))}

    @abstractmethod
    def bind(self, params: dict[str, Any]) -> Run:
        """Prepare one attempt from the request's params, without starting anything."""

    async def stopped(self, call_id: str) -> ToolAnswer | None:
        """Wait until an interrupted attempt has really ended. Gives its answer, if it had one.

        Cancelling the wait gives the attempt up.
        """
        return None
