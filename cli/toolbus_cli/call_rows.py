"""Calls as the rows of a table, with inner calls under their parents."""

from datetime import UTC, datetime
from typing import Any

from toolbus_cli import output

Call = dict[str, Any]


def print_calls(table: output.Table, found: list[Call]) -> None:
    """The table is one of `call_table`."""
    rows = [_row(call) for call in found]
    table.fit(rows)
    for call, row, following in zip(found, rows, [*found[1:], None], strict=False):
        table.print(row, call["state"], column=3)
        # A run of calls with one cause gives it once, at its end.
        if not (following and following["cause"] == call["cause"]):
            output.sentence(call["cause"], indent=4)


def call_table(indent: int = 0) -> output.Table:
    return output.Table("BEGAN", "TOOL", "CALLER", "STATE", "TOOK", "ID", indent=indent)


def print_inner_calls(parent: Call) -> None:
    """`parent` is a call or a dead letter. Those of a call that it replays come first."""
    runs: dict[str, list[Call]] = {}
    for call in parent.get("inner_calls", ()):
        if not call["depth"]:
            run = runs.setdefault(call["parent"], [])
        run.append(call)
    for call_id, calls in runs.items():
        is_own = call_id == parent["id"]
        output.heading("Inner calls" if is_own else f"Inner calls of the earlier run {call_id}")
        print_calls(call_table(indent=2), calls)
    for warning in parent.get("warnings", ()):
        output.echo(warning, err=True)


def took(call: Call) -> str:
    return output.duration(None if call["state"] == "unknown" else call["seconds"])


def state_of(call: Call) -> str:
    detail = call["why"] or call["kind"]
    details = [detail] if detail not in (None, call["state"]) else []
    details += ["half done"] if call.get("half_done") else []
    return f"{call['state']} ({', '.join(details)})" if details else call["state"]


def _row(call: Call) -> list[str]:
    tool, today = call["tool"], datetime.now(UTC).date().isoformat()
    if call["served_by"] not in (None, tool):
        tool += f" -> {call['served_by']}"
    began = f"{call['began'][:19].removeprefix(f'{today}T')}Z"
    # A cell keeps no leading spaces.
    margin = "| " * call.get("depth", 0)
    return [began, margin + tool, call["caller"], state_of(call), took(call), call["id"]]
