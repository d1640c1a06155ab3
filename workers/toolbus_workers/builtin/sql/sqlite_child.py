"""A program that runs one statement on SQLite, and sends what happens to its parent.

SQLite cannot be interrupted inside a function, and its memory limit is for a whole process. So
each statement gets a process, which imports little in order to start quickly.
"""

import itertools
import marshal
import signal
import sqlite3
import sys

MAX_MEMORY = 256 * 2**20

_FUNCTIONS_THAT_LOAD_CODE = {"load_extension", "fts3_tokenizer"}
_PRAGMAS_THAT_DESCRIBE = {
    *("table_info", "table_xinfo", "table_list", "index_info", "index_xinfo", "index_list"),
    *("foreign_key_list", "foreign_key_check", "integrity_check", "quick_check"),
    *("collation_list", "compile_options", "function_list", "module_list"),
}
_PRAGMAS_TO_READ = {
    *("application_id", "data_version", "encoding", "foreign_keys", "freelist_count"),
    *("journal_mode", "page_count", "page_size", "schema_version", "user_version"),
}


def authorize(action: int, first: str | None, second: str | None, *_: object) -> int:
    """SQLite asks about each thing that a statement would do. VACUUM INTO asks to attach."""
    match action:
        case sqlite3.SQLITE_ATTACH | sqlite3.SQLITE_DETACH:
            allowed = False
        case sqlite3.SQLITE_TRANSACTION | sqlite3.SQLITE_SAVEPOINT:
            allowed = False
        case sqlite3.SQLITE_FUNCTION:
            allowed = second not in _FUNCTIONS_THAT_LOAD_CODE
        case sqlite3.SQLITE_PRAGMA:
            name = str(first).lower()
            allowed = name in _PRAGMAS_THAT_DESCRIBE or (
                name in _PRAGMAS_TO_READ and second is None
            )
        case _:
            # Writes are for the connection to refuse: virtual tables prepare some even to read.
            allowed = True
    if not allowed:
        send("denied", action)
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


def connect(uri: str, writes: bool, seconds: float, max_row: int) -> sqlite3.Connection:
    mode, wait_for_lock = "rw" if writes else "ro", min(5, seconds / 2)
    db = sqlite3.connect(f"{uri}?mode={mode}", wait_for_lock, isolation_level=None, uri=True)
    db.text_factory = bytearray  # The parent decodes it, and can still tell it from a blob.
    db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, max_row)
    db.execute(f"PRAGMA hard_heap_limit = {MAX_MEMORY}")
    db.execute("PRAGMA temp_store = MEMORY")
    db.execute("PRAGMA foreign_keys = ON")
    # The file stays as it is until the commit, so an earlier death leaves nothing to repair.
    db.execute("PRAGMA cache_spill = OFF")
    db.execute("BEGIN IMMEDIATE" if writes else "PRAGMA query_only = ON")
    db.set_authorizer(authorize)
    return db


def check_names(
    db: sqlite3.Connection, sql: str, params: "list[object] | dict[str, object]"
) -> None:
    """Raise for a name in double quotes that is no column, which SQLite would take for text.

    It never does so with backticks, so a copy with those is compiled, but not run. Turning the
    habit off would take Python 3.12, and break the views and triggers that rely on it.
    """
    import re  # Slow to import, and most statements have no double quote.

    def with_backticks(token: re.Match[str]) -> str:
        if token[1] is None:
            return token[0]
        return "`" + token[1].replace('""', '"').replace("`", "``") + "`"

    tokens = r"""(?s)"((?:[^"]|"")*+)"|'[^']*'|`[^`]*`|\[[^]]*]|--[^\n]*|/\*.*?(?:\*/|\Z)"""
    try:
        db.execute(f"EXPLAIN {re.sub(tokens, with_backticks, sql)}", params).close()
    except sqlite3.Error as error:
        # Any other fault is the statement's own to report.
        if str(error).startswith("no such column"):
            error.args = (f"{error}. Double quotes are for names; put text in single quotes.",)
            raise


def send(*message: object) -> None:
    data = marshal.dumps(message)  # type: ignore[arg-type]
    sys.stdout.buffer.write(len(data).to_bytes(4) + data)
    sys.stdout.buffer.flush()


def main() -> None:
    uri, writes, seconds, max_row, sql, params, wanted = marshal.load(sys.stdin.buffer)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    db = connect(uri, writes, seconds, max_row)
    if '"' in sql:
        check_names(db, sql, params)
    cursor = db.execute(sql, params)
    send("columns", [column[0] for column in cursor.description or ()])
    for row in itertools.islice(cursor, *wanted):
        if sum(len(value) for value in row if isinstance(value, bytes | bytearray)) > max_row:
            return send("error", "SQLITE_TOOBIG", "")
        send("row", row, [isinstance(value, bytearray) for value in row])
    changed = 0
    if writes:
        for _ in cursor:
            pass
        db.set_authorizer(None)
        (changed,) = db.execute("SELECT changes()").fetchone()
        # From here on the alarm cannot end this process, so a death by it has changed nothing.
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        send("committing")
        db.execute("COMMIT")
    db.close()
    return send("done", changed)


if __name__ == "__main__":
    try:
        main()
    except MemoryError:
        send("error", "SQLITE_NOMEM", "")
    except (sqlite3.Error, OverflowError) as error:
        send("error", getattr(error, "sqlite_errorname", ""), str(error))
