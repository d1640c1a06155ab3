"""Finds a `[tools.NAME]` that is about no tool, and so would silently do nothing."""

import difflib
from collections.abc import Set

from toolbus.config.policies import Policies
from toolbus_cli.doctor.report import Area

_CLOSE = 0.8


def check(area: Area, policies: Policies, tools: Set[str]) -> None:
    """`tools` are those of the targets and of the catalog. Another worker may have still others."""
    tables = policies.without_globs().tools.keys()
    for table in sorted(tables - tools):
        where = f"{policies.path}, [tools.{table}]"
        unconfigured = sorted(tools - tables)
        prefixed = [name for name in unconfigured if name.endswith(f"_{table}")]
        if close := prefixed or difflib.get_close_matches(table, unconfigured, 1, _CLOSE):
            said = f"{where}: there is no such tool. Did you mean {close[0]!r}?"
            area.add("tools", "problem", said, "Correct the name, or start that tool's worker.")
        else:
            said = f"{where}: neither the targets nor the bus have this tool."
            area.add("tools", "unchecked", said, "Name its worker's targets.")
