"""How many calls of one tool a batch has under way."""

from dataclasses import dataclass

_WAIT = 0.25
"""A call that waits this long keeps the tool busy, and is far from any deadline."""
_MOST = 128


@dataclass
class Window:
    """It grows while calls start at once, and shrinks when they wait, whatever holds them back."""

    size: int = 1

    def note_answer(self, out: int, took: float, ran: float) -> None:
        """A call was sent as one of `out`. Its tool ran for `ran` of the seconds that it took."""
        if took - ran > _WAIT:
            # By Little's law, so many would have waited just long enough.
            enough = int(out * (ran + _WAIT) / took)
            self.size = max(1, self.size - (self.size > enough))
        elif self.size < 2 * out:  # Otherwise the call says nothing of a window this large.
            self.size = min(_MOST, self.size + 1)

    def note_refusal(self) -> None:
        self.size = max(1, self.size // 2)
