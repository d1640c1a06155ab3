"""Holds an order at each point between and during its steps, on a worker that is to be killed."""

import asyncio
import json
import time
from pathlib import Path

from tests.chaos.history import AIMS, ORDER


def hold_file(journal, token, point):
    """An order stays at `point` for as long as this file exists."""
    return Path(journal).with_name(f"{token}.{point}")


class Ambush:
    """The bus chooses the worker, so orders are sent until the right one has one at each point."""

    def __init__(self, journal, pid, send_order):
        """`send_order()` gives a call, and sends it once this task next waits."""
        self._journal, self._pid, self._send_order = journal, pid, send_order
        self._read_to = journal.stat().st_size
        self._held, self._sent = {}, {}
        self._workers = {}
        """By a token, the workers of its order's last start and of the run that was last held."""

    async def close_in(self, seconds):
        """Marks the calls that are caught by then."""
        give_up = time.monotonic() + seconds
        while True:
            self._read_journal()
            caught = [aim for aim in self._held if self._is_caught(aim)]
            if len(caught) == len(AIMS) or time.monotonic() > give_up:
                break
            for aim in (aim for aim in AIMS if aim not in caught):
                if aim in self._held and self._has_missed(aim, seconds / 3):
                    self._release(aim)
                if aim not in self._held:
                    self._hold(aim)
            await asyncio.sleep(0.05)
        for aim in caught:
            self._held[aim].aim = aim

    def close(self):
        for aim in list(self._held):
            self._release(aim)

    def _is_caught(self, aim):
        workers = self._workers[self._held[aim].token]
        if aim.startswith("awaiting"):
            return workers.get(ORDER) == self._pid != workers.get("held", self._pid)
        return workers.get("held") == self._pid

    def _has_missed(self, aim, patience):
        """Its order is held on another worker, or some other fault keeps it from its point."""
        is_overdue = time.monotonic() > self._sent[aim] + patience
        return is_overdue or "held" in self._workers[self._held[aim].token]

    def _hold(self, aim):
        self._sent[aim] = time.monotonic()
        call = self._held[aim] = self._send_order()
        self._workers[call.token] = {}
        hold_file(self._journal, call.token, AIMS[aim]).touch()

    def _release(self, aim):
        hold_file(self._journal, self._held.pop(aim).token, AIMS[aim]).unlink()

    def _read_journal(self):
        """Only what is new, since a long run's is large."""
        with self._journal.open("rb") as file:
            file.seek(self._read_to)
            lines = [line for line in file if line.endswith(b"\n")]
        self._read_to += sum(map(len, lines))
        for line in map(json.loads, lines):
            if line.get("token") in self._workers:
                self._workers[line["token"]][line.get("tool", "held")] = line["worker"]
