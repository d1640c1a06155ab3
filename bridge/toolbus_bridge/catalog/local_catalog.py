"""The bridge's own copy of the catalog, so that neither a call nor a list waits on the broker."""

import asyncio
import contextlib
import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable

from msgspec.structs import replace

from toolbus.broker.bucket import Change
from toolbus.broker.connection import Connection
from toolbus.config.policies import Policies
from toolbus.model import catalog
from toolbus.model.catalog import DEAD_AFTER, Definition, Heartbeat, check_key, definition_key
from toolbus.model.codec import FormatError
from toolbus.model.envelopes import Call, Link
from toolbus.model.errors import FullError
from toolbus.stores.catalog import Catalog
from toolbus.stores.controls import PREFIX as CONTROL_PREFIX
from toolbus.stores.controls import Controls
from toolbus.stores.controls import records as control_records
from toolbus_bridge.catalog import departures, pin_store, version_choice
from toolbus_bridge.catalog.disagreements import warn_of_disagreements
from toolbus_bridge.catalog.feed import BLIND_AFTER, Feed
from toolbus_bridge.catalog.guards import Guards
from toolbus_bridge.catalog.index import CatalogIndex
from toolbus_bridge.catalog.listing import Absent, CatalogEntry, Withheld, effective_policy
from toolbus_bridge.catalog.own_heartbeat import OwnHeartbeat
from toolbus_bridge.catalog.presence import Presence

log = logging.getLogger(__name__)

LATELY = 3600.0
"""For this long after its last worker, a tool is unavailable and not unknown."""
_LONGEST_ECHO = 2.0
_RELOAD_LAG = 2.0
"""A worker can read a changed file this much sooner than we do."""
_REST_FACTOR = 4
"""After indexing, changes pile up for this many times as long as it took."""


class LocalCatalog:
    def __init__(
        self,
        store: Catalog,
        controls: Controls,
        connection: Connection,
        process: str,
        keep_listed: float,
        policies: Policies,
        guards: Guards,
    ) -> None:
        self.bucket = store.bucket
        self.controls = controls
        """What operators have ordered, which the catalog holds too."""
        self._connection = connection
        self._keep_listed = keep_listed
        self.policies = policies
        self._guards = guards
        self._feed = Feed(store.bucket, connection, self._apply, self._complete)
        self.follow = self._feed.follow
        self.presence = Presence()
        self._departures = departures.Departures(store.bucket)
        self._revisions: dict[str, int] = {}
        self._definitions: dict[str, CatalogEntry] = {}
        self._keys_by_pin: dict[str, list[str]] = {}
        """The keys of each tool's definitions, under the key that its pin has or would have."""
        self.forgotten: set[str] = set()
        """The keys of the definitions that operators have had forgotten."""
        self._live: set[str] = set()
        self._indexed: tuple[object, ...] = ([], set(), {})
        self._offered: dict[str, list[CatalogEntry]] = {}
        self._unlists_at = math.inf
        self._rests_until = 0.0
        self._refreshing: asyncio.TimerHandle | None = None
        self.pins = pin_store.PinStore()
        self.unpinned: set[str] = set()
        """Pinned tools that wait for their first pin."""
        self.damaged: dict[str, tuple[int, str]] = {}
        """What the last scan found: for each key, the revision and a sentence."""
        self.reindexed = asyncio.Event()
        self.index = CatalogIndex([], self.is_live)
        self.loaded = asyncio.Event()
        self.on_change: list[Callable[[list[str]], None]] = []
        """Called with the lists that changed: "tools", "prompts", "resources"."""
        self.on_definition: list[Callable[[Definition], None]] = []
        """Called with each definition that is new or has changed."""
        self.on_heartbeat: list[Callable[[Heartbeat, float], None]] = []
        """Called with each of another process, and when the broker stored it."""
        self.heartbeat = OwnHeartbeat(store, connection, process, self.loaded)

    @property
    def is_current(self) -> bool:
        silence = time.monotonic() - self.presence.echoed_at
        return self._connection.is_up and silence < BLIND_AFTER

    @property
    def is_complete(self) -> bool:
        """Whether it is current, and has put back what the broker may have lost."""
        return self.is_current and not self._feed.is_in_snapshot

    @property
    def workers(self) -> list[Heartbeat]:
        workers = list(self.presence.workers.values())
        # Whoever waits for a worker to start expects its tools to be listed then.
        return [replace(beat, starting=True) for beat in workers] if self.unpinned else workers

    @property
    def problems(self) -> list[str]:
        reported = {problem for worker in self.workers for problem in worker.problems}
        reported.update(self._connection.problems.current)
        withheld = {each.definition.key for each in self.index.withheld if each.damage}
        damage = [
            problem
            for key, (revision, problem) in self.damaged.items()
            if self._revisions.get(key, 0) <= revision and key not in withheld
        ]
        return [*sorted(reported), *self.index.problems, *damage]

    @property
    def warnings(self) -> list[str]:
        return sorted({warning for worker in self.workers for warning in worker.warnings})

    @property
    def known(self) -> list[CatalogEntry]:
        """Every tool version that was registered, and has not been forgotten."""
        return [tool for tool in self._definitions.values() if not tool.definition.is_library]

    @property
    def libraries(self) -> list[CatalogEntry]:
        return [each for each in self._definitions.values() if each.definition.is_library]

    def departure_of(self, versions: list[CatalogEntry]) -> departures.Departure | None:
        """What became of the last worker that had any of these, if that is known."""
        return departures.latest(self._departures.of(each.definition.key) for each in versions)

    def known_as(self, name: str) -> list[CatalogEntry]:
        named = (
            self._definitions[key] for key in self._keys_by_pin.get(pin_store.key_of(name), ())
        )
        return [e for e in named if e.link.tool == name and not e.definition.is_library]

    def offered_as(self, name: str) -> list[CatalogEntry]:
        """What workers offer under a name, whether or not it is withheld."""
        return self._offered.get(name, [])

    def is_live(self, link: Link) -> bool:
        return link.queue in self._live

    def is_nobodys(self, entry: CatalogEntry) -> bool:
        """Its server is mounted and lists for each caller, and none of them is listed this."""
        connect = self.index.connects.get(entry.provider.id) if entry.is_personal else None
        return bool(connect and self.is_live(connect.link) and not self.is_live(entry.link))

    def heartbeat_of(self, worker: str) -> Heartbeat | None:
        """None unless the worker is alive and takes calls."""
        return self.presence.workers.get(worker)

    def has_heard_of(self, worker: str) -> bool:
        return self.presence.has_heard_of(worker)

    def is_paused(self, link: Link) -> bool:
        return self.controls.is_paused(link.tool)

    def workers_of(self, tool: CatalogEntry) -> list[str]:
        return self.presence.workers_of(tool.definition.group, tool.definition.key)

    def workers_behind(self, link: Link) -> frozenset[str]:
        return frozenset(self.workers_of(tool) if (tool := self.find(link)) else ())

    def find(self, link: Link) -> CatalogEntry | None:
        return self._definitions.get(definition_key(link.tool, link.version, link.provider))

    def revision_of(self, tool: CatalogEntry) -> int:
        """The same on every bridge, and another each time that a definition is written."""
        return self._revisions.get(tool.definition.key, 0)

    def find_unlisted(self, name: str) -> CatalogEntry | None:
        known = self.known_as(name)
        tool = max(known, key=lambda tool: tool.version, default=None)
        # What is on offer and yet unlisted is withheld, as when two sources offer one name.
        if tool and (self.pins.objection(tool) or not set(known).isdisjoint(self.offered_as(name))):
            return Withheld(tool.definition, self._guards)
        return tool

    def find_absent(self, name: str, ranges: tuple[str, ...]) -> CatalogEntry | None:
        """A tool that has left the list lately, for no other reason than its workers' absence."""
        lately = [
            tool
            for tool in self.known_as(name)
            if self._is_expected_back(tool) and tool.stage.runs and not self.pins.objection(tool)
        ]
        versions = version_choice.preferred_first(self.index.strongest(lately), self.is_live)
        tool = version_choice.choose(versions, ranges, self.is_live)
        if not tool or self.offered_as(name):
            return None
        if tool.link.policy.fallback:
            return tool
        return Absent(tool.definition, self._guards, has_pin=self.pins.get(name) is not None)

    def _is_expected_back(self, tool: CatalogEntry) -> bool:
        group = tool.definition.group
        topics = (topic for each in self.workers if each.group == group for topic in each.topics)
        return self.presence.unserved_for(group, tool.definition.key) <= LATELY or any(
            topic.hangs and topic.covers(tool.link) for topic in topics
        )

    def successor(self, call: Call) -> Link | None:
        """Where a call whose version has no worker would go now, if it can go there as it is."""
        listed = self.index.tools.get(call.link.tool, ())
        return version_choice.successor(call, self.find(call.link), listed, self.is_live)

    def tighten(self, guards: Guards) -> None:
        self._guards = guards
        self._renew_policies(list(self._definitions))
        self._refresh()

    def settle(self) -> None:
        """Index now the changes that have piled up."""
        if self._refreshing:
            self._refresh()

    async def catch_up(self, has_arrived: Callable[[], bool]) -> None:
        """Wait for a write of ours, so that an operator's next request finds the change made."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_ECHO):
                while not has_arrived():
                    await asyncio.sleep(0.01)
        self.settle()

    async def sweep(self) -> None:
        """Remove the heartbeats and rosters of processes that are long gone."""
        if self.is_complete:
            await self._store_departures()
        longest = 10 * DEAD_AFTER + (self._keep_listed if self._keep_listed < math.inf else 0)
        # A worker that finds its heartbeat gone writes its roster again, so this is the order.
        for silent in reversed(self.presence.spare(longest, max(longest, LATELY))):
            if self.heartbeat_of(silent.process):
                continue  # It has come back while we removed others.
            for key in (silent.roster_key, silent.key):
                if key in self._revisions:
                    await self.bucket.remove(key)
                    del self._revisions[key]
            self.presence.forget(silent)

    async def _store_departures(self) -> None:
        self.note_departures()
        served = {each.link.tool for each in self.known if self.is_live(each.link)}
        unserved = (each.definition.key for each in self.known if each.link.tool not in served)
        with contextlib.suppress(FullError):  # The sweep that follows makes room.
            await self._departures.store(unserved)

    def _renew_policies(self, keys: list[str]) -> None:
        for key in keys:
            known = self._definitions[key]
            has_pin = self.pins.get(known.definition.name) is not None
            policy = effective_policy(known.definition, self._guards, has_pin)
            if (policy, self._guards.unmet(known.definition)) != (known.link.policy, known.unmet):
                self._definitions[key] = CatalogEntry(known.definition, self._guards, has_pin)

    async def _complete(self) -> None:
        await self.pins.reconcile(self.bucket)
        await self.controls.reconcile()
        self._renew_policies(list(self._definitions))
        self._refresh()
        self.loaded.set()

    def _apply(self, change: Change) -> None:
        try:
            is_news = self._take_in(change) if change.data else self._forget(change)
        except (FormatError, KeyError, ValueError) as error:
            log.warning("Ignored %s in the catalog: %s.", change.key, error)
            return
        if is_news and not (self._refreshing or self._feed.is_in_snapshot):
            rest = max(0.0, self._rests_until - time.monotonic())
            self._refreshing = asyncio.get_running_loop().call_later(rest, self._refresh)

    def _take_in(self, change: Change) -> bool:
        """Returns whether the list of tools may have changed."""
        key, presence = change.key, self.presence
        is_known = self._revisions.get(key) == change.revision
        self._revisions[key] = change.revision
        # Pins and rosters go by their content: revisions start over if the broker loses its data.
        if key.startswith(pin_store.PREFIX) and self.pins.apply(key, change.data):
            self._renew_policies(self._keys_by_pin.get(key, []))
            return True
        if key.startswith(CONTROL_PREFIX):
            control = control_records.decode(change.data)
            self.controls.take(key.removeprefix(CONTROL_PREFIX), control)
            return False
        if key.startswith("roster."):
            check_key(roster := catalog.rosters.decode(change.data), key)
            presence.enrol(roster)
            return True
        if is_known:
            return False
        if key.startswith(departures.PREFIX):
            self._departures.take(key, change.data)
        if key == self.heartbeat.key:
            self.heartbeat.hear_echo(change.written)
            return presence.tick() or presence.clock > self._unlists_at or self.index.is_outdated
        if key.startswith("beat."):
            check_key(heartbeat := catalog.heartbeats.decode(change.data), key)
            for on_heartbeat in self.on_heartbeat:
                on_heartbeat(heartbeat, change.written)
            age = 0.0 if self.loaded.is_set() else max(0.0, time.time() - change.written)
            return presence.hear(heartbeat, age, change.written)
        if key.startswith("tool."):
            check_key(definition := catalog.definitions.decode(change.data), key)
            return self._define(definition)
        return False

    def _forget(self, change: Change) -> bool:
        if not (key := change.key).startswith("tool."):
            return False
        self._revisions[key] = change.revision
        self.forgotten.add(key)
        if known := self._definitions.pop(key, None):
            self._keys_by_pin[pin_store.key_of(known.definition.name)].remove(key)
        return bool(known)

    def _define(self, definition: Definition) -> bool:
        self.forgotten.discard(key := definition.key)
        if (known := self._definitions.get(key)) and known.definition == definition:
            return False
        has_pin = self.pins.get(definition.name) is not None
        self._definitions[key] = CatalogEntry(definition, self._guards, has_pin)
        if not known:
            self._keys_by_pin.setdefault(pin_store.key_of(definition.name), []).append(key)
        for callback in self.on_definition:
            callback(definition)
        if self.policies.tools:
            asyncio.get_running_loop().call_later(_RELOAD_LAG, self._compare_policies, definition)
        # A new one is listed only once a heartbeat names it.
        return bool(known) or self.presence.unserved_for(definition.group, key) < math.inf

    def _compare_policies(self, definition: Definition) -> None:
        known = self._definitions.get(definition.key)
        if known and known.definition is definition:
            warn_of_disagreements(self.policies, definition)

    def _refresh(self) -> None:
        if self._refreshing:
            self._refreshing.cancel()
        self._refreshing, began = None, time.thread_time()
        self.presence.count()
        listed = self._find_listed()
        self.note_departures()
        withheld = {tool: why for tool in listed if (why := self.pins.objection(tool))}
        if (listed, self._live, withheld) != self._indexed or self.index.is_outdated:
            self._reindex(listed, withheld)
        self._rests_until = time.monotonic() + _REST_FACTOR * (time.thread_time() - began)

    def note_departures(self) -> None:
        """A heartbeat that repeats itself is no news, and yet can be a tool's last word."""
        heard = {
            key: word
            for (group, key), word in self.presence.last_words().items()
            if (tool := self._definitions.get(key)) and tool.definition.group == group
        }
        served = {key for key, tool in self._definitions.items() if self.is_live(tool.link)}
        self._departures.hear(heard, served | self.forgotten)

    def _find_listed(self) -> list[CatalogEntry]:
        presence, listed = self.presence, []
        self._live, self._unlists_at = set(), math.inf
        for key, tool in self._definitions.items():
            group = tool.definition.group
            if presence.workers_of(group, key):
                self._live.add(tool.link.queue)
            elif (unserved := presence.unserved_for(group, key)) <= self._keep_listed:
                if self._keep_listed < math.inf:
                    left = self._keep_listed - unserved
                    self._unlists_at = min(self._unlists_at, presence.clock + left)
            else:
                continue
            listed.append(tool)
        return listed

    def _reindex(self, listed: list[CatalogEntry], withheld: dict[CatalogEntry, str]) -> None:
        before, self._indexed = self.index, (listed, self._live, withheld)
        self.index = CatalogIndex(listed, self.is_live, withheld)
        self._offered = defaultdict(list)
        for tool in listed:
            self._offered[tool.link.tool].append(tool)
        self.unpinned = self.pins.wanted(withheld)
        self.reindexed.set()
        routine = {why for tool, why in withheld.items() if tool.link.tool in self.unpinned}
        for problem in set(self.index.problems) - set(before.problems) - routine:
            log.warning("%s", problem)
        if changed := self.index.changes_since(before):
            for callback in self.on_change:
                callback(changed)
