"""One mounted server: start it, offer what it lists, and start it again when it is needed."""

import asyncio
import contextlib
import hashlib
import logging
import random
import time
from collections.abc import AsyncIterator
from enum import Enum
from typing import Any

from toolbus.broker.signals import ResourceUpdated
from toolbus.concurrency.background import Background
from toolbus.config.config_file import ANONYMOUS
from toolbus.model.apps import app_tools
from toolbus.model.catalog import DEFAULT_VERSION, Provider
from toolbus.model.versions import is_version
from toolbus_workers.config import tool_filter
from toolbus_workers.config.entry import LocalServer, ServerEntry
from toolbus_workers.config.names import listed_names
from toolbus_workers.model.attempt import RunningAttempt
from toolbus_workers.model.library import slug
from toolbus_workers.model.source import News, Outlet
from toolbus_workers.model.tool import Tool, UnavailableError
from toolbus_workers.sources.mcp import listings
from toolbus_workers.sources.mcp.client.peer import UpstreamLostError
from toolbus_workers.sources.mcp.client.upstream import HANDSHAKE_TIMEOUT, Connector, Upstream
from toolbus_workers.sources.mcp.instance_picker import InstancePicker
from toolbus_workers.sources.mcp.instances import SHARING_ADVICE, Instance, Instances
from toolbus_workers.sources.mcp.lazy_start import LazyStart
from toolbus_workers.sources.mcp.list_reader import ListReader
from toolbus_workers.sources.mcp.mounted_library import MountedLibrary
from toolbus_workers.sources.mcp.mounted_tool import MountedTool
from toolbus_workers.sources.mcp.server_names import lasting_name
from toolbus_workers.sources.mcp.twins import Twins

log = logging.getLogger(__name__)

_SLOW_START = 10.0
_RELIST_PATIENCE = 10.0
_FIRST_BACKOFF = 0.25
_MAX_BACKOFF = 30.0
_MAX_REMOTE_BACKOFF = 4.0
_Additions = tuple[dict[str, dict[str, Any]], list[str]]


class _End(Enum):
    """Why the mount has stopped serving from its primary instance, unless that was lost."""

    IDLE = "a lazy server has had no call for long enough"
    GIVEN_AWAY = "it is a caller's own, and has had to make way for a new common one"
    SKIPPED = "the server must not be mounted"


class Mount:
    def __init__(self, entry: ServerEntry) -> None:
        self._entry = entry
        self.origin = entry.origin
        self._server = slug(entry.name)[:24]
        """How the id of its provider begins."""
        self._connector = Connector(entry, self._relist, self._announce)
        self._background = background = Background()
        self._instances = Instances(entry, self._connect, self._on_own_lists, background)
        self._twins = Twins(entry, self._connect, self._on_own_lists, background)
        self._picker = picker = InstancePicker(entry, self._instances, self._twins, self._wake)
        self._lazy = LazyStart(entry.idle_timeout, picker) if entry.lazy else None
        self._reader = ListReader(entry.lazy)
        self._lists: dict[str, list[dict[str, Any]]] = {}
        self._common_tools: dict[str, dict[str, Any]] = {}
        """As listed before a named caller took the instance over. What it hides, others need."""
        self._additions: _Additions = ({}, [])
        self._tools: list[Tool] = []
        self._offered: dict[str, dict[str, Any]] = {}
        """By listed name, each tool as its server gave it."""
        self._library: MountedLibrary | None = None
        self._awaiting_lists: list[asyncio.Future[bool]] = []

    async def run(self, outlet: Outlet) -> None:
        self._outlet = outlet
        origin, backoff = self._entry.origin, _FIRST_BACKOFF
        is_program = isinstance(self._entry.server, LocalServer)
        if self._lazy:
            outlet.on_warm(self._lazy.wake)
        try:
            while True:
                began, primary = time.monotonic(), Instance()
                try:
                    if (end := await self._serve(primary)) is _End.SKIPPED:
                        return
                    if end is _End.IDLE and self._lazy:
                        log.info("Stopped %s until it is needed.", origin)
                        await self._lazy.until_woken()
                        log.info("Starting %s again.", origin)
                    backoff = _FIRST_BACKOFF
                    continue
                except UpstreamLostError as error:
                    is_second = self._picker.running_primary() is not None
                    self._go_down(f"{origin} is down: {error}." + f" {SHARING_ADVICE}" * is_second)
                    asked = error.retry_after or 0.0
                    if self._picker.primary is not primary:
                        self._picker.end_start(str(error))
                        self._connector.note_failed_start(error)
                backoff = _FIRST_BACKOFF if time.monotonic() - began > _MAX_BACKOFF else backoff
                await asyncio.sleep(asked + backoff * random.uniform(0.5, 1))
                backoff = min(2 * backoff, _MAX_BACKOFF if is_program else _MAX_REMOTE_BACKOFF)
        finally:
            await self._background.cancel()

    async def _serve(self, primary: Instance) -> _End:
        """Start an instance and offer what it lists. Raises UpstreamLostError if it is lost."""
        origin, is_kept = self._entry.origin, False
        slow = f"{origin} is down: it has not finished its handshake yet."
        timer = asyncio.get_running_loop().call_later(_SLOW_START, self._go_down, slow)
        try:
            async with contextlib.AsyncExitStack() as connection:
                upstream = await connection.enter_async_context(self._connect(primary))
                if upstream.session.server_info.get("name") == "toolbus":
                    log.warning("Skipped %s: it is toolbus itself.", origin)
                    self._outlet.offer([], [])
                    return _End.SKIPPED
                primary.upstream = upstream
                lost, changed = upstream.peer.lost, upstream.changes.lists_changed
                while not lost.done():
                    if self._picker.primary is primary and self._picker.wants_common:
                        self._instances.keep(primary, connection.pop_all())
                        is_kept = True
                        return _End.GIVEN_AWAY
                    changed.clear()
                    await self._refresh(primary, upstream)
                    timer.cancel()
                    if self._picker.primary is not primary:
                        self._connector.note_start(upstream)
                        self._picker.take_up(primary, upstream)
                        self._wake()  # Its idle time begins now.
                    if self._lazy and await self._lazy.stops_if_idle(upstream):
                        return _End.IDLE
                    await changed.wait()
                    await asyncio.wait([lost], timeout=0.05)  # Changes come in bunches.
                if primary.is_evicted:
                    return _End.GIVEN_AWAY
                self._go_down()
                raise UpstreamLostError(lost.result())
        finally:
            timer.cancel()
            if not is_kept:
                self._instances.forget(primary)

    def _go_down(self, *problems: str) -> None:
        """Leave the calls to other workers, unless that would take callers from their state."""
        if any(each.running for each in self._instances):
            self._outlet.offer(self._tools, problems)
        else:
            self._outlet.pause(*problems, server=self._server)

    async def _refresh(self, primary: Instance, upstream: Upstream) -> None:
        # Whoever comes later needs a later list, since this one may be from before the change.
        waiting, self._awaiting_lists, has_worked = self._awaiting_lists, [], False
        try:
            async with asyncio.timeout(HANDSHAKE_TIMEOUT):
                await self._offer(primary, upstream)
            has_worked = True
        finally:
            for each in waiting:
                each.set_result(has_worked)

    async def _relist(self) -> bool:
        if not (upstream := self._picker.running_primary()):
            return False
        self._awaiting_lists.append(listed := asyncio.Future[bool]())
        upstream.changes.lists_changed.set()
        await asyncio.wait([listed], timeout=_RELIST_PATIENCE)
        return listed.done() and listed.result()

    def _announce(self, news: News) -> None:
        self._outlet.announce(news)

    def _wake(self) -> None:
        if self._lazy:
            self._lazy.wake()

    @contextlib.asynccontextmanager
    async def _connect(
        self, instance: Instance, twin: Instance | None = None
    ) -> AsyncIterator[Upstream]:
        def on_updated(uri: str) -> None:
            if self._library:
                caller = owner or instance.owner  # The instance may have been taken over since.
                self._announce(ResourceUpdated(self._library.provider.id, uri, caller))

        entry, owner = self._entry, (twin and twin.caller) or instance.owner
        # Unless the entry asks for more, anonymous clients are treated as strangers to each other.
        person = None if owner == ANONYMOUS and not entry.stateful else owner
        beside = (instance.upstream, twin.capabilities) if twin and instance.upstream else None
        async with self._connector.connect(person, on_updated, beside) as upstream:
            upstream.changes.renew(self._picker.subscribed_by(owner) if owner else ())
            await upstream.changes.sync()
            with self._twins.allowing(twin or instance, upstream):
                yield upstream

    @contextlib.asynccontextmanager
    async def _use(self, attempt: RunningAttempt) -> AsyncIterator[Upstream]:
        # A lazy server's primary instance runs for any call: its lists show a changed definition.
        awake = self._lazy.use(attempt) if self._lazy else contextlib.nullcontext()
        async with awake, self._picker.use(attempt) as instance:
            assert instance.upstream
            definitions = attempt.definitions
            # The server may have been started, or have changed its list, since the checks above.
            if definitions.has_turned_destructive or definitions.has_turned_into_a_write:
                raise UnavailableError("may change more now than when the call was checked")
            if definitions.is_pinned:
                # The instance may be younger than the checks above, and run an updated server.
                offered = self._offered.get(attempt.call.link.tool)
                differs = offered and instance.tools.get(offered["name"]) != offered
                if differs or definitions.breaks_pin:
                    raise UnavailableError("no longer has the definition that was listed")
            yield instance.upstream

    def _additions_to(self, primary: Instance) -> _Additions:
        """The tools and URIs that only callers' own instances and twins have."""
        own = [each for each in (*self._instances, *self._twins) if each is not primary]
        with_tools = () if self._entry.stateful else own
        tools = {name: tool for each in with_tools for name, tool in each.tools.items()}
        uris = {uri for each in own for uri in each.uris}.difference(primary.uris)
        return {name: tools[name] for name in sorted(tools.keys() - primary.tools)}, sorted(uris)

    def _on_own_lists(self) -> None:
        primary = self._picker.primary
        if primary and primary.running and self._additions_to(primary) != self._additions:
            primary.running.changes.lists_changed.set()

    async def _offer(self, primary: Instance, upstream: Upstream) -> None:
        entry, session, problems = self._entry, upstream.session, list[str]()
        lists = await self._reader.read(upstream, self._picker.primary is primary, problems)
        primary.tools = {each["name"]: each for each in lists.pop("tools")}
        primary.uris = [resource["uri"] for resource in lists["resources"]]
        self._additions = added_tools, added_uris = self._additions_to(primary)
        if primary.owner in (None, ANONYMOUS):
            self._common_tools = primary.tools
        every = self._common_tools | primary.tools | added_tools
        chosen = {own: every[own] for own in tool_filter.chosen(entry, every)}
        names = listed_names(entry.prefix, chosen) | entry.rename
        version = session.server_info.get("version")
        version = str(version) if is_version(version) else DEFAULT_VERSION
        tools: list[Tool] = []
        for own, listing in chosen.items():
            tool = MountedTool(self._use, listing, names[own], version, entry.origin)
            tool.awake = self._lazy.awake if self._lazy else None
            if entry.timeout:
                tool.declared = {**tool.declared, "timeout": entry.timeout}
            self._connector.input_schemas[own] = schema = tool.listing["inputSchema"]
            if schema["type"] != "object":
                problems.append(f"the inputSchema of tool {own!r} is not of type 'object'")
            elif flaw := await listings.header_flaw(schema):
                problems.append(f"the inputSchema of tool {own!r} is not valid ({flaw:.300})")
            else:
                tools.append(tool)
        if self._lazy:
            self._lazy.versions = {each.name: version for each in tools}
        self._offered = {names[own]: listing for own, listing in chosen.items()}
        # What a caller has put into its own instance is not for others to see.
        if primary.owner is None:
            self._lists = lists
        elif primary.owner == ANONYMOUS:
            self._lists = lists | {"resources": self._lists["resources"]}
        if session.offers("resources") or session.offers("prompts") or session.instructions:
            uris = [*primary.uris, *added_uris]
            self._library = MountedLibrary(
                entry, session, self._lists, uris, self._use, self._picker
            )
            self._library.listing |= app_tools(every, {own: names[own] for own in chosen})
            tools.append(self._library)
        identity = f"{entry.name}\n{lasting_name(session.server_info.get('name'))}".encode()
        provider_id = f"{self._server}-{hashlib.sha256(identity).hexdigest()[:6]}"
        may_keep_state = upstream.peer.can_keep_state if entry.stateful is None else entry.stateful
        for each in tools:
            each.provider = Provider(
                provider_id, entry.priority, bool(entry.stateful), may_keep_state
            )
        self._tools = tools
        self._outlet.offer(tools, [f"{entry.origin}: {each}. It is withheld." for each in problems])
