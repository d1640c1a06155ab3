"""Which tools need a credential, and the workers that can be asked about it."""

import asyncio
import contextlib
import random
from dataclasses import dataclass

from toolbus.model.credentials import Need
from toolbus.model.errors import BrokerError
from toolbus.stores.credentials.asks import AskError, Asks, Changed, Question, Relist
from toolbus_bridge.catalog.listing import CatalogEntry
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.catalog.own_lists import NO_VIEW, View
from toolbus_bridge.model.caller import Caller

_MOST_ASKED = 3
_RELIST_PATIENCE = 15.0
"""A program may have to start first, which takes several seconds through `npx` or `uvx`."""
_UNTRIED = " Its server has not answered yet, so it may still refuse it."


@dataclass
class Servers:
    catalog: LocalCatalog
    asks: Asks

    def needs_of(self, who: Caller, view: View = NO_VIEW) -> dict[Need, list[str]]:
        """What the tools and libraries that this caller may use need.

        With each come the names of those tools, as far as the caller's `view` shows them.
        """
        index, needs = self.catalog.index, dict[Need, list[str]]()
        tools = index.tools_for(who, with_app_only=True, shows=lambda _: True)
        for each in (*tools.values(), *index.libraries.values()):
            for need in each.definition.needs if who.may_use(each.link) else ():
                names = needs.setdefault(need, [])
                if view.shows(each) and not each.definition.is_library:
                    names.append(each.link.tool)
        return needs

    def unlisted(self, who: Caller, view: View) -> set[Need]:
        """What those servers need that list for each caller, and have not for this one."""
        shown = self.catalog.index.tools_for(who, shows=view.shows).values()
        waiting = (e for e in shown if e.is_connect and e.provider.id not in view.by_provider)
        return {need for each in waiting for need in each.definition.needs}

    def has_worker(self, need: Need) -> bool:
        return bool(self._workers(self._needing(need)))

    async def ask(self, need: Need, question: Question, seconds: float, longest: float = 0) -> str:
        """Ask one worker, and another if it is silent. Raises AskError, TimeoutError.

        A silent one may only be slow, so its answer still counts for `longest` seconds.
        """
        asked: list[asyncio.Task[str]] = []
        try:
            for worker in self._workers(self._needing(need))[:_MOST_ASKED]:
                asking = self.asks.ask(need.name, question, worker, longest or seconds)
                asked.append(latest := asyncio.create_task(asking))
                await asyncio.wait([latest], timeout=seconds)
                error = latest.exception() if latest.done() else TimeoutError()
                if len(asked) > 1 and isinstance(error, AskError) and error.code == "unknown_state":
                    asked.pop()  # An earlier worker has used the state up.
                    break
                if not isinstance(error, TimeoutError):
                    return latest.result()
            for each in asyncio.as_completed(asked):
                with contextlib.suppress(TimeoutError):
                    return await each
            raise TimeoutError
        finally:
            for task in asked:
                task.cancel()
            await asyncio.gather(*asked, return_exceptions=True)

    async def announce(self, need: Need, caller: str) -> str:
        """Have a new credential take effect. Returns a sentence unless its server took it."""
        mounts = [each for each in self._needing(need) if each.is_personal]
        try:
            for worker in self._workers(mounts)[:1]:
                await self.asks.ask(need.name, Relist(caller), worker, _RELIST_PATIENCE)
        except AskError as error:
            return f" But its tools could not be listed: {error}."
        except (TimeoutError, BrokerError):
            return _UNTRIED  # The list follows by itself.
        finally:  # Only now, so that a call that waits for this finds the caller's list.
            await self.asks.tell(need.name, Changed(caller))
        return ""

    def _needing(self, need: Need) -> list[CatalogEntry]:
        known = (*self.catalog.known, *self.catalog.libraries)
        return [each for each in known if need in each.definition.needs]

    def _workers(self, tools: list[CatalogEntry]) -> list[str]:
        workers = list({worker for each in tools for worker in self.catalog.workers_of(each)})
        return random.sample(workers, len(workers))
