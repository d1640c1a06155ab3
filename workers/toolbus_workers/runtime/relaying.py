"""Affinity: get a call to the worker that keeps its caller's instance of a mounted server.

Such a call waits in its tool's one queue, like any other. Whichever worker pulls it relays it, with
the subject for its ack. So the queue's concurrency limit holds for the whole fleet, and no worker
needs a consumer of its own. If a relay is lost, the broker delivers the call again.
"""

from msgspec.structs import replace

from toolbus.broker.signals import Redirect, Relay, Signals
from toolbus.concurrency.background import Background
from toolbus.model.envelopes import Call
from toolbus.model.recent import Recent
from toolbus.stores.queues.pulling import Delivery

_REMEMBERED_REDIRECTS = 10_000
_MOST_RELAYS = 7
"""By then a bridge would have redirected the call, so it has none, and its worker has gone."""


class Relays:
    def __init__(self, process: str, signals: Signals, background: Background) -> None:
        self._process = process
        self._signals = signals
        self._background = background
        self._redirects = Recent[str, str](_REMEMBERED_REDIRECTS)
        signals.on(Redirect, lambda signal: self._redirects.put(signal.key, signal.worker))

    def pass_on(self, call: Call, delivery: Delivery) -> bool:
        """Returns False if this worker is to run the call itself."""
        worker = self._redirects.get(call.key, call.link.worker)
        if worker in ("", self._process) or delivery.number > _MOST_RELAYS:
            return False
        self.send(call, delivery, worker)
        return True

    def send(self, call: Call, delivery: Delivery, worker: str) -> None:
        """That worker is to run the call, and to ack it."""
        if worker != (link := call.link).worker:
            links = (*call.links[: call.hop.link], replace(link, worker=worker), *call.later_links)
            call = replace(call, links=links)
        relay = Relay(call, delivery.reply)
        self._background.spawn(self._signals.send(relay.scope, relay))
