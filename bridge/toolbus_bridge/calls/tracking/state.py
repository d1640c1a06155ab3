"""What a bridge knows of a call that it follows."""

from enum import Enum

from msgspec import Struct

from toolbus.model.envelopes import Call
from toolbus.model.outcomes import Outcome
from toolbus.stores.ledger import Reading
from toolbus.stores.queues.queue import Ticket

NO_READING = Reading(None, 0)


class LinkStage(Enum):
    """Where the call's current link is. docs/concepts/architecture.md draws the ways between."""

    NEW = "It has just arrived, so there is nothing to find out about it."
    UNSENT = "No link of the call has reached the broker."
    UNCONFIRMED = "The broker may have it or an earlier link, but has not confirmed this one."
    PARKED = "It is stored behind the queue, at a place that we know, until it has its turn."
    STORED = "The queue has it, at a place that we know, until a worker acks it."
    UNTRACED = "It was accepted, but another request stored it, or it has left its place."
    ENDED = "The call has its outcome."


class Interest(Enum):
    """What is still wanted of the call."""

    WANTED = "All of it."
    SUPERSEDED = "All of it, by a repeat. The request that began following has no more say."
    IF_STARTED = "All of it, if it has started."
    ATTEMPT_ONLY = "The attempt that is running, if its tool is one that finishes."
    NONE = "Nothing: it is cancelled."


_WANTED = (Interest.WANTED, Interest.SUPERSEDED)


class TrackedCall(Struct, frozen=True):
    """Times are Unix seconds."""

    call: Call
    stage: LinkStage
    adopted: bool
    """The call began in another request."""
    entered: float
    """When we began to follow the current link."""
    waiting_since: float
    """From when its `max_wait` counts."""
    interest: Interest = Interest.WANTED
    ticket: Ticket | None = None
    """Set while it is STORED or PARKED."""
    is_in_line: bool = False
    """It waits for its turn to go into the queue, or has just been given it."""
    is_inherited: bool = False
    """Another bridge has parked it, and has gone silent."""
    is_stopping: bool = False
    """It is cancelled, has no ledger record, and its workers have been told."""
    held_at: float = 0.0
    """When a worker last said that it has the link."""
    look_at: float = 0.0
    """When to find out more, unless a notice comes first."""
    repeat_due: float = 0.0
    """Until when a repeat may come, once the caller has left."""
    reading: Reading = NO_READING
    """What the ledger said in this look."""
    was_accepted: bool = False
    """Some link has been stored."""
    ended_here: bool = False
    """This bridge has written an ending, so the dead letter is its to write too."""
    outcome: Outcome | None = None

    @property
    def is_wanted(self) -> bool:
        return self.interest in _WANTED

    @property
    def may_be_refused(self) -> bool:
        """A link that was accepted is never pushed out by the calls behind it."""
        return self.stage not in (LinkStage.UNTRACED, LinkStage.PARKED)

    @property
    def may_be_stored(self) -> bool:
        # Another bridge can find a call that is kept, and publish it.
        return self.call.kept or self.stage not in (LinkStage.NEW, LinkStage.UNSENT)
