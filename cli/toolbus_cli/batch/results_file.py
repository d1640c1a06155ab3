"""The file of results. It alone says which lines have ended, so one that it loses is asked for."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from toolbus.model.bounds import MAX_MESSAGE
from toolbus.model.errors import Kind, SetupError
from toolbus_cli.batch.state import Ending, Line

_START = b'{"line":'


class _Error(msgspec.Struct):
    kind: str
    safe: bool = False


class _Record(msgspec.Struct):
    ref: str
    error: _Error | None = None


def _ending(error: _Error | None) -> Ending:
    if error is None:
        return Ending.SUCCEEDED
    if error.kind == Kind.OUTCOME_UNKNOWN:
        return Ending.UNKNOWN
    return Ending.FAILED if error.safe else Ending.UNSAFE


class ResultsFile:
    """Methods can raise OSError."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # Results may hold secrets, so a new file is for its owner alone.
        self._file = open(  # noqa: SIM115  `close` does it.
            path, "a+b", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600)
        )

    def recover(self, is_ours: Callable[[str], bool]) -> Iterator[tuple[str, Ending]]:
        """The ref and ending of each result. It cuts off what a crash has left half written."""
        whole = 0
        with self.path.open("rb") as file:
            for number, text in enumerate(iter(lambda: file.readline(2 * MAX_MESSAGE), b""), 1):
                if record := _record_in(text):
                    if not is_ours(record.ref):
                        raise self._foreign(number)
                    yield record.ref, _ending(record.error)
                elif _is_torn(text, whole):
                    self._file.truncate(whole)
                    return
                elif text.strip():
                    raise self._foreign(number)
                whole += len(text)
                if not text.endswith(b"\n"):
                    self._file.write(b"\n")
                    return

    def add(self, line: Line, result: msgspec.Raw | None, error: dict[str, Any] | None) -> Ending:
        call = line.call
        fields = {"line": line.number, "id": call.id, "tool": call.tool, "ref": line.ref}
        given = {**fields, "error": error, "result": result}.items()
        record = msgspec.json.encode({key: each for key, each in given if each is not None})
        # In a server's raw JSON, a line break can only be white space.
        rest = memoryview(record.translate(None, b"\r\n") + b"\n")
        whole = self._file.seek(0, os.SEEK_END)
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError:
            self._file.truncate(whole)
            raise
        return _ending(_Error(error["kind"], error["safe"]) if error else None)

    def close(self) -> None:
        with self._file, contextlib.suppress(OSError):  # What is lost is asked for again.
            os.fsync(self._file.fileno())

    def _foreign(self, number: int) -> SetupError:
        return SetupError(
            f"Line {number} of {self.path} is no result of this batch, so the file was left alone. "
            "Give the --output that this batch had, or a new one."
        )


def _record_in(text: bytes) -> _Record | None:
    try:
        return msgspec.json.decode(text, type=_Record)
    except (ValueError, RecursionError):
        return None


def _is_torn(text: bytes, offset: int) -> bool:
    """A power loss can leave zeros in place of the last writes."""
    if offset and b"\0" in text:
        return True
    start = text.rstrip(b"\0")[: len(_START)]
    return _START.startswith(start) and (b"\0" in text or not text.endswith(b"\n"))
