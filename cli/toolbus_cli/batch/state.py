"""What a batch knows of its lines, in SQLite, so that a long file takes no memory.

The lines and what became of them are read anew at each start, into a temporary database. Only the
state file lasts. It has the batch's id, each line that may have been sent and each that was put
off, and is the lock.

A line is known by its *ref*: a digest of its call, and its number among equal ones. So it keeps
its key wherever an edit moves it.
"""

import os
import secrets
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

import msgspec

from toolbus.model.batches import KeyTerms
from toolbus.model.errors import SetupError
from toolbus.model.fingerprints import fingerprint
from toolbus_cli.batch.calls_file import BatchCall

_TEMPORARY = """
    CREATE TABLE lines (number INTEGER PRIMARY KEY, digest, nth, ref UNIQUE, tool, json);
    CREATE INDEX equal_lines ON lines (digest, nth);
    CREATE INDEX lines_of_tool ON lines (tool, number);
    CREATE TABLE ended (ref PRIMARY KEY, ending) WITHOUT ROWID;
    CREATE TABLE later (number, tool, due, since);
    CREATE INDEX later_of_tool ON later (tool, due);
    CREATE TABLE set_aside (number INTEGER PRIMARY KEY, reason);
    CREATE VIEW unfinished AS SELECT * FROM lines WHERE ref NOT IN (SELECT ref FROM ended);
"""
_LASTING = (
    "CREATE TABLE state.batch (id, caller, scope)",
    "CREATE TABLE state.sent (ref PRIMARY KEY, number, scope, at, keep) WITHOUT ROWID",
    "CREATE TABLE state.put_off (ref UNIQUE)",
)
_ADD_LINE = """
    INSERT INTO lines SELECT :number, :digest, nth, :digest || '-' || nth, :tool, :json
    FROM (SELECT coalesce(max(nth), 0) + 1 AS nth FROM lines WHERE digest = :digest)
"""
_UNFINISHED = """
    SELECT unfinished.number, ref, json, scope, at, keep
    FROM unfinished LEFT JOIN sent USING (ref)
"""


class Ending(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    UNSAFE = "unsafe"
    """It failed, but may have taken effect."""
    UNKNOWN = "unknown"


@dataclass
class Line:
    number: int
    ref: str
    json: bytes
    first_sent: KeyTerms | None
    """Set if it is in doubt: a request may have run it, under keys that were kept like this."""
    due: float = 0.0
    """If it was put off, when to send it. This and the next are by the monotonic clock."""
    troubled_since: float | None = None

    @property
    def call(self) -> BatchCall:
        return msgspec.json.decode(self.json, type=BatchCall)


class State:
    """Methods can raise sqlite3.Error."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("", timeout=0)
        self._db.executescript(_TEMPORARY)
        self._id = self.caller = self.scope = ""

    def add_lines(self, calls: Iterable[tuple[int, BatchCall]]) -> None:
        rows = (
            {
                "number": number,
                "digest": fingerprint([call.tool, call.arguments, call.id, call.key])[:32],
                "tool": call.tool,
                "json": msgspec.json.encode(call),
            }
            for number, call in calls
        )
        with self._db:
            self._db.executemany(_ADD_LINE, rows)

    def attach(self, path: Path) -> None:
        """Open the state file or make it, and hold its lock until the process ends."""
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        db = self._db
        try:
            db.execute("ATTACH ? AS state", (os.fsencode(path.absolute()),))
            db.executescript("PRAGMA state.synchronous = FULL; PRAGMA fullfsync = ON")
            db.execute("BEGIN EXCLUSIVE")
            db.execute("PRAGMA state.locking_mode = EXCLUSIVE")
            if not db.execute("SELECT 1 FROM state.sqlite_master").fetchone():
                for statement in _LASTING:
                    db.execute(statement)
                db.execute("INSERT INTO batch VALUES (?, '', '')", (secrets.token_hex(16),))
            self._id, self.caller, self.scope = db.execute("SELECT * FROM batch").fetchone()
            db.commit()
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise SetupError(f"This batch is running: another process holds {path}.") from None
            raise SetupError(f"Cannot use {path} as the state of this batch: {error}.") from None

    def close(self) -> None:
        self._db.close()

    def key_of(self, line: Line) -> str:
        """Tools see it, so it must not let them guess at the arguments."""
        return fingerprint([self._id, line.ref])[:40]

    def belongs_to(self, caller: str, scope: str) -> None:
        with self._db:
            self._db.execute("UPDATE batch SET caller = ?, scope = ?", (caller, scope))

    def note_sending(self, lines: Iterable[Line], terms: KeyTerms) -> None:
        """This is on disk when it returns, with whatever `note_unsent` has said before."""
        rows = ((line.ref, line.number, terms.scope, terms.at, terms.keep) for line in lines)
        with self._db:
            self._db.executemany("INSERT OR IGNORE INTO sent VALUES (?, ?, ?, ?, ?)", rows)

    def note_unsent(self, ref: str) -> None:
        self._db.execute("DELETE FROM sent WHERE ref = ?", (ref,))

    def note_ended(self, ref: str, ending: Ending) -> None:
        self._db.execute("INSERT OR REPLACE INTO ended VALUES (?, ?)", (ref, ending.value))

    def put_off(self, line: Line, tool: str) -> None:
        """Have `next_put_off` give the line."""
        row = (line.number, tool, line.due, line.troubled_since)
        self._db.execute("INSERT INTO later VALUES (?, ?, ?, ?)", row)

    def note_trouble(self, ref: str) -> None:
        """The next start sends it last, so lines that always fail cannot keep the rest back."""
        self._db.execute("INSERT OR REPLACE INTO put_off VALUES (?)", (ref,))

    def put_off_troubled(self) -> None:
        self._db.execute(
            """INSERT INTO later SELECT number, tool, 0, NULL
            FROM put_off JOIN unfinished USING (ref) ORDER BY put_off.rowid"""
        )

    def set_aside(self, line: Line, reason: str) -> None:
        self._db.execute("INSERT INTO set_aside VALUES (?, ?)", (line.number, reason))

    def why_set_aside(self) -> Iterator[tuple[int, str]]:
        return self._db.execute("SELECT number, reason FROM set_aside ORDER BY 1")

    def commit(self) -> None:
        self._db.commit()

    def was_sent(self, ref: str) -> bool:
        return bool(self._db.execute("SELECT 1 FROM sent WHERE ref = ?", (ref,)).fetchone())

    def has_sent(self) -> bool:
        return bool(self._db.execute("SELECT 1 FROM sent").fetchone())

    def counts(self) -> dict[str | None, int]:
        """How many lines have each Ending, or None."""
        query = "SELECT ending, count(*) FROM lines LEFT JOIN ended USING (ref) GROUP BY ending"
        return dict(self._db.execute(query))

    def tools(self) -> Iterator[tuple[str, int]]:
        """Those that have unfinished lines, each with the number of the first."""
        return self._db.execute("SELECT tool, min(number) FROM unfinished GROUP BY tool ORDER BY 2")

    def next_line(self, tool: str, after: int) -> Line | None:
        """Of those that were never put off."""
        query = f"""{_UNFINISHED} WHERE tool = ? AND unfinished.number > ?
            AND ref NOT IN (SELECT ref FROM put_off) ORDER BY 1 LIMIT 1"""
        return next(self._lines(query, tool, after), None)

    def next_put_off(self, tool: str) -> Line | None:
        """Take the one that is due first."""
        query = "SELECT rowid, number, due, since FROM later WHERE tool = ? ORDER BY due, 1 LIMIT 1"
        if not (row := self._db.execute(query, (tool,)).fetchone()):
            return None
        place, number, due, since = row
        self._db.execute("DELETE FROM later WHERE rowid = ?", (place,))
        return replace(self.line(number), due=due, troubled_since=since)

    def line(self, number: int) -> Line:
        return next(self._lines(f"{_UNFINISHED} WHERE unfinished.number = ?", number))

    def in_doubt(self) -> Iterator[Line]:
        """The lines that may have been sent, and have no result."""
        return self._lines(f"{_UNFINISHED} WHERE scope IS NOT NULL ORDER BY 1")

    def vanished(self) -> list[int]:
        """The numbers that lines had which may have taken effect, and are no longer in the file."""
        query = """SELECT number FROM sent LEFT JOIN ended USING (ref)
            WHERE ref NOT IN (SELECT ref FROM lines) AND ending IS NOT ? ORDER BY 1"""
        return [number for (number,) in self._db.execute(query, (Ending.FAILED.value,))]

    def _lines(self, query: str, *given: object) -> Iterator[Line]:
        for number, ref, json, scope, at, keep in self._db.execute(query, given):
            yield Line(number, ref, json, KeyTerms(scope, at, keep) if scope else None)
