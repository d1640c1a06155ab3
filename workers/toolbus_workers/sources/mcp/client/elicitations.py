"""Whom a server has sent to a URL, since it may say long after their call that they are done."""

from typing import Any

from toolbus.broker.signals import BRIDGES, ElicitationCompleted
from toolbus.bus import Bus
from toolbus.config.config_file import ANONYMOUS
from toolbus_workers.sources.python.context import Context, attempt_of

_MAX_OPEN = 1000
_MAX_ID = 1000


class Elicitations:
    def __init__(self) -> None:
        self._open: dict[tuple[str, str], Bus] = {}
        """By caller and id, oldest first. A server need never complete one."""

    def note(self, params: object, context: Context) -> None:
        match params:
            # Anonymous clients share one name, so all of them would be told.
            case {"mode": "url", "elicitationId": str(name)} if context.caller != ANONYMOUS:
                if len(name) <= _MAX_ID:
                    self._open[context.caller, name] = attempt_of(context).job.bus
                if len(self._open) > _MAX_OPEN:
                    del self._open[next(iter(self._open))]

    def note_error(self, error: object, context: Context) -> None:
        match error:
            case {"code": -32042, "data": {"elicitations": list(required)}}:
                for params in required:
                    self.note(params, context)

    def complete(self, params: dict[str, Any]) -> None:
        for key in [key for key in self._open if key[1] == params.get("elicitationId")]:
            bus = self._open.pop(key)
            bus.background.spawn(bus.signals.send(BRIDGES, ElicitationCompleted(*key)))
