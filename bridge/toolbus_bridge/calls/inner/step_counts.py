"""Counts the steps below each outermost call, for as long as that lasts."""

import asyncio
import time

from toolbus.model.lineage import MAX_STEPS, Lineage


class StepCounts:
    def __init__(self) -> None:
        self._roots: dict[str, tuple[set[int], asyncio.TimerHandle]] = {}
        """The hashes of the steps' keys, and a timer for a call whose end we do not hear of."""

    def __len__(self) -> int:
        return len(self._roots)

    def admits(self, lineage: Lineage, key: str) -> bool:
        """A step that comes again is not counted again."""
        if (root := lineage.root) not in self._roots:
            seconds = lineage.root_deadline - time.time()
            timer = asyncio.get_running_loop().call_later(seconds, self.release, root)
            self._roots[root] = set(), timer
        steps, _ = self._roots[root]
        if len(steps) < MAX_STEPS:
            steps.add(hash(key))
        return hash(key) in steps

    def release(self, root: str) -> None:
        if held := self._roots.pop(root, None):
            held[1].cancel()
