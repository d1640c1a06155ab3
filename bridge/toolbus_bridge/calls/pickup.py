"""The result of a task, on its way to the caller who has come back for it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from toolbus.model.envelopes import Call
from toolbus.model.outcomes import Outcome
from toolbus_bridge.model.client import Client
from toolbus_bridge.model.replies import Answer


@dataclass(slots=True)
class Pickup:
    client: Client
    call: Call
    outcome: Outcome


Fetch = Callable[[Pickup], Awaitable[Answer]]
