"""Loads the hooks as a bridge would, and finds patterns that are about no tool."""

from collections.abc import Set

from toolbus.config.config_file import Config
from toolbus.model.errors import SetupError
from toolbus_bridge.hooks.in_force import HooksInForce
from toolbus_bridge.hooks.loading import paths_in
from toolbus_cli.doctor.report import Area


def check(area: Area, config: Config, tools: Set[str], is_worker: bool) -> None:
    try:
        paths = paths_in(config)
    except SetupError:
        return  # The check of `[bridge]` has said why.
    if is_worker and not all(each.exists() for each in paths):
        said = "The files of the hooks are not all here."
        area.add("hooks", "unchecked", said, "Run the doctor where a bridge runs.")
        return
    hooks = HooksInForce()
    with area.trying("hooks", "Correct the file; see docs/guides/hooks.md."):
        hooks.load(paths)
    for said in hooks.idle_patterns(tools):
        area.add("hooks", "warning", said, "Correct the pattern, or start that tool's worker.")
