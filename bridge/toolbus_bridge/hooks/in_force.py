"""The hooks that a bridge applies now. A request keeps those that it began with."""

import fnmatch
import time
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from toolbus.concurrency.background import Background
from toolbus.model.envelopes import Call
from toolbus_bridge.hooks import loading
from toolbus_bridge.hooks.declaring import Hooks, declared_in
from toolbus_bridge.hooks.passage import HookSet, Passage
from toolbus_bridge.model.caller import Caller


class HooksInForce:
    def __init__(self) -> None:
        self.current = HookSet()
        self.files: set[Path] = set()
        """Those that the last load has read or missed, even if it failed."""
        self.read_at = 0.0
        self._background = Background()

    def load(self, paths: Sequence[Path]) -> None:
        """Raises SetupError, and then keeps the hooks that it has."""
        self.files, self.read_at = set(), time.time()
        self.current = loading.load(paths, self.files)

    def add(self, hooks: Hooks) -> None:
        """For a test, which has imported its hooks itself."""
        self.current = self.current._replace(hooks=(*self.current.hooks, *declared_in(hooks)))

    def passage(self, call: Call, who: Caller) -> Passage | None:
        """None if no hook can have a say. Which fallbacks a call gets is known only later."""
        first, hooks = call.links[0], self.current.hooks
        may_fall_back = first.policy.fallback or first.tool != call.tool
        if hooks and (may_fall_back or any(each.matches(call.tool) for each in hooks)):
            return Passage(self.current, call, who, self._background)
        return None

    def idle_patterns(self, tools: Collection[str]) -> Iterator[str]:
        """A sentence on each pattern that matches none of these tools, and so guards nothing."""
        for hook in self.current.hooks if tools else ():
            for pattern in hook.patterns:
                if not any(fnmatch.fnmatchcase(each, pattern) for each in tools):
                    yield f"The hook {hook.name} is for {pattern!r}, which matches no tool."
