"""What a worker needs from a tool, whatever its source."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import msgspec

from toolbus.model.catalog import Provider
from toolbus.model.credentials import Need
from toolbus.model.envelopes import Call
from toolbus.model.errors import TransientError
from toolbus.model.evidence import Evidence
from toolbus.model.policy import HINT, Layer
from toolbus.text.sensitive import marked_in
from toolbus_workers.model.attempt import RunningAttempt

T = TypeVar("T")


@dataclass(slots=True)
class ToolAnswer:
    """What a tool said, as the JSON of an MCP result or of a JSON-RPC error."""

    json: bytes
    is_error: bool = False
    is_rpc_error: bool = False
    evidence: Evidence | None = None
    """What is known of an error beyond the answer itself."""
    secrets: frozenset[str] = frozenset()
    """What an error may repeat of its server's settings, and the bus must not when it quotes it."""
    passed_on: tuple[str, ...] = ()
    """Set if it only repeats a step's error: `StepEnding.erred` of that step."""


Run = Callable[[RunningAttempt], Awaitable[ToolAnswer]]
"""Makes one attempt. It may raise the errors below, and those that `toolbus` exports."""


def text_answer(text: str, is_error: bool = False) -> ToolAnswer:
    result = {"content": [{"type": "text", "text": text}], "isError": is_error}
    return ToolAnswer(msgspec.json.encode(result), is_error)


def blocks_of(result: dict[str, Any]) -> list[Any]:
    content = result.get("content")
    return content if isinstance(content, list) else []


def texts_of(blocks: list[Any]) -> list[str]:
    texts = (b.get("text") for b in blocks if isinstance(b, dict) and b.get("type") == "text")
    return [each for each in texts if isinstance(each, str)]


def printable(text: object, limit: int) -> str:
    """A tool's text, cut to `limit` characters, that can be written as UTF-8."""
    return str(text)[:limit].encode(errors="replace").decode()


class InvalidArgumentsError(Exception):
    """The arguments do not fit the tool. The message names the field."""


class UnavailableError(Exception):
    """The tool did not start. The message says why, after the tool's name."""


class UnusableResultError(Exception):
    """The tool ran, but what it returned cannot be passed on. The message says why."""


class UnclearError(TransientError):
    """It is handled as a passing fault, but this call's values may be all that is wrong."""


class Tool(ABC):
    """Give it a `listing`, as `tools/list` shows it, and write `bind`. The rest is optional."""

    declared_by = HINT
    """Where operators are told that `declared` comes from."""
    takes_null_for_nothing = False
    """Whether null, which models send for what they leave out, fits every optional argument."""
    sees_client = True
    """Whether its result may depend on the request's `_meta`, or on what the client can do."""
    needs: tuple[Need, ...] = ()
    """The caller's own credentials. A bridge sends no call of a caller who lacks one."""
    ailment = ""
    """Why this worker should leave the tool to others for now. Offer it again after a change."""

    def __init__(self, version: str, listing: dict[str, Any], declared: Layer, origin: str) -> None:
        self.name: str = listing["name"]
        self.version = version
        self.listing = listing
        self.declared = declared
        """The policy that the tool itself asks for."""
        self.mark_sensitive(listing.get("inputSchema"))
        self.origin = origin
        """Where it comes from, for messages."""
        self.warnings: list[str] = []
        """Sentences for the operator, about flaws that do not keep it from being served."""
        self.provider = Provider()
        self.sandbox = ""
        """What confines this tool, if it brings its own."""
        self.awake: Callable[[Call], AbstractAsyncContextManager[str | None]] | None = None
        """Keeps a lazy tool's server running, and gives the tool's version there, if any."""

    def mark_sensitive(self, schema: object) -> None:
        """Add the fields that a schema marks to the policy, which travels with every call."""
        if marked := marked_in(schema):
            known = self.declared.get("sensitive", ())
            self.declared = {**self.declared, "sensitive": tuple(dict.fromkeys((*known, *marked)))}

    def aliases(self) -> list[set[str]]:
        """Each set has names that the tool takes for one field, though its schema lists one."""
        return []

    @abstractmethod
    def bind(self, params: dict[str, Any]) -> Run:
        """Prepare one attempt from the request's params, without starting anything.

        Raises InvalidArgumentsError.
        """

    async def stopped(self, call_id: str) -> ToolAnswer | None:
        """Wait until an interrupted attempt has really ended. Gives its answer, if it had one.

        Cancelling the wait gives the attempt up.
        """
        return None


class LeftRunning(dict[str, asyncio.Future[T]]):
    """By call id, the work of interrupted attempts, until it ends. `Tool.stopped` waits for it."""

    def add(self, call_id: str, work: asyncio.Future[T]) -> None:
        self[call_id] = work
        work.add_done_callback(partial(self._forget, call_id))

    def _forget(self, call_id: str, work: asyncio.Future[T]) -> None:
        if not work.cancelled():
            work.exception()  # Or asyncio would log that nobody has looked at it.
        if self.get(call_id) is work:
            del self[call_id]
