"""Loading targets for `toolbus lint`, and printing what it found."""

import asyncio
import contextlib
import dataclasses
import itertools
import sys
from collections.abc import Collection, Sequence
from pathlib import Path

import click

from toolbus.config import values
from toolbus.config.config_file import Config
from toolbus.model.errors import SetupError
from toolbus.telemetry import logs
from toolbus_cli.output import echo, echo_json
from toolbus_workers.dry_run import DryRun, dry_run
from toolbus_workers.lint import RULES, Finding, lint
from toolbus_workers.targets import load


def run_lint(
    targets: Sequence[str],
    config: Path | None,
    ignore: Collection[str],
    seconds: int,
    as_json: bool,
) -> int:
    """Returns the exit code."""
    for rule in ignore:
        if rule not in RULES:
            raise click.UsageError(f"There is no rule {rule!r}. {values.nearest(rule, RULES)}")
    logs.configure("lint", "warning")
    # What a user's module prints must not end up in the report.
    with contextlib.redirect_stdout(sys.stderr):
        found = _survey(targets, config, seconds)
    findings = lint(found.tools, ignore)
    errors = sum(finding.level == "error" for finding in findings)
    counts = {"tools": len(found.tools), "errors": errors, "advice": len(findings) - errors}
    if as_json:
        listed = [dataclasses.asdict(finding) for finding in findings]
        echo_json(counts | {"findings": listed, "load_errors": found.problems})
    else:
        _print(findings)
        if found.tools:
            echo("Tools: {tools}. Errors: {errors}. Advice: {advice}.".format_map(counts))
        for problem in found.problems:
            echo(f"Error: {problem}", err=True)
    return 2 if found.problems else 1 if errors else 0


def _survey(targets: Sequence[str], config: Path | None, seconds: int) -> DryRun:
    try:
        settings = Config.load(config)
        policies = settings.policies()
        sources = load(targets, policies, settings)
    except SetupError as error:
        return DryRun([], [str(error)])
    found = asyncio.run(dry_run(sources, policies, seconds))
    return found if found.tools or found.problems else DryRun([], ["There are no tools to check."])


def _print(findings: Sequence[Finding]) -> None:
    for (origin, tool), group in itertools.groupby(findings, lambda each: (each.origin, each.tool)):
        echo(f"{origin.removeprefix(f'{Path.cwd()}/')}: {tool}")
        for each in group:
            where = f"{each.parameter}: " if each.parameter else ""
            echo(f"  {each.level} [{each.rule}] {where}{each.message}\n    Fix: {each.fix}")
        echo("")
