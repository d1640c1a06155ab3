"""`toolbus doctor`: each area is checked in turn, whatever became of the others."""

import asyncio
import contextlib
import io
from dataclasses import dataclass
from pathlib import Path

from toolbus_cli.doctor import broker, collector, config, monitoring, mounts
from toolbus_cli.doctor.redaction import Redactor
from toolbus_cli.doctor.report import Report

_PATIENCE = 5


@dataclass
class Options:
    """What the command line says."""

    targets: tuple[str, ...]
    nats: str
    monitors: tuple[str, ...]
    namespace: str
    config: Path | None
    timeout: int


def run_doctor(options: Options, as_json: bool) -> int:
    """Returns the exit code."""
    report, patience = Report(), min(options.timeout, _PATIENCE)
    # What users' code and libraries print has not been searched for secrets.
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        file = config.check(report.area("config"), options.config, bool(options.targets))
        asyncio.run(broker.check(report, file, options.nats, options.namespace, patience))
        monitoring.check(report.area("broker"), options.monitors, patience)
        mounts.check(report.area("mounts"), file, options.targets, options.timeout)
        collector.check(report.area("collector"), patience)
    report.show(Redactor(file, options.targets), as_json)
    return int(report.count("problem") > 0)
