"""Names in a bridge's file that are nearly those of a tool, and so guard or pin nothing."""

import difflib
from collections.abc import Collection

from toolbus.model.names import TOOL_NAME
from toolbus_bridge.access.rules import Rules

_MOST = 20


def misspellings(rules: Rules, tools: Collection[str]) -> list[str]:
    """A name that is like no tool's is no mistake: its worker may not have started yet."""
    named = {table.partition("@")[0]: f'[tools."{table}"]' for table in rules.guards.tables}
    for role in rules.roles.values():
        named |= {tool: f"versions of [roles.{role.name}]" for tool, _ in role.versions}
    for caller, settings in rules.callers.items():
        ranges = settings.get("versions", ())
        named |= {tool: f"versions of [callers.{caller}]" for tool, _ in ranges}
    unknown = [name for name in named if name not in tools and TOOL_NAME.fullmatch(name)]
    return [
        f"{named[name]}: there is no tool {name}. Did you mean {close[0]}?"
        for name in unknown[:_MOST]
        if (close := difflib.get_close_matches(name, tools, 1, 0.85))
    ]
