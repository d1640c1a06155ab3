"""Finds tracebacks in what processes log, so that no crash hides behind a test that passes.

Every process that the rig starts is watched. After each test, conftest.py reads what has been
logged since the test before, so a process that many tests share fails the one that broke it.
"""

import re
from collections import defaultdict
from dataclasses import dataclass

SCRIPTED_BUG = "KeyError: 'a secret detail'"
"""What a tool of fixtures/scripted.py raises for the step `bug`."""

_START = re.compile(r"(?:\+ Exception Group )?Traceback \(most recent call last\):$")
_CHAINED = ("During handling of the above exception", "The above exception was the direct cause")
_ALARM = re.compile(
    r"background task crashed|broke in the (bridge|worker)|Exception in ASGI application"
    r"|exception was never retrieved|was never awaited|Task was destroyed but it is pending"
    r"|Fatal Python error|^panic: "
)
"""Some of these have no traceback, and none is excused by expecting the exception below it."""
_RELAYED = re.compile(r"^\d{4}-\d\d-\d\d \S+ \w+ +\w+: \[([^]]+)\] ?")
"""What a worker puts before each line of a mounted server's stderr."""


@dataclass(frozen=True)
class Crash:
    summary: str
    """The line that names the last exception of a chain, or else the alarm."""
    text: str


def crashes_in(log):
    """A mounted server's lines are read apart, since those of its worker can come between them."""
    writers = defaultdict(list)
    for line in log.splitlines():
        relayed = _RELAYED.match(line)
        writers[relayed and relayed[1]].append(line[relayed.end() :] if relayed else line)
    return [crash for lines in writers.values() for crash in _crashes_of_one_writer(lines)]


def _crashes_of_one_writer(lines):
    crashes, first = [], None
    for number, line in enumerate(lines):
        if _ALARM.search(line):
            crashes.append(Crash(line, line))
        elif (start := _START.search(line)) and "|" not in line[: start.start()]:
            first = max(0, number - 1) if first is None else first
            last, summary = _exception_after(lines, number)
            if not _is_chained(lines, last):
                crashes.append(Crash(summary, "\n".join(lines[first : last + 1])))
                first = None
    return crashes


def _exception_after(lines, start):
    """Frames are indented, and those of a group have a margin too. The exception is not."""
    for number in range(start + 1, len(lines)):
        line = lines[number].removeprefix("  | ")
        if line and not line.startswith(" "):
            return number, line
    return len(lines), "a traceback that was cut off"


def _is_chained(lines, last):
    """Whether the next traceback goes on from the one that ends here."""
    following = range(last + 1, len(lines))
    start = next((number for number in following if _START.search(lines[number])), None)
    return start is not None and any(
        each.startswith(_CHAINED) for each in lines[max(last, start - 2) : start]
    )


class Watch:
    """Logs, how far each has been read, and the crashes that the present test expects."""

    def __init__(self):
        self._read_to, self._found, self.expected = {}, [], []

    def add(self, path):
        """A process that restarts appends to its log, which is then read on from where it was."""
        self._read_to.setdefault(path, path.stat().st_size if path.exists() else 0)

    def close(self, folder):
        """Read the logs under this folder for the last time."""
        for path in [each for each in self._read_to if each.is_relative_to(folder)]:
            self._read(path)
            del self._read_to[path]

    def _read(self, path):
        if not path.exists() or path.stat().st_size == self._read_to[path]:
            return
        with path.open("rb") as file:
            file.seek(self._read_to[path])
            new = file.read()
        self._read_to[path] += len(new)
        self._found += [(path, crash) for crash in crashes_in(new.decode(errors="replace"))]

    def unexpected(self):
        """A report of each crash that is new and was not expected."""
        for path in self._read_to:
            self._read(path)
        found, self._found = self._found, []
        return [
            f"{path} has:\n{crash.text}"
            for path, crash in found
            if not any(re.fullmatch(each, crash.summary) for each in self.expected)
        ]


watch = Watch()


def expect_traceback(exception):
    """Let the present test's processes log this exception, given as the traceback's last line.

    `...` stands for any text. A fixture that calls this speaks for the test that it is set up for.
    """
    assert re.match(r"\w[\w.]*\w(: |$)", exception), "name the exception's class"
    watch.expected.append(".*".join(map(re.escape, exception.split("..."))))
