"""`toolbus lint` checks tools' definitions, and `toolbus check` runs their examples."""

from collections import Counter
from pathlib import Path
from typing import Any

import click

from toolbus.config import values
from toolbus.model.errors import SetupError
from toolbus_cli.commands import options
from toolbus_cli.output import echo
from toolbus_cli.remote import Remote


@click.command(epilog=options.TARGETS)
@click.argument("targets", nargs=-1, required=True, metavar="TARGET...")
@click.option("--ignore", multiple=True, metavar="RULE", help="Skip rules, by id. Takes commas.")
@options.as_json
@options.timeout(120, "How long a server may take to list its tools.")
@options.config
def lint(
    targets: tuple[str, ...],
    ignore: tuple[str, ...],
    as_json: bool,
    timeout: int,
    config: Path | None,
) -> None:
    """Check that a model can use these tools. It needs no broker, and calls no tool.

    Exits with 1 if it finds errors, and with 2 if something cannot be loaded. Advice, such as
    that on names, does not count.
    """
    from toolbus.concurrency.exiting import exit_soon
    from toolbus_cli.linting import run_lint

    ignored = {rule for each in ignore for rule in each.replace(",", " ").split()}
    exit_soon(status := run_lint(targets, config, ignored, timeout, as_json))
    raise SystemExit(status)


@click.command(cls=options.RemoteCommand)
@click.argument("names", nargs=-1, metavar="[TOOL]...")
@click.option("--side-effects", is_flag=True, help="Run named tools even if not read-only.")
@click.option("--examples-only", is_flag=True, help="Make no calls beyond the examples.")
def check(remote: Remote, names: tuple[str, ...], side_effects: bool, examples_only: bool) -> None:
    """Run tools' examples, then try long text, special characters and concurrent calls.

    With no TOOL, every read-only tool is checked; TOOL@VERSION names one version. Exits with 1 if
    a case failed, and with 2 if something could not be checked.
    """
    if side_effects and not names:
        raise click.UsageError("--side-effects needs the names of the tools that may run.")
    checked = []
    try:
        for tool in _chosen(remote.ask("GET", "/admin/checks")["tools"], names):
            checked.append(_check(remote, tool, side_effects, examples_only))
            if not remote.as_json and (names or tool["examples"]):
                _show(checked[-1])
    except SetupError as error:
        echo(f"Error: {error}", err=True)
        raise SystemExit(2) from None
    counts = Counter(each["status"] for each in checked)
    said = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
    remote.show(checked, f"Tools: {said or 'none'}.")
    if counts["failed"]:
        raise SystemExit(1)
    if counts["blocked"] or (names and counts["skipped"]) or not counts["passed"]:
        if not (names or counts["blocked"]):
            echo("Nothing was checked: no read-only tool has examples.", err=True)
        raise SystemExit(2)


def _chosen(tools: list[dict[str, Any]], names: tuple[str, ...]) -> list[dict[str, Any]]:
    labels = [(each["tool"], f"{each['tool']}@{each['version']}") for each in tools]
    known = {label for pair in labels for label in pair}
    if unknown := [name for name in names if name not in known]:
        hint = values.suggestion(unknown[0], known)
        advice = hint or "See `toolbus tools`."
        raise SetupError(f"There is no tool {unknown[0]!r}. {advice}")
    paired = zip(tools, labels, strict=True)
    return [tool for tool, pair in paired if not names or set(pair) & set(names)]


def _check(
    remote: Remote, tool: dict[str, Any], side_effects: bool, examples_only: bool
) -> dict[str, Any]:
    which = {"tool": tool["tool"], "version": tool["version"]}
    if not tool["examples"]:
        reason = "it has no examples"
    elif not tool["runs"]:
        reason = "it is retired"
    elif not (tool["read_only"] or side_effects):
        reason = "it is not read-only; name it, and add --side-effects"
    else:
        flags = {"side_effects": side_effects, "examples_only": examples_only}
        answer = remote.ask(
            "POST", f"/admin/checks/{tool['tool']}", version=tool["version"], **flags
        )
        return which | dict(answer["report"])
    return which | {"status": "skipped", "reason": reason, "findings": []}


def _show(checked: dict[str, Any]) -> None:
    why = f" ({checked['reason']})" if "reason" in checked else ""
    echo(f"{checked['tool']} {checked['version']}: {checked['status']}{why}")
    for each in checked["findings"]:
        detail = f": {' '.join(each['detail'].split())}" if each["detail"] else ""
        echo(f"  {each['status']:8}{each['case']}{detail}")
