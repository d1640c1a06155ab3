"""What the catalog holds: each tool version's definition, and what each process serves."""

from typing import Annotated, Any

import msgspec

from toolbus.model.codec import Codec, Record
from toolbus.model.compression import CompressedCodec
from toolbus.model.credentials import Need
from toolbus.model.envelopes import Link
from toolbus.model.examples import Example
from toolbus.model.names import GROUP_NAME, in_group, tool_scope, version_token
from toolbus.model.policy import Policy

DEFAULT_VERSION = "0.0.0"
DEFAULT_SLOTS = 64
PYTHON = "python"
LINE_PREFIX = "line."
"""Before a definition's key with a version line in it: the versions that the line has had."""
FORGOTTEN = b""
"""Stands in for a definition that is gone, since a watch does not tell of a removed key."""
LIBRARY_SUFFIX = ".library"
BEAT_EVERY = 2.0
DEAD_AFTER = 7.0
SENT_HEADER = "Toolbus-Sent"
"""A heartbeat's time by its sender's clock. In the record, it would make each beat a change."""
_Group = Annotated[str, msgspec.Meta(pattern=rf"\A({GROUP_NAME.pattern})?\Z")]


class Provider(msgspec.Struct, frozen=True, omit_defaults=True):
    """The mounted server behind a definition. Its id is the same on every worker that mounts it."""

    id: str = ""
    priority: int = 0
    is_stateful: bool = False
    """Each caller has an instance of its own from its first call."""
    may_keep_state: bool = False
    """A caller has an instance of its own at least from its first call that is not read-only."""


class Caching(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a bridge has to know of a tool that has `cache`."""

    mark: str
    """A digest of all in its worker's hands that shapes a result, such as `fixed` values."""
    sees_client: bool = False
    """The tool gets the request's `_meta`, and learns what the client can do."""


def definition_key(tool: str, version: str, provider: str) -> str:
    return f"{tool_scope(tool)}.{version_token(version)}.{provider or PYTHON}"


class Definition(Record):
    name: str
    version: str
    listing: dict[str, Any]
    """The tool as `tools/list` shows it."""
    policy: Policy
    provider: Provider = Provider()
    is_library: bool = False
    """It stands for a source's resources and prompts."""
    checksum: str = ""
    sandbox: str = ""
    """What confines the tool, as its worker declares."""
    group: _Group = ""
    """Set if confined workers serve it."""
    examples: tuple[Example, ...] = ()
    sources: dict[str, str] = {}
    """For each setting that is not a default: DECORATOR, HINT, or a table of the worker's file."""
    replaced: str = ""
    """The checksum of the listing that the catalog had before this one."""
    takes_null_for_nothing: bool = False
    """Null fits each of its optional arguments, though the listing does not say so."""
    needs: tuple[Need, ...] = ()
    """The caller's own credentials, without which it does not run."""
    caching: Caching | None = None

    @property
    def key(self) -> str:
        return definition_key(self.name, self.version, self.provider.id)

    @property
    def is_read_only(self) -> bool:
        """`idempotent = false` in the config overrules a server's hint."""
        hints = self.listing.get("annotations")
        says_so = isinstance(hints, dict) and hints.get("readOnlyHint") is True
        return says_so and self.policy.idempotent

    @property
    def cache_obstacles(self) -> dict[str, str]:
        """The settings of the cache that it cannot have, each with what it is or does instead."""
        if self.is_library or not self.is_read_only:
            return dict.fromkeys(("cache", "cache_shared"), "is not read-only")
        if self.needs:
            return {"cache_shared": "uses each caller's own credentials"}
        return {"cache_shared": "keeps each caller's state"} if self.provider.is_stateful else {}

    def needs_own_instance(self, method: str) -> bool:
        """Whether a request gives its caller an instance of the server, if it has none yet."""
        if self.provider.is_stateful:
            # A host lists by itself, which neither needs state nor makes any.
            return method != "resources/list"
        return self.provider.may_keep_state and not (self.is_library or self.is_read_only)

    def link_on(self) -> Link:
        """The link to this tool, for any worker."""
        where = (self.provider.id, "")
        return Link(self.name, self.version, self.policy, {}, *where, self.checksum, self.group)


def destructive(definition: Definition, is_rated: bool = False) -> bool | None:
    """The value of `Policy.destructive`, which keeps a tool from roles that did not ask for it.

    `is_rated` if the bridge's file gives the tool a risk.
    """
    hints = definition.listing.get("annotations")
    if not (isinstance(hints, dict) and hints.get("destructiveHint") is True):
        return None
    # MCP gives the hint no meaning on a tool that only reads, and some SDKs send it with all.
    if definition.is_read_only:
        return None
    return not (is_rated or "risk" in definition.sources)


class Roster(Record):
    """The keys of the definitions that a worker serves, if they are too many for a heartbeat."""

    process: str
    number: int = 0
    serves: tuple[str, ...] = ()
    group: _Group = ""

    @property
    def key(self) -> str:
        return f"roster.{in_group(self.group, self.process)}"


class Topic(Record):
    """What a worker's problem is about. Both are empty if it is about neither."""

    tool: str = ""
    server: str = ""
    """A mounted server that is down, as the id of its provider has it before the last hyphen."""
    limit: str = ""
    """The broker's limit that is the cause, if one is."""
    misbehaves: bool = False
    """The tool is served, but blocks or crashes the process that runs it."""
    hangs: bool = False
    """The worker has the tool, and serves it again once its threads return."""
    advice: str = ""
    evidence: bytes = b""
    """It can quote a call, so it is sealed, though the bucket is not encrypted."""
    tools: tuple[str, ...] = ()
    """Further tools with which the evidence is shown, such as those of a failed lifespan."""

    def covers(self, link: Link) -> bool:
        if self.server:
            return self.server == link.provider.rpartition("-")[0]
        return self.tool == link.tool


class Heartbeat(Record):
    process: str
    serves: tuple[str, ...] = ()
    """The keys of the definitions, beside those on its roster."""
    problems: tuple[str, ...] = ()
    """What this worker withholds, and why."""
    starting: bool = False
    """Some of its mounts have neither started nor failed yet."""
    leaving: bool = False
    draining: bool = False
    """It is leaving, but still has calls in hand."""
    dropped: tuple[str, ...] = ()
    """Definitions that their server has taken off its list."""
    group: _Group = ""
    weight: float = 1.0
    roster: int = 0
    """The number of the roster that it builds on."""
    no_longer: tuple[str, ...] = ()
    """What is on that roster, but is not served now."""
    warnings: tuple[str, ...] = ()
    """Breaking changes that it has registered."""
    registered: int = 0
    """How often it has registered a tool since it started."""
    not_registered: int = 0
    """How often it has failed to."""
    obeys: dict[str, int] = {}
    """For each scope that an operator controls, the number of the control that it knows."""
    topics: tuple[Topic, ...] = ()
    """One for each of `problems`, in their order. Older workers send none."""
    slots: int = DEFAULT_SLOTS
    """How many calls of one tool it holds at once, before its weight."""
    has_one_host: bool = False
    """It is a bridge on stdio, which its host may kill at any time, and nobody else misses."""

    @property
    def key(self) -> str:
        return f"beat.{in_group(self.group, self.process)}"

    @property
    def roster_key(self) -> str:
        return Roster(self.process, group=self.group).key

    def all_served(self, roster: Roster | None) -> frozenset[str]:
        if roster and roster.number > self.roster:
            return frozenset(roster.serves)
        return frozenset(roster.serves if roster else ()) - {*self.no_longer} | {*self.serves}


definitions: Codec[Definition] = CompressedCodec(Definition)
heartbeats: Codec[Heartbeat] = CompressedCodec(Heartbeat)
rosters: Codec[Roster] = CompressedCodec(Roster)


def check_key(record: Definition | Heartbeat | Roster, key: str) -> None:
    """The broker confines a worker to its keys, so a record counts only under its own."""
    if record.key != key:
        raise ValueError("it is not stored under its own key")
