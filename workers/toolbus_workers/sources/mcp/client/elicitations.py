"""Whom a server has sent to a URL, since it may say long after their call that they are done."""

from collections.abc import Callable
from typing import Any

from toolbus.broker.signals import ElicitationCompleted
from toolbus.config.config_file import ANONYMOUS
from toolbus.model.recent import Recent

_MAX_OPEN = 1000
_MAX_ID = 1000
Announce = Callable[[ElicitationCompleted], None]


class Elicitations:
    def __init__(self, announce: Announce) -> None:
        self._announce = announce
        self._open = Recent[tuple[str, str], None](_MAX_OPEN)
        """Callers and ids, oldest first. A server need never complete one."""

    def note(self, params: object, caller: str) -> None:
        match params:
            # Anonymous clients share one name, so all of them would be told.
            case {"mode": "url", "elicitationId": str(name)} if caller != ANONYMOUS:
                if len(name) <= _MAX_ID:
                    self._open.put((caller, name), None)

    def note_error(self, error: object, caller: str) -> None:
        match error:
            case {"code": -32042, "data": {"elicitations": list(required)}}:
                for params in required:
                    self.note(params, caller)

    def complete(self, params: dict[str, Any]) -> None:
        for key in [key for key in self._open if key[1] == params.get("elicitationId")]:
            del self._open[key]
            self._announce(ElicitationCompleted(*key))
