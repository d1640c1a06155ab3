"""What observers hear of calls. They decide nothing, so one that fails changes no call."""

import asyncio
import contextlib
import contextvars
import itertools
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from msgspec import Struct

from toolbus.model.envelopes import Call, Link
from toolbus.model.hook_marks import HookMark
from toolbus.model.outcomes import Outcome
from toolbus.model.sealed_json import JsonBytes
from toolbus_bridge.model.replies import Answer
from toolbus_bridge.model.request import Request

log = logging.getLogger(__name__)


class Event(Struct, frozen=True):
    pass


class Started(Event, frozen=True):
    """A new call has passed every step, and is about to be published."""

    request: Request
    call: Call


class Ended(Event, frozen=True):
    """A call has its outcome. If it is `kept`, several requests and bridges may say so."""

    call: Call
    params: JsonBytes | None
    """None if the call carries them."""
    outcome: Outcome
    adopted: bool
    """The call began in another request."""
    is_second_hand: bool = False
    """That request follows it on this bridge too, and knows more."""
    is_inherited: bool = False
    """It began on a bridge that has gone silent."""


class Replied(Event, frozen=True):
    """A request that followed a call is about to get its outcome, or a task."""

    request: Request


class Refused(Event, frozen=True):
    """A request for a known tool has ended in the bridge."""

    request: Request
    call: Call
    outcome: Outcome
    was_sent: bool
    """It has followed a call, which has an outcome of its own."""


class Hooked(Event, frozen=True):
    """Hooks have given this answer in place of a tool's. A task's polls say so each time."""

    answer: Answer
    marks: tuple[HookMark, ...]
    request: Request | None = None
    """Set if no call was sent, so that nothing else has its arguments."""


class Repeated(Event, frozen=True):
    """A request was recognised as a repeat, by its key or its arguments, and has joined `call`."""

    call: Call


class CacheHit(Event, frozen=True):
    """The cache has answered a request, whose call is never sent."""

    call: Call
    params: JsonBytes
    outcome: Outcome


class LetGo(Event, frozen=True):
    """This bridge stops following a call of its own, which any bridge may go on with, or none."""

    call: Call
    params: JsonBytes | None


class Overheard(Event, frozen=True):
    """A worker has sent the outcome of a call whose first request does not follow it here."""

    call_id: str
    outcome: Outcome


class UnknownToolCalled(Event, frozen=True):
    caller: str
    name: str


class RetiringToolCalled(Event, frozen=True):
    """The version that was called is deprecated, or no longer runs."""

    caller: str
    link: Link


class ResultRead(Event, frozen=True):
    """A caller has asked for a page of a result that was cut, or has searched it."""

    caller: str
    outcome: str


class ToolsListed(Event, frozen=True):
    """Tools were listed or searched."""

    seconds: float


E = TypeVar("E", bound=Event)


class Events:
    def __init__(self) -> None:
        self._observers: dict[type[Event], list[Callable[[Any], None]]] = defaultdict(list)
        self._untold: list[Event] = []

    def on(self, kind: type[E], observer: Callable[[E], None]) -> None:
        self._observers[kind].append(observer)

    def tell(self, *events: Event) -> None:
        """They must be of one kind. An observer hears all in a row, which is quicker."""
        for observer in self._observers[type(events[0])]:
            for event in events:
                try:
                    observer(event)
                except Exception:
                    call = getattr(event, "call", None)
                    about = f"call {call.id}" if call else "a request"
                    log.exception("Could not count or audit %s", about)

    def tell_soon(self, event: Event) -> None:
        """Tell it on the event loop's next turn, so that the caller's answer goes out first."""
        if not self._untold:
            asyncio.get_running_loop().call_soon(self.flush, context=contextvars.Context())
        self._untold.append(event)

    def flush(self) -> None:
        untold, self._untold = self._untold, []
        for _, alike in itertools.groupby(untold, type):
            self.tell(*alike)

    @contextlib.contextmanager
    def listing(self, is_listing: bool) -> Iterator[None]:
        """Times the block, if it lists or searches tools."""
        began = time.monotonic()
        yield
        if is_listing:
            self.tell(ToolsListed(time.monotonic() - began))
