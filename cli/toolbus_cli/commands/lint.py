"""`toolbus lint`."""

from pathlib import Path

import click

from toolbus_cli.commands import options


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
    from toolbus_cli.linting import run_lint

    ignored = {rule for each in ignore for rule in each.replace(",", " ").split()}
    raise SystemExit(run_lint(targets, config, ignored, timeout, as_json))
