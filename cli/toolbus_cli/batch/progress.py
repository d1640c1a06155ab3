"""How far a batch is. A terminal has a bar, and a log gets a line every few seconds."""

import contextlib
import math
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import click

from toolbus_cli.batch.state import Ending
from toolbus_cli.output import echo, one_line

_LOG_EVERY = 10.0
_NOTE_EVERY = 60.0
_CHECKED_EVERY = 50_000

T = TypeVar("T")


def checking(lines: Iterable[T], path: Path) -> Iterator[T]:
    """The same lines, with a sign of life every few seconds."""
    for count, line in enumerate(lines, 1):
        yield line
        if count % _CHECKED_EVERY == 0:
            echo(f"Checked {count:,} lines of {path}.", err=True)


@dataclass
class Tally:
    total: int
    succeeded: int
    failed: int
    unsafe: int
    """These failed too, but may have taken effect."""
    unknown: int
    left: int

    @classmethod
    def of(cls, counts: Mapping[str | None, int]) -> "Tally":
        endings = (Ending.SUCCEEDED, Ending.FAILED, Ending.UNSAFE, Ending.UNKNOWN, None)
        return cls(sum(counts.values()), *(counts.get(each, 0) for each in endings))

    def __str__(self) -> str:
        others = {
            "failed": self.failed,
            "failed but may have taken effect": self.unsafe,
            "with unknown outcome": self.unknown,
            "left": self.left,
        }
        told = (f", {number:,} {what}" for what, number in others.items() if number)
        return f"{self.succeeded:,} of {self.total:,} succeeded{''.join(told)}"


class Progress:
    def __init__(self, counts: Mapping[str | None, int]) -> None:
        self._counts = Counter(counts)
        self._is_terminal = sys.stderr.isatty()
        self._logged_at = time.monotonic()
        self._noted_at: dict[object, float] = {}
        # The bar covers only what is left, or its estimate would count earlier runs as instant.
        self._bar = click.progressbar(
            range(self._counts[None]),
            file=sys.stderr,
            hidden=not self._is_terminal,
            item_show_func=lambda _: str(self.tally),
            width=20,
        )

    @property
    def tally(self) -> Tally:
        return Tally.of(self._counts)

    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        with self._bar:
            yield

    def add(self, ending: Ending) -> None:
        self._counts.update({ending: 1, None: -1})
        self._bar.update(1)
        if not self._is_terminal and time.monotonic() > self._logged_at + _LOG_EVERY:
            self._logged_at = time.monotonic()
            echo(f"{self.tally}.", err=True)

    def note(self, topic: object, text: str) -> None:
        """Say why it waits, once a minute at most for each topic."""
        if time.monotonic() > self._noted_at.get(topic, -math.inf) + _NOTE_EVERY:
            self._noted_at[topic] = time.monotonic()
            echo("\n" * self._is_terminal + one_line(text), err=True)
