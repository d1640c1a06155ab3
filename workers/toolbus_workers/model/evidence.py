"""Makes an exception into the evidence that operators are shown."""

import asyncio
import concurrent
import contextlib
import functools
import os
from collections import deque
from itertools import islice
from pathlib import Path
from traceback import TracebackException, walk_tb
from types import TracebackType
from typing import TypeVar

import toolbus
from toolbus.model.evidence import MAX_BYTES, MAX_MESSAGE, Evidence, both_ends
from toolbus.telemetry.masking import MAX_TEXT, WITHHELD, Secrets, current_secrets, scrub
from toolbus_workers.model.tool import printable

E = TypeVar("E", bound=BaseException)

_ATTRIBUTE = "toolbus_evidence"
_MAX_PARTS = 60
_MAX_FRAMES = 200
SHORTEST_SECRET = 6
_WORKERS = Path(__file__).parents[1]
_PLUMBING = tuple(
    f"{folder}{os.sep}"
    for folder in (
        *(_WORKERS / name for name in ("model", "outbound", "runtime", "sources")),
        *(package.__path__[0] for package in (toolbus, asyncio, concurrent)),
    )
)
"""What lies between a worker and a tool's own code."""


def explained(error: E, evidence: Evidence | None) -> E:
    """Give an error what its text must leave out, because the caller reads that.

    A cause or a note would not do, since spans record those.
    """
    vars(error)[_ATTRIBUTE] = evidence
    return error


def evidence_of(error: BaseException) -> Evidence | None:
    """None if the error's own text, which is in its attempt's reason, says all that is known."""
    given: Evidence | None = vars(error).get(_ATTRIBUTE)
    if given:
        return Evidence(masked(given.message), stderr=given.stderr).within(MAX_BYTES)
    return traced(error) if _own_frames(error) else None


def traced(error: BaseException) -> Evidence:
    """From the tool's first frame on, or whole if the fault lies in the worker."""
    frames = _own_frames(error) or error.__traceback__
    # A recursion has many frames, and so has one exception object that is raised again and again.
    is_deep = len(list(islice(walk_tb(frames), _MAX_FRAMES))) == _MAX_FRAMES
    limit = _MAX_FRAMES // 10 if is_deep else None
    report = first = TracebackException(type(error), error, frames, limit=limit, compact=True)
    while cause := _cause_of(first):
        first = cause
    message = _headline(report, MAX_MESSAGE if first is report else MAX_MESSAGE // 2)
    if first is not report:
        message += f"\nCaused by {_headline(first, MAX_MESSAGE // 2)}"
    if WITHHELD in message:
        return Evidence(f"{type(error).__name__}: {WITHHELD}")
    # Each part is cut by itself, so that a long message cannot push out the frames.
    parts = deque(report.format(), _MAX_PARTS)
    traceback = "\n".join(masked(part.removesuffix("\n")) for part in parts)
    return Evidence(message, traceback, is_cut=is_deep or len(parts) == _MAX_PARTS).within(
        MAX_BYTES
    )


def where_it_waited(timeout: BaseException) -> Evidence | None:
    """A coroutine's cancellation shows that. A thread's, or a request's, shows nothing."""
    if not ((cancellation := timeout.__cause__) and (frames := _own_frames(cancellation))):
        return None
    stack = TracebackException(type(timeout), TimeoutError(), frames).stack
    traceback = "\n".join(masked(part.removesuffix("\n")) for part in stack.format()[-_MAX_PARTS:])
    said = f"It was stopped in {stack[0].name}, at line {stack[0].lineno}."
    return Evidence(said, traceback).within(MAX_BYTES)


def masked(text: str, room: int = MAX_MESSAGE) -> str:
    """It is masked before it is cut, since half a secret might not be found."""
    if len(text) > MAX_TEXT:
        text = text[: MAX_TEXT // 2] + text[-MAX_TEXT // 2 :]
    secrets = filter(None, (current_secrets.get(), worker_secrets()))
    return both_ends(scrub(printable(text, MAX_TEXT), secrets), room)


def _headline(report: TracebackException, room: int) -> str:
    return masked("".join(report.format_exception_only()).strip(), room)


def _cause_of(report: TracebackException) -> TracebackException | None:
    context = None if report.__suppress_context__ else report.__context__
    return report.__cause__ or context or next(iter(report.exceptions or ()), None)


def _own_frames(error: BaseException) -> TracebackType | None:
    frames = error.__traceback__
    while frames and _is_plumbing(frames.tb_frame.f_code.co_filename):
        frames = frames.tb_next
    return frames


def _is_plumbing(file: str) -> bool:
    return file.startswith(_PLUMBING) or file == contextlib.__file__


def _is_path(value: str) -> bool:
    with contextlib.suppress(OSError):
        return Path(value).exists()
    return False


@functools.cache
def worker_secrets() -> Secrets:
    """Evidence is kept for longer than a log, so the worker's own secrets are looked for too."""
    # A path, as in PWD or GOOGLE_APPLICATION_CREDENTIALS, would hide the traceback's file names.
    variables = {
        name: value
        for name, value in os.environ.items()
        if len(value) >= SHORTEST_SECRET and not _is_path(value)
    }
    return Secrets(variables, lambda: [name for name in variables if name.endswith("_KEY")])
