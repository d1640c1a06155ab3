"""A request on its way down the steps."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import msgspec

from toolbus.model.envelopes import Call
from toolbus.model.sealed_json import JsonBytes
from toolbus.telemetry.masking import Secrets, current_secrets
from toolbus_bridge.catalog.listing import CatalogEntry
from toolbus_bridge.hooks.passage import Passage
from toolbus_bridge.model.replies import Reply
from toolbus_bridge.model.request import Request


class StartAfreshError(Exception):
    """Nothing has come of the request so far, and it is to go down the path again."""


@dataclass(slots=True)
class Submission:
    request: Request
    tool: CatalogEntry
    """The tool or library that was called."""
    key: str | None
    """Its idempotency key."""
    call: Call = field(init=False)
    """The new call that it would begin. The `envelope` step makes it."""
    params: JsonBytes = field(init=False)
    """What the tool gets, as JSON. The `arguments` step makes it."""
    chain: tuple[CatalogEntry, ...] = field(init=False)
    """The tool of each of the call's links. The `fallbacks` step finds all but the first."""
    listed: CatalogEntry | None = None
    """A personal tool as it was listed for this caller, if it was. `own_listing` finds it."""
    fits_schema: bool = False
    """The `conversion` step has found that its arguments fit, so they need no second check."""
    hooks: Passage | None = None
    """Set by the `envelope` step, if a hook may have a say in the call."""
    earlier: Call | None = None
    """The call that it repeats, if the `hooks` step has had to find that."""
    approval_reason: str = ""
    """Set if a hook wants a person to approve the call, whatever its tool's risk."""
    is_followed: bool = False
    """It has reached `Dispatcher`, so the tool may have run."""
    has_asked: bool = False
    """The tool has put a question to the request's client."""

    @property
    def judge(self) -> CatalogEntry | None:
        """Whose schema the arguments must fit. None leaves that to the tool's server."""
        return self.listed if self.tool.is_personal else self.tool

    def take_changed_arguments(self) -> None:
        """Have the tool get the arguments that the request has now, and logs mask their secrets."""
        request, call = self.request, self.call
        self.params = request.unparsed or msgspec.json.encode(request.params)
        current_secrets.set(Secrets(self.params, lambda: call.sensitive))

    def restart_wait(self) -> None:
        """What a step has waited for is no part of the link's `max_wait`."""
        self.call.hop.entered = time.time()

    @property
    def queue_by(self) -> float:
        """For how long a step may wait for the broker."""
        return min(self.call.deadline, self.call.hop.entered + self.tool.link.policy.max_wait)


Next = Callable[[Submission], Awaitable[Reply]]
