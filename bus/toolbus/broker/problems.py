"""Trouble with the broker that goes on, and so must neither flood the log nor go unseen."""

import asyncio
import logging
import time

from toolbus.broker.limits import LimitError

log = logging.getLogger(__name__)

SHOWN_FOR = 15.0
_REPEAT_WARNINGS_AFTER = 60.0


class Problems:
    def __init__(self) -> None:
        self._warned: set[str] = set()
        self._reported: dict[str, tuple[str, float]] = {}

    @property
    def current(self) -> dict[str, str]:
        """What has been reported lately: each sentence, and the limit that it is about, if any."""
        now = time.monotonic()
        self._reported = {said: each for said, each in self._reported.items() if each[1] > now}
        return {said: limit for said, (limit, _) in self._reported.items()}

    def warn(self, sentence: str) -> None:
        if sentence not in self._warned:
            self._warned.add(sentence)
            loop = asyncio.get_running_loop()
            loop.call_later(_REPEAT_WARNINGS_AFTER, self._warned.discard, sentence)
            log.warning("%s", sentence)

    def report(self, sentence: str, limit: str = "") -> None:
        """Warn, and show it in health checks while it recurs."""
        self._reported[sentence] = (limit, time.monotonic() + SHOWN_FOR)
        self.warn(sentence)

    def report_limit(self, error: LimitError) -> None:
        """For a refusal that its caller copes with, so that nobody else would hear of it."""
        self.report(f"A limit is reached: {error}.", error.limit)
