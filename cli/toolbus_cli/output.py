"""Tables, sentences and figures for a terminal. Whatever a cell holds, it stays in its place."""

import shutil
import sys
import textwrap
from collections.abc import Sequence

import click

from toolbus.text.printable import visible

_COLOURS = {
    **dict.fromkeys(("ok", "succeeded"), "green"),
    **dict.fromkeys(("warning", "waiting", "cancelled", "unknown"), "yellow"),
    **dict.fromkeys(("error", "failed"), "red"),
    "running": "cyan",
}
_MAX_CELL = 48


def one_line(text: object) -> str:
    return visible(" ".join(str(text).split()))


def coloured(text: str, level: str) -> str:
    return click.style(text, fg=_COLOURS.get(level))


def heading(text: str) -> None:
    click.echo(f"\n{click.style(one_line(text), bold=True)}")


def sentence(text: str, indent: int = 2, dim: bool = False) -> None:
    """Wrapped only for a terminal, so that a script finds it on one line."""
    text, margin = one_line(text), " " * indent
    if text and sys.stdout.isatty():
        width = max(40, shutil.get_terminal_size().columns - indent)
        lines = textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
        text = f"\n{margin}".join(lines)
    if text:
        click.echo(margin + click.style(text, dim=dim))


def fields(rows: Sequence[tuple[str, object]], indent: int = 2) -> None:
    """Names and values, without those that have no value."""
    shown = [(one_line(name), one_line(value)) for name, value in rows if value not in (None, "")]
    width = max((len(name) for name, _ in shown), default=0)
    for name, value in shown:
        click.echo(f"{' ' * indent}{click.style(name.ljust(width), dim=True)}  {value}")


class Table:
    """Printed a part at a time, so its columns can only grow."""

    def __init__(self, *titles: str, indent: int = 0) -> None:
        self._titles = titles
        self._widths = list(map(len, titles))
        self._margin = " " * indent
        self._has_begun = False

    def fit(self, rows: Sequence[Sequence[object]]) -> None:
        """Call this before printing the rows."""
        for row in rows:
            self._widths = list(map(max, self._widths, (len(_cell(each)) for each in row)))
        if rows and not self._has_begun:
            self._has_begun = True
            click.secho(self._margin + "  ".join(self._padded(self._titles)).rstrip(), dim=True)

    def print(self, row: Sequence[object], level: str = "", column: int = 0) -> None:
        cells = self._padded(row)
        cells[column] = coloured(cells[column], level) if level else cells[column]
        click.echo(self._margin + "  ".join(cells).rstrip())

    def print_all(self, rows: Sequence[Sequence[object]]) -> None:
        self.fit(rows)
        for row in rows:
            self.print(row)

    def _padded(self, row: Sequence[object]) -> list[str]:
        return [_cell(each).ljust(width) for each, width in zip(row, self._widths, strict=True)]


def _cell(value: object) -> str:
    text = one_line(value)
    return text if len(text) <= _MAX_CELL else f"{text[: _MAX_CELL - 1]}…"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def share(part: float | None) -> str:
    if part is None:
        return "-"
    # One failure in ten thousand is not 100%.
    return f"{min(part, 0.999) if part < 1 else 1:.1%}".replace(".0%", "%")
