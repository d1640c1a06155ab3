"""A request that goes over the bus, as any transport hands it to the path."""

import math
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import msgspec
from mcp import MCPError
from mcp_types import INVALID_PARAMS

from toolbus.model import sent_arguments
from toolbus.model.batches import BATCH, FIRST_SENT, KeyTerms
from toolbus.model.envelopes import TOOLS_CALL, Call
from toolbus.model.lineage import NO_LINEAGE, STEP_PREFIX, Lineage
from toolbus.model.sealed_json import JsonBytes, SealedJson
from toolbus.model.versions import version_range
from toolbus.telemetry import propagation
from toolbus_bridge.model.client import Channel, Client
from toolbus_bridge.model.parent import Parent
from toolbus_bridge.model.waiter import Waiter

KEY = "toolbus/idempotency-key"
APPROVAL_WAIT = "toolbus/approval-wait-seconds"
WHOLE_RESULT = "toolbus/whole-result"
USUAL_PARAMS = {"name", "arguments", "_meta"}
_OURS_TO_SET = "|".join(("progressToken", APPROVAL_WAIT, WHOLE_RESULT, *propagation.KEY_PATTERNS))
_OURS_TO_SET += f"|{BATCH}|{FIRST_SENT}"
_is_passed_on = re.compile(rf"(?!(?:{_OURS_TO_SET})\Z|io\.modelcontextprotocol/)").match
_PASSED_ON = ("name", "arguments", "uri", "cursor", "ref", "argument", "context", "inputResponses")
NO_DEADLINE = 1e9
"""The `seconds` of a request that states none."""
_TO_NOBODY = Channel()


class Request(msgspec.Struct, eq=False):
    """Its properties raise MCPError for a `_meta` value that is not what its key asks for."""

    id: str | int
    method: str
    given: Mapping[str, Any]
    """Its params, which the SDK's checks have passed. Their arguments may have been emptied."""
    client: Client
    is_check: bool = False
    """Made by a self-test, `toolbus check` or a bridge, and so no part of anyone's work."""
    only_lists: bool = False
    """A bridge's own call of a connect tool. It takes no role, approval, budget or fallback."""
    doubted: str = ""
    """For a replay, the id of the call that may already have taken effect."""
    replay_of: str = ""
    """For a replay, the id of its dead letter."""
    replayed_by: str = ""
    is_stranger: bool = False
    """For a replay or a held task, which any bridge may send: `Call.is_stranger` of the first."""
    channel: Channel = _TO_NOBODY
    announce: Callable[[Call], Awaitable[None]] | None = None
    """For a replay. It is told of the call before anything can send that, and may refuse it."""
    came: float = msgspec.field(default_factory=time.time)
    waiter: Waiter | None = None
    """Set from when a repeat could take its place, until it is answered."""
    unparsed: JsonBytes = b""
    """Set by `keep_only`: the params, as JSON."""
    approval: str = ""
    """Set once it has waited for the request for approval with this id."""
    waited: float = 0.0
    """For how many of its `seconds` it did."""
    has_had_turn: bool = False
    """It has counted against its caller's rate, which it does once however often it starts."""
    call_id: str = ""
    """Set if the id of its call was chosen beforehand."""
    sent: JsonBytes = b""
    """Set if hooks have changed its arguments: those that the caller sent, as JSON."""
    changed_by: str = ""
    """Then, a digest of the hooks' code."""
    parent: Parent | None = None
    """Set if a tool makes it, with `ctx.call`."""
    lineage: Lineage = NO_LINEAGE
    meta: dict[str, Any] = {}
    """This and `_arguments` are taken from `given`."""
    _arguments: dict[str, Any] = {}

    def __post_init__(self) -> None:
        self.meta = self.given.get("_meta") or {}
        self._arguments = self.given.get("arguments") or {}

    @property
    def arguments(self) -> dict[str, Any]:
        """They may be parsed anew each time, so keep them for no longer than they are needed."""
        if self.unparsed:
            return msgspec.json.decode(bytes(self.unparsed)).get("arguments") or {}
        return self._arguments

    @property
    def sent_arguments(self) -> dict[str, Any]:
        """Those by which a repeat is known, since a hook may add a value that always differs."""
        return msgspec.json.decode(bytes(self.sent)) if self.sent else self.arguments

    @property
    def whole(self) -> Mapping[str, Any]:
        """`given`, with its arguments."""
        is_emptied = self.unparsed and self.given.get("arguments") is not None
        return {**self.given, "arguments": self.arguments} if is_emptied else self.given

    def replace_arguments(self, arguments: dict[str, Any]) -> None:
        if not self.is_check:  # Its case is used again.
            self._arguments.clear()
        self._arguments, self.given = arguments, {**self.given, "arguments": arguments}
        self.unparsed = b""  # A request that starts afresh may have been sealed with the old ones.

    def change_arguments(self, json: bytes, by: str) -> None:
        """Take the arguments that hooks have made. They are sealed if the old ones were."""
        is_sealed = isinstance(self.unparsed, SealedJson)
        self.sent, self.changed_by = self.sent or msgspec.json.encode(self.arguments), by
        self.replace_arguments(msgspec.json.decode(json))
        if is_sealed:
            self.keep_only(SealedJson(msgspec.json.encode(self.params)))

    def undo_change(self) -> None:
        if self.sent:
            self.replace_arguments(self.sent_arguments)
            self.sent, self.changed_by = b"", ""

    def keep_only(self, params: JsonBytes) -> None:
        """Let go of the parsed arguments, which are large or sensitive."""
        self.unparsed = params
        if self.sent and isinstance(params, SealedJson):
            self.sent = SealedJson(bytes(self.sent))
        self._arguments.clear()  # In place, since every frame above refers to them.

    def with_params(self, method: str, **params: object) -> "Request":
        return Request(self.id, method, {**self.whole, **params}, self.client)

    @property
    def prompt(self) -> str:
        """The name of the prompt that it is about, if any."""
        if self.method == "completion/complete" and self.given["ref"]["type"] == "ref/prompt":
            return str(self.given["ref"]["name"])
        return str(self.given["name"]) if self.method == "prompts/get" else ""

    @property
    def key(self) -> str | None:
        header = self.client.headers.get("idempotency-key")
        if header is None and KEY not in self.meta:
            return None
        if header is not None:
            header = header.encode("latin-1").decode(errors="backslashreplace")
        key = self.meta.get(KEY, header)
        if key is not None and not (isinstance(key, str) and key):
            raise MCPError(INVALID_PARAMS, f"{KEY} must be a string that is not empty.")
        if header is not None and key != header:
            raise MCPError(INVALID_PARAMS, f"{KEY} differs from the Idempotency-Key header.")
        if key and key.startswith(STEP_PREFIX) and not self.parent:
            raise MCPError(INVALID_PARAMS, f"Keys that begin with {STEP_PREFIX} are the bus's own.")
        return key

    @property
    def first_sent(self) -> KeyTerms | None:
        """Set if an earlier request with its key may have run: how keys were kept at that time."""
        try:
            terms: KeyTerms | None = msgspec.convert(self.meta.get(FIRST_SENT), KeyTerms | None)
        except msgspec.ValidationError:
            raise MCPError(INVALID_PARAMS, f"{FIRST_SENT} must be terms from /own/keys.") from None
        return terms

    @property
    def seconds(self) -> float:
        seconds = self.meta.get("toolbus/deadline-seconds", NO_DEADLINE)
        if type(seconds) not in (int, float) or not seconds > 0:
            raise MCPError(INVALID_PARAMS, "toolbus/deadline-seconds must be a number above 0.")
        return float(min(seconds, NO_DEADLINE))

    @property
    def approval_wait(self) -> float | None:
        """For how long it asks to be kept waiting for an approver, if it says."""
        if (seconds := self.meta.get(APPROVAL_WAIT)) is None:
            return None
        if type(seconds) not in (int, float) or not seconds >= 0:
            raise MCPError(INVALID_PARAMS, f"{APPROVAL_WAIT} must be a number from 0 up.")
        return float(min(seconds, NO_DEADLINE))

    @property
    def is_for_caller(self) -> bool:
        """Whether the caller in whose name it is made will see the result."""
        return not (self.is_check or self.client.is_stand_in)

    @property
    def wants_whole_result(self) -> bool:
        """Whether a program reads the result, and no model."""
        return self.meta.get(WHOLE_RESULT) is True

    @property
    def patience(self) -> float:
        """After how many seconds it would rather hear that its call is still running."""
        return self.client.who.answer_within if self.is_for_caller and not self.parent else math.inf

    @property
    def ranges(self) -> tuple[str, ...]:
        """The SemVer ranges that the called tool must be in: the caller's, and the request's."""
        configured = self.client.who.ranges_for(self.given["name"])
        if (text := self.meta.get("toolbus/version")) is None:
            return configured
        try:
            version_range(text)
        except ValueError as expected:
            raise MCPError(INVALID_PARAMS, f"toolbus/version must be {expected}.") from None
        return (*configured, text)

    @property
    def trace(self) -> dict[str, str]:
        return propagation.incoming(self.meta, self.client.headers)

    @property
    def params(self) -> dict[str, Any]:
        """What the tool gets: the params, with the `_meta` that is not about this hop."""
        given, key = self.given, self.key
        meta = {name: self.meta[name] for name in filter(_is_passed_on, self.meta)}
        if key is not None:
            meta[KEY] = key
        if self.method == TOOLS_CALL and given.keys() <= USUAL_PARAMS and not self.sent:
            return {"arguments": self.arguments, "_meta": meta}
        given = self.whole
        params = {name: given[name] for name in _PASSED_ON if given.get(name) is not None}
        if given.get("requestState") is not None:
            params.pop("inputResponses", None)  # They answer a question of ours.
        if self.method == TOOLS_CALL:
            params.pop("name", None)
            if self.sent:
                way_back = sent_arguments.difference(self.sent_arguments, self.arguments)
                params[sent_arguments.KEY] = way_back
            return params | {"arguments": self.arguments, "_meta": meta}
        return params | {"method": self.method, "_meta": meta}
