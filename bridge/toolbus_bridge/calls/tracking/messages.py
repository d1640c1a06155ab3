"""What goes into the state machine, and what comes out: events and actions."""

from enum import Enum

from msgspec import Struct

from toolbus.broker.notices import HandedOver, Held
from toolbus.broker.signals import Signal
from toolbus.model.envelopes import Link
from toolbus.model.outcomes import Ending, Failure, Outcome
from toolbus.stores.ledger import Reading
from toolbus.stores.queues.queue import Ticket
from toolbus_bridge.calls.tracking.state import Interest


class Heard(Enum):
    """The events that carry no data."""

    TIME_TO_LOOK = "The state's `look_at` has come."
    OVERDUE = "The caller must be answered now."
    UNDELIVERED = "The link surely waits for its first worker."
    DELIVERED = "A worker may have been given the link."
    NO_TURN = "The link was not stored, because it has to wait for its turn."
    TURN = "It has been given that turn."
    QUEUE_FULL = "The link was not stored, for lack of room."
    MAYBE_STORED = "A publish was sent, but not confirmed."
    BROKER_FAILED = "An action failed."


class Moved(Struct):
    """The link has left the queue of a version without workers, for this version's."""

    link: Link


class TurnedAway(Struct):
    """The link cannot wait: there is no room for it, or its turn would come too late."""

    failure: Failure


class LedgerRead(Struct):
    """The link has no ending in the ledger."""

    reading: Reading
    is_forgotten: bool
    """The broker has lost a ledger in which a link may have been claimed."""
    is_silent: bool
    """Whoever has claimed the link, or may have, has not been heard within its grace."""


class QueueChecked(Struct):
    is_gone: bool
    has_notices: bool
    """They came in during this look, and may make any further action needless."""


class Recorded(Struct):
    """The link has ended like this, and nothing is left to do about it."""

    ending: Ending


class WriteEnding(Struct):
    """Write the ending over the ledger's record at `revision`. Gives `Written`."""

    ending: Ending
    revision: int
    stands_if_full: bool
    """It is certain even if the broker has no room to record it."""
    recalls: bool


class Written(Struct):
    write: WriteEnding
    has_won: bool


class Dequeue(Struct):
    """Take the link off its queue if we know where it is. Gives `then`."""

    then: Moved | Recorded
    may_fail: bool = False


class Send(Struct):
    """Signal a tool's workers. Gives no event."""

    tool: str
    signal: Signal


class Do(Enum):
    """The actions that carry no data."""

    PUBLISH = "Queue the link. Gives its Ticket, NO_TURN, QUEUE_FULL or TurnedAway."
    PARK = "Store it behind the queue. Gives its Ticket, or TurnedAway."
    REDIRECT = "Tell the workers if the caller's state has had to move. Gives no event."
    ASK_IF_DELIVERED = "Gives DELIVERED or UNDELIVERED."
    READ_LEDGER = "Gives Recorded or LedgerRead."
    CHECK_QUEUE = "Find out whether the queue still holds the link. Gives QueueChecked."
    CHECK_NOTICES = "Gives QueueChecked, without asking the broker."


TrackingEvent = (
    Heard
    | Interest  # The request has left, or was cancelled or superseded.
    | Held
    | HandedOver
    | Outcome
    | Ticket
    | Moved
    | TurnedAway
    | LedgerRead
    | QueueChecked
    | Written
    | Recorded
)
Action = Do | Send | Dequeue | WriteEnding
