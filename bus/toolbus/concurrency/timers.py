"""Timers and timeouts that cost little to set and to cancel.

A call sets half a dozen, and nearly always cancels them within milliseconds. So an alarm starts as
a member of a set, and gets one of the event loop's timers only if it outlasts a whole MOMENT.
"""

import asyncio
import contextvars
import math
import time
from collections.abc import Callable
from types import TracebackType
from typing import Self

from msgspec import Struct

MOMENT = 0.05


class Alarm(Struct, eq=False):
    due: float
    action: Callable[[], object]
    unarmed: set["Alarm"]
    timer: asyncio.TimerHandle | None = None

    def cancel(self) -> None:
        self.unarmed.discard(self)
        if self.timer:
            self.timer.cancel()


class Alarms:
    """For one event loop. An action must not depend on context variables."""

    def __init__(self) -> None:
        self._young: set[Alarm] = set()
        self._older: set[Alarm] = set()
        self._will_arm = False

    def after(self, seconds: float, action: Callable[[], object]) -> Alarm:
        alarm = Alarm(time.monotonic() + seconds, action, self._young)
        if seconds < 2 * MOMENT:
            alarm.timer = asyncio.get_running_loop().call_later(seconds, action)
            return alarm
        self._young.add(alarm)
        if not self._will_arm:
            self._will_arm = True
            asyncio.get_running_loop().call_later(MOMENT, self._arm, context=contextvars.Context())
        return alarm

    def _arm(self) -> None:
        loop, now = asyncio.get_running_loop(), time.monotonic()
        # This may run late, and must not make an alarm wait for the next round as well.
        pressed = {alarm for alarm in self._young if alarm.due < now + 2 * MOMENT}
        self._young -= pressed
        for alarm in self._older | pressed:
            alarm.timer = loop.call_later(alarm.due - now, alarm.action)
        self._older.clear()
        self._young, self._older = self._older, self._young
        if self._older:
            loop.call_later(MOMENT, self._arm)
        self._will_arm = bool(self._older)


class Timeout:
    """Like `asyncio.timeout`, in a plain `with`: stops its block, and raises TimeoutError."""

    __slots__ = ("_alarm", "_alarms", "_cancels", "_task", "excused", "has_expired")

    def __init__(self, alarms: Alarms, seconds: float) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._task, self._cancels = task, task.cancelling()
        self._alarms = alarms
        self._alarm: Alarm | None = alarms.after(seconds, self._expire)
        self.has_expired = False
        self.excused = 0.0
        """Seconds that do not count, because the loop could not run the block."""

    @property
    def due(self) -> float:
        """By `time.monotonic`, and without what is excused."""
        return alarm.due if (alarm := self._alarm) else math.inf

    def restart(self, seconds: float = math.inf) -> None:
        """Does nothing once the time is up, or the block has ended."""
        if self._alarm and not self.has_expired:
            self._alarm.cancel()
            self.excused = 0.0
            if seconds < math.inf:
                self._alarm = self._alarms.after(seconds, self._expire)

    def _expire(self) -> None:
        if self.excused:
            self.restart(self.due + self.excused - time.monotonic())
        else:
            self.has_expired = True
            self._task.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if self._alarm:
            self._alarm.cancel()
            self._alarm = None
        is_ours = self.has_expired and self._task.uncancel() <= self._cancels
        if is_ours and kind is asyncio.CancelledError:
            raise TimeoutError from error
