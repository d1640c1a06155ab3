"""Affinity: get a call to the worker that keeps its caller's instance of a mounted server.

Such a call waits in its tool's one queue, like any other. Whichever worker pulls it relays it, with
the subject for its ack. So the queue's concurrency limit holds for the whole fleet, and no worker
needs a consumer of its own. If a relay is lost, the broker delivers the call again.
"""

from collections import OrderedDict
from collections.abc import Callable

from msgspec.structs import replace

from toolbus.broker.signals import Redirect, Relay
from toolbus.bus import Bus
from toolbus.model.envelopes import Call
from toolbus.stores.queues.pulling import Delivery

_REMEMBERED_REDIRECTS = 10_000
_MOST_RELAYS = 7
"""By then a bridge would have redirected the call, so it has none, and its worker has gone."""


class Relays:
    def __init__(self, bus: Bus, on_call: Callable[[Call, Delivery], None]) -> None:
        self._bus = bus
        self._on_call = on_call
        self._redirects: OrderedDict[str, str] = OrderedDict()
        bus.signals.on(Relay, self._receive)
        bus.signals.on(Redirect, self._note_redirect)

    def pass_on(self, call: Call, delivery: Delivery) -> bool:
        """Returns False if this worker is to run the call itself."""
        bus, link = self._bus, call.link
        worker = self._redirects.get(call.key, link.worker)
        if worker in ("", bus.process) or delivery.number > _MOST_RELAYS:
            return False
        if worker != link.worker:
            links = (*call.links[: call.hop.link], replace(link, worker=worker), *call.later_links)
            call = replace(call, links=links)
        relay = Relay(call, delivery.reply)
        bus.background.spawn(bus.signals.send(relay.scope, relay))
        return True

    def _receive(self, relay: Relay) -> None:
        bus, link = self._bus, relay.call.link
        if (link.worker, link.group) == (bus.process, bus.group):
            subject = bus.subjects.calls(link.queue, link.lane)
            self._on_call(relay.call, Delivery(bus.connection, subject, relay.reply))

    def _note_redirect(self, redirect: Redirect) -> None:
        self._redirects[redirect.key] = redirect.worker
        if len(self._redirects) > _REMEMBERED_REDIRECTS:
            self._redirects.popitem(last=False)
