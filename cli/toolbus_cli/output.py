"""Printing for a terminal: JSON, results, tables, sentences and figures."""

import json
import re
import shutil
import sys
import textwrap
from collections.abc import Sequence
from typing import Any

import click

from toolbus.text.printable import visible

_COLOURS = {
    **dict.fromkeys(("ok", "succeeded"), "green"),
    **dict.fromkeys(("warning", "waiting", "cancelled", "unknown"), "yellow"),
    **dict.fromkeys(("error", "failed"), "red"),
    "running": "cyan",
}
_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\r(?!\n)")


def printable(text: str) -> str:
    return _CONTROLS.sub("\N{REPLACEMENT CHARACTER}", text)


def echo(text: str, *, err: bool = False) -> None:
    """Print text from a tool or a caller, without the characters that command a terminal."""
    click.echo(printable(text), err=err)


def echo_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2, ensure_ascii=False))


def table(rows: Sequence[Sequence[str]]) -> str:
    """Rows in columns, with each cell as it is. `Table` is for long lists and strangers' text."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def record_table(records: Sequence[dict[str, Any]], *keys: str) -> str:
    """A column for each key, under its name. Empty if there is no record."""
    rows = [[str(each.get(key, "")) for key in keys] for each in records]
    return table([[key.upper() for key in keys], *rows]) if rows else ""


def echo_result(result: dict[str, Any], as_json: bool) -> None:
    """Print a tool's result, and exit with 1 if it is an error."""
    is_error = bool(result.get("isError"))
    if as_json:
        echo_json(result)
    else:
        for block in result.get("content", []):
            other = f"[{block.get('type')}: {block.get('mimeType', 'see --json')}]"
            echo(block.get("text", other), err=is_error)
        if not result.get("content") and "structuredContent" in result:
            echo_json(result["structuredContent"])
    if is_error:
        raise SystemExit(1)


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


def explanation(name: str, state: str, level: str, cause: str, advice: str) -> None:
    """The head of the page about one call or tool."""
    click.echo(f"{click.style(one_line(name), bold=True)}: {coloured(state, level)}")
    sentence(cause)
    sentence(advice, dim=True)
    click.echo()


def fields(rows: Sequence[tuple[str, object]]) -> None:
    """Names and values, without those that have no value."""
    shown = [(one_line(name), one_line(value)) for name, value in rows if value not in (None, "")]
    width = max((len(name) for name, _ in shown), default=0)
    for name, value in shown:
        click.echo(f"  {click.style(name.ljust(width), dim=True)}  {value}")


class Table:
    """Printed a part at a time, so its columns can only grow."""

    def __init__(self, *titles: str, indent: int = 0, max_cell: int = 48) -> None:
        self._titles, self._max_cell = titles, max_cell
        self._widths = list(map(len, titles))
        self._margin = " " * indent
        self._has_begun = False

    def fit(self, rows: Sequence[Sequence[object]]) -> None:
        """Call this before printing the rows."""
        for row in rows:
            self._widths = list(map(max, self._widths, map(len, self._cells(row))))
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
        return list(map(str.ljust, self._cells(row), self._widths))

    def _cells(self, row: Sequence[object]) -> list[str]:
        return [cell(each, self._max_cell) for each in row]


def cell(value: object, most: int) -> str:
    """On one line, so that a caller's text cannot pass for another row."""
    text = one_line(value)
    return text if len(text) <= most else f"{text[: most - 1]}…"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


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
