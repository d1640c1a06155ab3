"""What a process's own writes tell it about the cluster that it is connected to."""

import time

from toolbus.model.catalog import BEAT_EVERY

_SHORTEST_ELECTION = 2.5
"""Nodes wait at least 3 s after a leader was cut off, before they elect another."""


class Quorum:
    def __init__(self) -> None:
        self.probe = ""
        """The subject of a key beside the heartbeats, which nobody reads. Empty off a cluster."""
        self._heartbeats: tuple[str, ...] = ()
        self._confirmed_at = self._beat_at = time.monotonic()
        self._epoch = -1

    def follow(self, heartbeats: str, probe: str) -> None:
        """`heartbeats` is how the subjects of this process's heartbeats begin."""
        self._heartbeats, self.probe = (heartbeats,), probe

    def note_write(self, subject: str, epoch: int) -> None:
        """A write was stored, or was refused for a reason that holds on every node."""
        self._confirmed_at, self._epoch = time.monotonic(), epoch
        if subject.startswith(self._heartbeats):
            self._beat_at = self._confirmed_at

    def is_in_doubt(self, epoch: int) -> bool:
        """Whether the node may have been cut off for so long that its leaders have successors."""
        is_old = time.monotonic() > self._confirmed_at + _SHORTEST_ELECTION
        return bool(self.probe) and (is_old or epoch != self._epoch)

    @property
    def holds_heartbeats_back(self) -> bool:
        """While it does, a process on a node that is cut off cannot find a better one."""
        return bool(self.probe) and time.monotonic() > self._beat_at + 2 * BEAT_EVERY
