"""Who waits for each request for approval: a request that is kept open, or a task.

This is a record of its own, among the keys. Renewing it must not get in a decision's way, and a
bridge of the last release drops the fields that it does not know from a request that it decides.
"""

import contextlib
import time
from enum import StrEnum

from msgspec.structs import replace

from toolbus.broker.bucket import Bucket
from toolbus.model import codec
from toolbus.model.codec import Codec, Record
from toolbus.model.envelopes import Call
from toolbus.model.errors import BrokerError
from toolbus.model.outcomes import Outcome

RENEW_EVERY = 4.0
LEASE = 10.0
"""After this long without a renewal, the bridge is taken to be dead."""


class Waiting(StrEnum):
    REQUEST = "request"
    TASK = "task"


class WaitState(StrEnum):
    NEW = "new"
    """Nobody has waited yet."""
    KEPT_OPEN = "kept open"
    """A request waits, or has left before it was told why."""
    TOLD = "told"
    """That request stayed until it was told why its call waits."""
    HELD = "held"
    """A task waits for the decision. From here on, no request does."""
    STARTING = "starting"
    """A bridge is sending the task's call down the path, or has died doing so."""
    STARTED = "started"
    """The task leads to the call `call_id`."""
    ENDED = "ended"
    """The task has its `outcome`, and no call to follow."""


class Wait(Record):
    id: str
    """That of the request for approval, which is also that of its task."""
    state: WaitState = WaitState.NEW
    until: float = 0.0
    """The lease of the bridge that keeps a request open, or is starting the task's call."""
    holder: str = ""
    """Names the request that came last."""
    task: Call | None = None
    """The call as it first came, with all its request's params. It is never published."""
    has_had_turn: bool = False
    """That call has counted against its caller's rate."""
    call_id: str = ""
    """The id under which the task's call runs, chosen before any bridge starts it."""
    outcome: Outcome | None = None
    revision: int = 0
    parent: str = ""
    """If the request that came last is an inner call, the id of the call that has made it."""
    ancestors: tuple[str, ...] = ()
    """The tools that wait for that request, the outermost first."""

    @property
    def is_over(self) -> bool:
        return self.state in (WaitState.STARTED, WaitState.ENDED)

    @property
    def waiting(self) -> Waiting | None:
        if self.state in (WaitState.HELD, WaitState.STARTING):
            return Waiting.TASK
        is_open = self.state is WaitState.KEPT_OPEN and time.time() < self.until
        return Waiting.REQUEST if is_open else None


_waits: Codec[Wait] = Codec(Wait)


class Waits:
    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket

    async def read(self, approval_id: str) -> Wait:
        """One with no revision if nobody has waited yet."""
        wait, revision = await self._bucket.read_latest(f"wait.{approval_id}", _waits)
        return replace(wait, revision=revision) if wait else Wait(approval_id)

    async def write(self, wait: Wait) -> Wait | None:
        """None if somebody else has written since it was read."""
        data = codec.encode(replace(wait, revision=0))
        revision = await self._bucket.swap(f"wait.{wait.id}", data, wait.revision)
        return replace(wait, revision=revision) if revision else None

    async def note_asking(self, approval_id: str) -> None:
        """A request waits while its user is asked, and an approver's yes lets it go on too."""
        if not (wait := await self.read(approval_id)).task:
            await self.write(replace(wait, state=WaitState.KEPT_OPEN, until=time.time() + LEASE))

    async def ids(self) -> list[str]:
        return [key.removeprefix("wait.") for key in await self._bucket.keys("wait.*")]

    async def delete(self, wait: Wait) -> None:
        with contextlib.suppress(BrokerError):
            await self._bucket.stream.delete_message(wait.revision)
