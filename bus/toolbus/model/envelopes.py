"""A call on its way through the bus. Times are Unix seconds."""

import operator
import time

import msgspec
from msgspec.structs import replace

from toolbus.model.call_ids import began_at
from toolbus.model.codec import Codec, Record
from toolbus.model.errors import FALL_BACK
from toolbus.model.hook_marks import HookMark
from toolbus.model.lineage import NO_LINEAGE, Lineage
from toolbus.model.names import lane_of, queue_of, token
from toolbus.model.outcomes import Attempt, Ending, Failure, Hop, Outcome
from toolbus.model.payload import NO_JSON, Payload, sealed
from toolbus.model.policy import Policy

TOOLS_CALL = "tools/call"
READ_BY_CALLER = (TOOLS_CALL, "prompts/get", "resources/read")
"""Methods whose errors reach a model or a person. A host sends the others by itself."""
ALL_TOOLS = "toolbus/all-tools"
"""In the `_meta` of `tools/list`, it gets a caller in search mode the usual list."""
_marks = operator.attrgetter("policy.sensitive")
_is_idempotent = operator.attrgetter("policy.idempotent")

SELF_TEST = "(self-test)"
"""The caller of a self-test. It only reads, and leaves no trace on who has which instance."""


class Link(Record):
    """One tool of a call's chain: first the tool that was called, then its fallbacks."""

    tool: str
    version: str
    policy: Policy
    """The catalog's. It travels with the call, so every worker obeys the same one."""
    rename: dict[str, str] = {}
    provider: str = ""
    """Which mounted server, since two can offer one name."""
    worker: str = ""
    """The worker that is to run the call, because it holds the caller's state."""
    checksum: str = ""
    """Of the definition that the caller was shown."""
    group: str = ""
    """The group of confined workers in whose stream the call waits."""
    ranges: tuple[str, ...] = ()
    """The SemVer ranges within which another version may take the call over."""

    @property
    def lane(self) -> str:
        return lane_of(self.group, self.queue)

    @property
    def queue(self) -> str:
        return queue_of(self.tool, self.version, self.provider)

    def giving_way(self) -> "Link":
        """The link as it runs when a fallback stands behind it."""
        policy = self.policy
        if not (policy.idempotent and policy.fallback_after):
            return self
        timeout = min(policy.timeout, policy.fallback_after)
        return replace(self, policy=replace(policy, timeout=timeout))

    def renamed(self, arguments: dict[str, object]) -> dict[str, object]:
        """The caller's arguments, as this link names them."""
        kept = {name: value for name, value in arguments.items() if name not in self.rename}
        return kept | {new: arguments[old] for old, new in self.rename.items() if old in arguments}


class Call(Record):
    id: str
    tool: str
    """The tool that was called."""
    links: tuple[Link, ...]
    hop: Hop
    params: Payload
    """The request's `arguments` and `_meta`."""
    deadline: float
    """When work stops. The caller is answered a moment later."""
    bridge: str
    caller: str
    generation: str = ""
    """Set if the call uses the ledger: which life of the broker's data it began in."""
    kept: bool = False
    """It has a key or a repeat window, or may become a task, so its outcome may be asked for."""
    repeat_window: float = 0.0
    """Set if an equal call without a key can join it: for how long after it has ended."""
    patient: bool = False
    """It may become a task, so its last link waits until the deadline."""
    hurried: bool = False
    """The caller shortened the deadline."""
    is_copy: bool = False
    """Published by a bridge that adopted the call, in case the first bridge never did."""
    method: str = TOOLS_CALL
    wants_progress: bool = False
    log_level: str | None = None
    capabilities: dict[str, dict[str, dict[str, None]]] = {}
    """The kinds of question that the client takes."""
    session: str = ""
    """A hash of the client's session, if it is an older client."""
    roots_changed: float = 0.0
    """When that client last said that its roots had changed."""
    output_schema: msgspec.Raw = NO_JSON
    """The called tool's, which a fallback's result must fit."""
    trace: dict[str, str] = {}
    roles: tuple[str, ...] = ()
    """The roles that the caller's token claimed, which a replay is held to."""
    decision: str = ""
    """What let a call of risk 2 or more through: "approved", "confirmed earlier" or "granted"."""
    decided_by: str = ""
    approval: str = ""
    """The id of the request for approval that it has spent, or was refused for."""
    doubted: str = ""
    """The id of an earlier call that this one replays, and which may have taken effect."""
    replay_of: str = ""
    """The id of the dead letter that it replays."""
    replayed_by: str = ""
    weight: float = 1.0
    """Its caller's, among the callers who wait for one tool or one limit."""
    bridge_hands_over: bool = False
    """Its caller has so many calls that each must wait its turn for a fallback too."""
    wanted_by: float = 0.0
    """Set if its caller is expected to give up just after this time. It stops no attempt."""
    keyless: bool = False
    """Set if it is `kept` only because it may become a task."""
    token_id: str = ""
    """Set if a link exchanges the caller's token: how a worker names that token to a bridge."""
    caller_roles: tuple[str, ...] = ()
    """All the roles that its caller had when it was sent, for a tool to read."""
    claims: str = ""
    """Those of the caller's token that a tool may read, as a JSON object."""
    is_stranger: bool = False
    """Its caller may be anyone, and so has none of the credentials that are kept for its name."""
    is_unasked: bool = False
    """A bridge has made it to list its caller's tools. Its failure is nobody's to mend."""
    wants_whole_result: bool = False
    """Its first request said that a program reads the result, so its task's is not cut."""
    hooks: tuple[HookMark, ...] = ()
    """What hooks did to it before it was sent."""
    kept_params: Payload | None = None
    """In a task's record, a copy of its params for hooks, if `params` will not last as long."""
    parent: str = ""
    """For an inner call, the id of the call whose tool made it."""
    lineage: Lineage = NO_LINEAGE
    terms: str = ""
    """`Caller.terms`, on which its bridge let it in."""
    in_batch: bool = False
    """Its caller sends it again if it does not run, so that is nobody else's to mend."""

    @property
    def has_key(self) -> bool:
        return self.kept and not (self.repeat_window or self.keyless)

    @property
    def over_at(self) -> float:
        """From when only a key or a task can lead anybody to the call."""
        return self.deadline + self.repeat_window + 60

    @property
    def accepted(self) -> float:
        return began_at(self.id)

    @property
    def time_began(self) -> float:
        """An inner call has only what is left of its outermost call's time."""
        return began_at(self.lineage.root or self.id)

    @property
    def link(self) -> Link:
        return self.links[self.hop.link]

    @property
    def later_links(self) -> tuple[Link, ...]:
        return self.links[self.hop.link + 1 :]

    @property
    def is_safe_to_repeat(self) -> bool:
        """Whether this link and all later ones are idempotent."""
        return all(map(_is_idempotent, self.links[self.hop.link :]))

    @property
    def has_effects(self) -> bool:
        """Whether any link must not run twice, or must not be stopped halfway."""
        for link in self.links:
            if not link.policy.idempotent or link.policy.finishes_on_cancel:
                return True
        return False

    @property
    def is_sensitive(self) -> bool:
        links = self.links  # Every call is asked this, and nearly all have one link.
        return any(map(_marks, links)) if len(links) > 1 else bool(links[0].policy.sensitive)

    def seal(self) -> bool:
        """Encrypt its params in memory if it is sensitive, and say whether it is."""
        if is_sensitive := self.is_sensitive:
            # As it was decoded, the schema is a view of the whole message, with the params.
            self.params, self.output_schema = sealed(self.params), self.output_schema.copy()
        return is_sensitive

    @property
    def sensitive(self) -> set[str]:
        """The marked fields of every link, also under the names that the caller gave them."""
        marked = {name for link in self.links for name in link.policy.sensitive}
        renames = (pair for link in self.links for pair in link.rename.items())
        return marked.union(*(pair for pair in renames if marked.intersection(pair)))

    @property
    def key(self) -> str:
        """Names this link of this call, in the ledger and among a worker's jobs."""
        return self.key_at(self.links[self.hop.link])

    def key_at(self, link: Link) -> str:
        return f"{token(link.tool)}.{self.id}"

    @property
    def end_by(self) -> float:
        """When this link gives way, so that later ones get their timeout or an equal share."""
        if len(self.links) == 1 or not (later := self.later_links):
            return self.deadline
        share = (self.deadline - self.hop.entered) * len(later) / (len(later) + 1)
        return self.deadline - min(share, sum(link.policy.timeout for link in later))

    def start_by(self, waiting_since: float) -> float:
        if self.patient and not self.later_links:
            return self.deadline
        return min(waiting_since + self.link.policy.max_wait, self.end_by)

    def answered(self, answer: Payload, attempts: list[Attempt], is_rpc_error: bool) -> Outcome:
        hop, link = self.hop, self.link
        history = (*hop.attempts, *attempts)
        now = time.time()
        return Outcome(
            hop.link, link.tool, link.version, now, answer, is_rpc_error, hop.failures, history
        )

    def failed(self, failure: Failure, attempts: list[Attempt], now: float) -> Ending:
        """How this link ends: by handing over where the failure allows it, else for good."""
        if failure.kind in FALL_BACK and failure.safe and self.later_links and now < self.deadline:
            failures, history = (*self.hop.failures, failure), (*self.hop.attempts, *attempts)
            return Hop(self.hop.link + 1, now, failures, history)
        return self.given_up(failure, attempts, now)

    def given_up(self, failure: Failure, attempts: list[Attempt], now: float) -> Outcome:
        hop, link = self.hop, self.link
        history = (*hop.attempts, *attempts)
        return Outcome(
            hop.link,
            link.tool,
            link.version,
            now,
            failures=(*hop.failures, failure),
            attempts=history,
            never_ran=bool(self.generation) and failure.safe and not history,
        )

    def at(self, hop: Hop) -> "Call":
        return replace(self, hop=hop, is_copy=False)


call_codec: Codec[Call] = Codec(Call)
