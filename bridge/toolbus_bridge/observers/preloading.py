"""Have the server of the tool that a caller will probably call next started ahead of that call.

A load balancer spreads one agent's calls over the bridges, so each tells the others of its calls,
and all count the whole sequence. Only the bridge that serves a call warms what follows it.
"""

import time

from toolbus.broker.signals import SEQUENCES, Called, Signal, Warm
from toolbus.bus import Bus
from toolbus.model.envelopes import TOOLS_CALL
from toolbus.model.subjects import caller_token, tool_scope
from toolbus_bridge.catalog.directory import Directory
from toolbus_bridge.model.request import Request
from toolbus_bridge.observers.habits import Habits

_WARM_EVERY = 0.05
"""Spares workers a signal for each call of a flood. It is half the shortest `idleTimeout`."""


class Preloading:
    def __init__(self, bus: Bus, directory: Directory) -> None:
        self._bus = bus
        self._directory = directory
        self._habits = Habits()
        self._warmed_at: dict[str, float] = {}

    async def listen(self) -> None:
        self._bus.signals.on(Called, self._on_called)
        await self._bus.signals.join(SEQUENCES)

    def note(self, request: Request) -> None:
        """Count a call that has been let through."""
        if _is_part_of_work(request):
            client, tool = request.client, request.given["name"]
            # Our own calls are counted when they come back, so all bridges see one order.
            self._send(SEQUENCES, Called(caller_token(client.caller), client.session_key, tool))
            self.warm_next(request)

    def warm_next(self, request: Request) -> None:
        who, now = request.client.who, time.monotonic()
        if not _is_part_of_work(request):
            return
        name = self._habits.likely_after(caller_token(who.name), request.given["name"])
        tool = self._directory.index.tool(name, who.ranges_for(name)) if name else None
        if not (tool and tool.provider.id and tool.stage.runs and who.may_use(tool.link)):
            return
        if now >= self._warmed_at.get(tool.link.queue, 0.0) + _WARM_EVERY:
            self._warmed_at[tool.link.queue] = now
            self._send(tool_scope(tool.link.tool), Warm(tool.definition.key))

    def _on_called(self, called: Called) -> None:
        self._habits.note(called.caller, called.session or "", called.tool, time.monotonic())

    def _send(self, scope: str, signal: Signal) -> None:
        if self._bus.connection.is_up:  # Kept for later, it would be out of date.
            self._bus.background.spawn(self._bus.signals.send(scope, signal))


def _is_part_of_work(request: Request) -> bool:
    return request.method == TOOLS_CALL and not request.is_check
