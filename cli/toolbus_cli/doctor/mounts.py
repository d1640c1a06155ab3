"""Loads the targets as a worker would, and starts each mounted server to hear its tools."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Sequence

from toolbus.config.config_file import SERVERS_FILE, Config
from toolbus.config.policies import Policies
from toolbus.model.errors import SetupError
from toolbus_cli.doctor.report import Area
from toolbus_workers.dry_run import DryRun, dry_run
from toolbus_workers.targets import load

_FIX = (
    "Correct the target, or run its server by hand to see why it fails; see docs/guides/mounts.md."
)


def check(area: Area, config: Config, targets: Sequence[str], seconds: float) -> None:
    if not targets:
        area.add("targets", "unchecked", "No TARGET was given.", "Name those of your worker.")
    policies = Policies()
    with contextlib.suppress(SetupError):  # The config's own check has said why.
        (written := config.policies()).check({})
        policies = written
    for target in dict.fromkeys(targets):
        with area.trying(target, _FIX):
            with area.heeding(target, "Correct the target."):
                sources = load([target], policies, config)
            _note(area, target, asyncio.run(dry_run(sources, policies, seconds)))


def _note(area: Area, target: str, found: DryRun) -> None:
    is_mounts = SERVERS_FILE.fullmatch(target)
    for origin, count in Counter(t.origin if is_mounts else target for t in found.tools).items():
        area.add(target, "ok", f"{origin} offers {count} tool{'s' * (count > 1)}.")
    for problem in found.problems:
        area.add(target, "problem", problem, _FIX)
    if not (found.tools or found.problems):
        said = f"{target} offers no tools."
        area.add(target, "warning", said, "Check that it is the right file.")
