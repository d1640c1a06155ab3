"""`toolbus doctor`: each area is checked in turn, whatever became of the others."""

import asyncio
import contextlib
import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from toolbus.model.errors import refused_values_hidden
from toolbus_cli.doctor import broker, collector, config, hooks, monitoring, mounts, tables
from toolbus_cli.doctor.redaction import Redactor
from toolbus_cli.doctor.report import AREAS, Area, show

_PATIENCE = 5


def run_doctor(
    targets: Sequence[str],
    nats: str,
    monitors: Sequence[str],
    namespace: str,
    path: Path | None,
    timeout: int,
    as_json: bool,
) -> int:
    """Returns the exit code."""
    areas, patience = {name: Area(name) for name in AREAS}, min(timeout, _PATIENCE)
    with (
        # What users' code and libraries print has not been searched for secrets.
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
        # A secret under the wrong key is known to nobody as one.
        refused_values_hidden(),
    ):
        file = config.check(areas["config"], path, bool(targets))
        checking = broker.check(areas["broker"], areas["clocks"], file, nats, namespace, patience)
        tools, is_keyless = asyncio.run(checking)
        monitoring.check(areas["broker"], monitors, patience)
        policies = config.usable_policies(file)
        tools |= mounts.check(
            areas["mounts"], areas["config"], file, policies, targets, timeout, is_keyless
        )
        tables.check(areas["config"], policies, tools)
        hooks.check(areas["config"], file, tools, bool(targets))
        config.conclude(areas["config"], file)
        collector.check(areas["collector"], patience)
    redact = Redactor(file, targets)
    findings = [each for area in areas.values() for each in area.findings]
    show([replace(each, message=redact(each.message)) for each in findings], as_json)
    return int(any(each.status == "problem" for each in findings))
