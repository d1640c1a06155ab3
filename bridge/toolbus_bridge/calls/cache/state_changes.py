"""Notes when a caller's state in a mounted server may change, which outdates its results."""

import logging
from collections.abc import Iterable

from toolbus.broker.connection import persist
from toolbus.concurrency.background import Background
from toolbus.model.envelopes import Call
from toolbus.model.errors import BrokerError, FullError
from toolbus.stores.cache import Cache
from toolbus_bridge.calls.submission import Next, Submission
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.model.events import Ended, Events
from toolbus_bridge.model.replies import Answer, Reply

log = logging.getLogger(__name__)


class StateChanges:
    def __init__(
        self, cache: Cache, catalog: LocalCatalog, events: Events, background: Background
    ) -> None:
        self._cache = cache
        self._catalog = catalog
        self._background = background
        self._attended: set[str] = set()
        """The calls whose end their own request will note."""
        events.on(Ended, self._on_ended)

    def concerns(self, call: Call) -> bool:
        return any(link.provider in self._catalog.index.cached_with_state for link in call.links)

    async def around(self, below: Next, submission: Submission) -> Reply:
        """A write is noted at its start, in case this bridge dies, and before it is answered."""
        call = submission.call
        written = self._written_by(call)
        await persist(lambda: self._note(written, call.caller), submission.queue_by)
        self._attended.add(call.id)
        try:
            reply = await below(submission)
            if isinstance(reply, Answer):
                lost = {link.provider for link in call.links if link.provider and reply.state_lost}
                await self._note_end(written | lost, call)
            return reply
        finally:
            self._attended.discard(call.id)

    def _on_ended(self, ended: Ended) -> None:
        call = ended.call
        may_matter = self._catalog.index.cached_with_state and call.id not in self._attended
        if may_matter and (written := self._written_by(call)):
            self._background.spawn(self._note_end(written, call))

    def _written_by(self, call: Call) -> set[str]:
        """Where reads keep state too, only those that have `cache` are taken to change nothing."""
        return {
            link.provider
            for link in call.links
            if link.provider in self._catalog.index.cached_with_state
            and not link.policy.cache
            and (tool := self._catalog.find(link))
            and tool.definition.needs_own_instance(call.method)
        }

    async def _note_end(self, providers: Iterable[str], call: Call) -> None:
        try:
            await self._note(providers, call.caller)
        except BrokerError as error:
            log.warning("Could not tell the cache that %s has ended: %s.", call.tool, error)

    async def _note(self, providers: Iterable[str], caller: str) -> None:
        try:
            for provider in providers:
                await self._cache.note_change(provider, caller)
        except FullError:
            await self._cache.empty()  # A full broker can still delete.
