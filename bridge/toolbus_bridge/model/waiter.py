"""A request that is owed an outcome, and whose place a repeat may take."""

import math
from enum import Enum

from msgspec import Struct

from toolbus_bridge.model.client import Client

SOONEST_TIMEOUT = 0.25
"""A client whose call is younger than this has not timed out."""
CANCEL_LAG = 1.0
"""How far a cancellation may lag behind the retry that the same client has sent."""


class WaiterState(Enum):
    WAITING = "waiting"
    ASKED = "asked"
    """It ended with a question. A client that gives up while it holds one says nothing."""
    GONE = "gone"
    ANSWERED = "answered"
    """A cancellation can still make it GONE."""
    CLOSED = "closed"
    """Nothing is owed to it any more."""


class Waiter(Struct, eq=False):
    number: int
    came: float
    client: Client | None
    """Kept only while it waits."""
    name: str = ""
    """What a cancellation of the request is called."""
    state: WaiterState = WaiterState.WAITING
    answered: float = 0.0
    expires: float = math.inf
    """Known once it has a call."""
    call_id: str = ""
    is_shared: bool = False
    """A request on another bridge may need the same result, so that is left to the sweep."""

    @property
    def is_gone(self) -> bool:
        return self.client.is_disconnected() if self.client else self.state is WaiterState.GONE

    @property
    def is_waiting(self) -> bool:
        return self.state is WaiterState.WAITING and not self.is_gone

    def doubted_until(self, equal_came: float) -> float:
        """Until when we may yet learn whether the equal call is this one's retry. 0: it is not."""
        age = min(equal_came, self.answered or equal_came) - self.came
        if age < SOONEST_TIMEOUT or self.state in (WaiterState.GONE, WaiterState.CLOSED):
            return 0.0
        latest = equal_came + min(CANCEL_LAG, age)
        # The timeout can also have crossed with the answer.
        return min(latest, self.answered + min(CANCEL_LAG, age / 10)) if self.answered else latest
