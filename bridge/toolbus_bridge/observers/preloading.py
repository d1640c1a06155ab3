"""Have the server of the tool that a caller will probably call next started ahead of that call.

A load balancer spreads one agent's calls over the bridges, so each tells the others of its calls,
and all count the whole sequence. Only the bridge that serves a call warms what follows it.
"""

import time
from dataclasses import dataclass, field

from toolbus.broker.connection import Connection
from toolbus.broker.signals import SEQUENCES, Called, Signal, Signals, Warm
from toolbus.concurrency.background import Background
from toolbus.model.envelopes import TOOLS_CALL
from toolbus.model.names import caller_token, tool_scope
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.model.events import (
    Events,
    Replied,
    Started,
)
from toolbus_bridge.model.request import Request
from toolbus_bridge.observers.habits import Habits

_WARM_EVERY = 0.05
"""Spares workers a signal for each call of a flood. It is half the shortest `idleTimeout`."""


@dataclass
class Preloading:
    _events: Events
    _connection: Connection
    _signals: Signals
    _background: Background
    _catalog: LocalCatalog
    _habits: Habits = field(default_factory=Habits)
    _warmed_at: dict[str, float] = field(default_factory=dict)

    async def listen(self) -> None:
        self._events.on(Started, lambda started: self._note(started.request))
        # Once more, since a long call outlasts what was warmed as it began.
        self._events.on(Replied, lambda replied: self._warm_next(replied.request))
        self._signals.on(Called, self._on_called)
        await self._signals.join(SEQUENCES)

    def _note(self, request: Request) -> None:
        """Count a call that has been let through."""
        if _is_part_of_work(request):
            client, tool = request.client, request.given["name"]
            # Our own calls are counted when they come back, so all bridges see one order.
            self._send(SEQUENCES, Called(caller_token(client.caller), client.session_key, tool))
            self._warm_next(request)

    def _warm_next(self, request: Request) -> None:
        who, now = request.client.who, time.monotonic()
        if not _is_part_of_work(request):
            return
        name = self._habits.likely_after(caller_token(who.name), request.given["name"])
        tool = self._catalog.index.tool(name, who.ranges_for(name)) if name else None
        if not (tool and tool.provider.id and tool.stage.runs and who.may_use(tool.link)):
            return
        if now >= self._warmed_at.get(tool.link.queue, 0.0) + _WARM_EVERY:
            self._warmed_at[tool.link.queue] = now
            self._send(tool_scope(tool.link.tool), Warm(tool.definition.key))

    def _on_called(self, called: Called) -> None:
        self._habits.note(called.caller, called.session or "", called.tool, time.monotonic())

    def _send(self, scope: str, signal: Signal) -> None:
        if self._connection.is_up:  # Kept for later, it would be out of date.
            self._background.spawn(self._signals.send(scope, signal))


def _is_part_of_work(request: Request) -> bool:
    return request.method == TOOLS_CALL and not request.is_check
