"""Who is asking, and over what."""

import base64
import hashlib
import operator
import re
import secrets
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from toolbus.model.fingerprints import fingerprint
from toolbus_bridge.model.caller import Caller

Capabilities = dict[str, dict[str, dict[str, None]]]
SendMessage = Callable[[dict[str, Any]], Awaitable[None]]

_QUESTIONS = {"elicitation": ("form", "url"), "sampling": ("context", "tools"), "roots": ()}
_SESSION_ID = re.compile(r"[0-9a-f]{32}\.([A-Za-z0-9_=-]{4,200})")


def questions_in(declared: object) -> Capabilities:
    """The part of a client's capabilities that says what it can be asked."""
    if not (declared and isinstance(declared, dict)):
        return {}
    return {
        kind: {feature: {} for feature in features if feature in declared[kind]}
        for kind, features in _QUESTIONS.items()
        if isinstance(declared.get(kind), dict)
    }


def new_session_id(capabilities: object) -> str:
    """An id that holds what the client can be asked, so that no bridge has to remember it.

    It needs no signature: it grants nothing, and counts only together with its caller's name.
    """
    held = base64.urlsafe_b64encode(msgspec.json.encode(questions_in(capabilities)))
    return f"{secrets.token_hex(16)}.{held.decode()}"


def read_session_id(session: str) -> Capabilities | None:
    """None if it is not a session id."""
    try:
        match = _SESSION_ID.fullmatch(session)
        return match and questions_in(msgspec.json.decode(base64.urlsafe_b64decode(match[1])))
    except ValueError:
        return None


@dataclass(slots=True)
class Client:
    protocol: str
    who: Caller
    session: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    send: SendMessage | None = None
    """Sends a notification or a request ahead of the response, where the transport can."""
    is_disconnected: Callable[[], bool] = bool
    """Tells a client that went away from one that cancelled."""
    when_sent: Callable[[Callable[[], None]], None] = operator.call
    """Does something as the last of the response goes out."""
    is_on_stdio: bool = False
    is_stand_in: bool = False
    """An operator calls in the caller's name, so the caller will not see the result."""
    is_modern: bool = field(init=False)

    def __post_init__(self) -> None:
        self.is_modern = self.protocol in MODERN_PROTOCOL_VERSIONS

    @property
    def caller(self) -> str:
        return self.who.name

    @property
    def session_key(self) -> str | None:
        named = self.session and f"{self.caller} {self.session}".encode()
        return hashlib.sha256(named).hexdigest() if named else None

    @property
    def has_session(self) -> bool:
        """Whether its requests' ids tell them from those of other clients."""
        return self.session is not None or self.is_on_stdio

    def request_name(self, request_id: object) -> str:
        """What a cancellation of a request is called. Without a session, it gives the call's id."""
        if self.has_session:
            return fingerprint([self.caller, self.session, request_id])
        return f"{request_id} {self.caller}"

    async def notify(self, method: str, params: dict[str, Any]) -> None:
        if self.send:
            await self.send({"jsonrpc": "2.0", "method": method, "params": params})
