"""Who is asking, and over what."""

import hashlib
import operator
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from msgspec import Struct

from toolbus.broker.notices import Log, Progress, Question
from toolbus.model.fingerprints import fingerprint
from toolbus_bridge.model.caller import Caller

Capabilities = dict[str, dict[str, dict[str, None]]]
SendMessage = Callable[[dict[str, Any]], Awaitable[None]]


class Client(Struct):
    who: Caller
    protocol: str = ""
    """The revision of MCP that it speaks. Outside `mcp/` it is only shown, never compared."""
    session: str | None = None
    headers: Mapping[str, str] = {}
    send: SendMessage | None = None
    """Sends a notification or a request ahead of the response, where the transport can."""
    is_disconnected: Callable[[], bool] = bool
    """Tells a client that went away from one that cancelled."""
    when_sent: Callable[[Callable[[], None]], None] = operator.call
    """Does something as the last of the response goes out."""
    is_on_stdio: bool = False
    is_stand_in: bool = False
    """An operator calls in the caller's name, so the caller will not see the result."""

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


class Channel:
    """How a call reaches its client before it has an outcome.

    This one reaches nobody, and serves self-tests and replays. `mcp/conversation.py` has the other.
    """

    capabilities: Capabilities = {}
    """The kinds of question that the client takes."""
    session = ""
    roots_changed = 0.0
    log_level: str | None = None
    wants_progress = False
    takes_tasks = False
    has_task = False
    """The client already holds a task for this call, and no request of its own waits."""
    token_id = ""
    """For such a task, the `Call.token_id` that it was made with."""

    async def tell(self, notice: Progress | Log) -> None:
        pass

    async def tell_of_wait(self, message: str) -> None:
        """Say, as progress, what the call waits for before it can start."""

    async def begin_wait(self) -> None:
        """The call waits for an approver, and will not start before `end_wait` has returned."""

    async def end_wait(self) -> None:
        """Returns once the call, which an approver has allowed, may start."""

    async def relay(self, question: Question) -> bool:
        """Pass on a tool's question. False if the client only takes one as a request's reply."""
        return False

    async def ask(self, request_id: str, question: dict[str, Any]) -> bool:
        """The same for a question of the bridge's own."""
        return False
