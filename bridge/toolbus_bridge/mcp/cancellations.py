"""`notifications/cancelled`, which can reach any bridge, and come early or late."""

import contextlib
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from toolbus.broker.signals import BRIDGES, CancelRequest, Signals
from toolbus.concurrency.background import Background
from toolbus.model.call_ids import CALL_ID
from toolbus.model.recent import Recent
from toolbus_bridge.mcp.bodies import MAX_WAIT
from toolbus_bridge.model.client import Client

_EARLY_BY = MAX_WAIT + 30.0
"""How long a cancellation waits for a request that has no room yet, or is in a stalled bridge."""
_MAX_EARLY = 10_000
_NEVER = contextlib.nullcontext()


class Cancellations:
    def __init__(
        self,
        process: str,
        signals: Signals,
        background: Background,
        take_back: Callable[[str], bool],
    ) -> None:
        """`take_back` hears of each cancelled request, and says whether it knows that one."""
        self._process = process
        self._signals = signals
        self._background = background
        self._take_back = take_back
        self._requests: dict[str, Callable[[], object]] = {}
        self._early: Recent[str, float] = Recent(_MAX_EARLY)
        signals.on(CancelRequest, self._on_signal)

    def cancellable(
        self, client: Client, request_id: object, cancel: Callable[[], object]
    ) -> AbstractContextManager[None]:
        if client.session is None:
            return _NEVER
        return self._cancellable(client.request_name(request_id), cancel)

    @contextlib.contextmanager
    def _cancellable(self, name: str, cancel: Callable[[], object]) -> Iterator[None]:
        self._requests[name] = cancel
        if time.monotonic() < self._early.pop(name, 0.0):
            self._on_signal(CancelRequest(name))
        try:
            yield
        finally:
            self._requests.pop(name, None)

    async def cancel(self, client: Client, request_id: object) -> None:
        if not (client.has_session or CALL_ID.fullmatch(str(request_id))):
            return
        name = client.request_name(request_id)
        if not self._cancel_here(name) and not client.is_on_stdio:
            self._await_request(name)
            await self._signals.send(BRIDGES, CancelRequest(name, self._process))

    def _on_signal(self, signal: CancelRequest) -> None:
        name = signal.request
        if signal.is_done:
            self._early.pop(name, None)
        elif signal.heard_by == self._process:
            pass
        elif self._cancel_here(name):
            # Nobody need wait for it any more, so a client that uses an id again is not cancelled.
            done = CancelRequest(name, is_done=True)
            self._background.spawn(self._signals.send(BRIDGES, done))
        else:
            self._await_request(name)

    def _cancel_here(self, name: str) -> bool:
        if cancel := self._requests.pop(name, None):
            cancel()
        return self._take_back(name) or cancel is not None

    def _await_request(self, name: str) -> None:
        self._early.put(name, time.monotonic() + _EARLY_BY)
