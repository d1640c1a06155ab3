"""What the bridge writes to the audit log."""

import asyncio
import logging
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Mapping

import msgspec

from toolbus.bus import Bus
from toolbus.model.bounds import too_deep
from toolbus.model.envelopes import Call, Outcome
from toolbus.model.errors import Kind
from toolbus.model.policy import CONFIRMED
from toolbus.stores.audit import AuditRecord
from toolbus_bridge.model.request import Request
from toolbus_bridge.observers.audit import entries, excerpts
from toolbus_bridge.observers.audit.backlog import Backlog
from toolbus_bridge.observers.audit.floods import Floods

log = logging.getLogger(__name__)

_REMEMBERED = 20_000
MAX_UNAUDITED = 500
_decode = msgspec.json.Decoder().decode


class Auditor:
    def __init__(self, bus: Bus) -> None:
        self._backlog = Backlog(bus.audit, bus.process)
        self._floods = Floods(self._backlog.add)
        self._recorded: OrderedDict[tuple[str, Kind | None], None] = OrderedDict()
        self.unaudited: deque[AuditRecord] = deque(maxlen=MAX_UNAUDITED)
        """The latest failures of risk 0, which only this bridge's memory holds."""

    async def admit(self, call: Call, request: Request) -> None:
        """The call is about to be published. Raises BrokerError if it must not run unrecorded."""
        if entries.has_start(call):
            entry = entries.start(call, request.given)
            # A spent approval is deleted, so this may be the only proof of who gave it.
            if (entry.risk or 0) >= CONFIRMED:
                await self._backlog.store(entry)
            else:
                self._backlog.add(entry)

    def refuse(self, call: Call, request: Request, outcome: Outcome) -> None:
        """A request for a known tool ended in the bridge."""
        if not (keep := self._keeper(call, outcome)):
            return
        # These arguments may be what it was refused for.
        try:
            params = {} if too_deep(request.arguments) else request.given
            entry = entries.end("refusal", call, params, outcome)
        except UnicodeError:
            entry = entries.end("refusal", call, None, outcome)
        keep(entry)

    def turn_away(self, who: str, what: str, reason: str) -> None:
        """A request had no valid credentials, lacked a role, or named no tool."""
        self._floods.note(who, what, reason)

    async def act(self, who: str, action: str, details: Mapping[str, object]) -> None:
        """An operator or an approver is about to change something. Raises BrokerError."""

        def name(value: object) -> str:
            return excerpts.text(value, entries.MAX_NAME) if isinstance(value, str) else ""

        entry = AuditRecord(time.time(), "action", name(who), action=name(action))
        entry.tool, entry.call_id = name(details.get("tool")), name(details.get("id"))
        entry.arguments, entry.arguments_bytes = excerpts.arguments(dict(details), ())
        await self._backlog.store(entry)

    def conclude(self, call: Call, params: bytes | None, outcome: Outcome, adopted: bool) -> None:
        """The call has its outcome. Any number of requests may say so."""
        if not (keep := self._keeper(call, outcome)):
            return
        if (call.kept or adopted) and not self._is_news(call, outcome):
            return
        try:
            entry = entries.end("call", call, _given(call, params), outcome)
            entry.adopted = adopted
            keep(entry)
        except Exception:
            # The tool has run, so its caller must get the outcome whatever happens here.
            log.exception("Could not make the audit record of call %s", call.id)
            self._backlog.count_dropped()

    def _keeper(self, call: Call, outcome: Outcome) -> Callable[[AuditRecord], None] | None:
        if entries.has_end(call, outcome):
            return self._backlog.add
        return self.unaudited.append if entries.has_failed(call, outcome) else None

    def _is_news(self, call: Call, outcome: Outcome) -> bool:
        key = (call.id, None if outcome.answer else outcome.failure.kind)
        if key in self._recorded:
            return False
        self._recorded[key] = None
        if len(self._recorded) > _REMEMBERED:
            self._recorded.popitem(last=False)
        return True

    def let_go(self, call: Call, params: bytes | None) -> None:
        """This bridge stops following a call of its own, whose outcome nobody may ask for."""
        if entries.is_audited(call) and not entries.has_start(call):
            self._backlog.add(entries.start(call, _given(call, params)))

    async def flush(self) -> None:
        """Store the records that wait. Raises BrokerError."""
        await self._backlog.flush()

    async def run(self) -> None:
        """Store records as they come."""
        await asyncio.gather(self._backlog.run(), self._floods.run())

    async def close(self) -> None:
        """Store what is left."""
        self._floods.flush()
        await self._backlog.close()


def _given(call: Call, params: bytes | None) -> entries.Params:
    given: entries.Params = _decode(params or call.params.json)
    return given
