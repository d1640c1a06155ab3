"""Audit records as the rows of a table."""

import json
from typing import Any

from toolbus_cli.output import cell, counted

Record = dict[str, Any]

COLUMNS = ("TIME", "KIND", "CALLER", "WHAT", "OUTCOME", "TOOK", "DETAILS")
MAX_DETAILS = 160
_MAX_CELL = 40


def rows(records: list[Record]) -> list[list[str]]:
    """A result is left out where the row of its action says the same."""
    told = {_result(each, "number") for each in records if each["kind"] == "action"}
    return [_row(each) for each in records if _result(each, "action_number") not in told]


def _result(record: Record, number: str) -> tuple[object, ...]:
    return record.get("bridge"), record.get(number, number), record.get("outcome")


def _row(record: Record) -> list[str]:
    took = f"{record['seconds']:.3f}s" if "seconds" in record else ""
    outcome = "refused" if record["kind"] == "turned_away" else record.get("outcome")
    cells = [record["time"], record["kind"], record.get("caller"), _what(record), outcome, took]
    return [*(cell(each or "-", _MAX_CELL) for each in cells), _details(record)]


def _what(record: Record) -> str:
    tool: str = record.get("tool", "")
    if action := record.get("action"):
        return str(action) if record["kind"] == "turned_away" else f"{action} {tool}".rstrip()
    if record.get("method", "tools/call") != "tools/call":
        return str(record["method"])
    return tool if record.get("served_by", tool) == tool else f"{tool} -> {record['served_by']}"


def _hook(mark: Record) -> str:
    words = [mark["hook"], mark["did"].replace("_", " "), mark.get("fallback")]
    return f"(hook {' '.join(filter(None, words))})"


def _details(record: Record) -> str:
    if record["kind"] == "summary":
        return counted(record["count"], "call")
    is_repeated = record["kind"] == "turned_away" and record["count"] > 1
    by = f" by {record['decided_by']}" if "decided_by" in record else ""
    letter = record.get("replay_of", "")[-8:]
    # Only an action's arguments name what it was done to.
    has_arguments = "message" not in record or ("action" in record and "arguments" in record)
    has_arguments &= record["kind"] != "hook" or "arguments" in record
    details = [
        f"{record['count']} times:" if is_repeated else "",
        "(cancelled)" if any(each.get("stopped") for each in record.get("failures", ())) else "",
        "(no end found)" if record.get("end_missing") else "",
        "(for a repeat or a poll)" if record.get("adopted") else "",
        "(from the cache)" if record.get("cached") else "",
        f"({record['decision']}{by})" if "decision" in record else "",
        f"(replay of {letter} by {record.get('replayed_by')})" if letter else "",
        *map(_hook, record.get("hooks", ())),
        record.get("message"),
        json.dumps(record.get("arguments", {}), ensure_ascii=False) if has_arguments else "",
    ]
    return " ".join(filter(None, details))
