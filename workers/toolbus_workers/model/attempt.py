"""All that a source sees of the worker while one of its tools runs."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

from toolbus.model.envelopes import Call
from toolbus.model.policy import Policy
from toolbus_workers.model.definition_check import DefinitionCheck
from toolbus_workers.model.questions import Requests, Responses


class RunningAttempt(Protocol):
    """A simple tool needs none of this. `progress` and `log` may be called from any thread."""

    call: Call
    meta: dict[str, Any]
    """The request's `_meta`."""
    policy: Policy
    definitions: DefinitionCheck
    number: int
    """1 on this tool's first attempt."""

    @property
    def seconds_left(self) -> float: ...

    @property
    def has_timed_out(self) -> bool: ...

    @property
    def has_lost_its_caller(self) -> bool: ...

    def progress(self, progress: float, total: float | None, message: object) -> None:
        """Tell the caller how far the work is, and restart the timeout."""

    def restart_timeout(self) -> None:
        """The work shows that it goes on, though it has no progress to tell."""

    def log(self, level: str, encoded: Callable[[], bytes], logger: object) -> None:
        """Send the caller a message. Its JSON is made only if the caller takes this level."""

    async def ask(self, requests: Requests) -> Responses:
        """The time that a person takes counts against the deadline, but not the timeout."""

    def call_tool(
        self, tool: str, arguments: bytes, step: str | None
    ) -> Callable[[], Awaitable[bytes]]:
        """Number an inner call, in any thread. It is made when the returned function is called.

        That gives the JSON of its result, or raises CallError.
        """

    def add_cost(self, amount: float) -> None: ...

    def not_started(self) -> AbstractContextManager[None]:
        """Wait in this block for a server. No timeout runs, and being stopped changes nothing."""

    def leaves_our_hands(self) -> None:
        """The work goes where we cannot stop it, so a write no longer gives way to a fallback."""

    def note_instance(self, number: int, is_common: bool) -> None:
        """Name in the outcome the instance of a server that may keep the caller's state."""

    def keep_from_cache(self, because: str = "", *, only_if_shared: bool = False) -> None:
        """The result depends on more than the call. `because` tells the operator, after "it"."""

    async def slow_down(self, seconds: float | None) -> None:
        """Have no worker start the tool for this long, or else for its backoff."""
