"""`toolbus doctor`."""

from typing import Any

import click

from toolbus_cli.commands import options


@click.command(epilog=options.TARGETS)
@click.argument("targets", nargs=-1, metavar="[TARGET]...")
@options.nats
@click.option(
    "--monitor",
    "monitors",
    multiple=True,
    metavar="URL",
    help="A nats-server's monitoring port, which tells its disk limit and sync setting.",
)
@options.namespace
@options.config
@options.timeout(
    30, "How long a mounted server may take to list its tools. Others get 5 s at most."
)
@options.as_json
def doctor(as_json: bool, **given: Any) -> None:
    """Check the config, the broker, clocks, mounts and the collector, and say what to fix.

    Run it where a bridge or worker runs, with the same environment. It changes nothing, and calls
    no tool. Exits with 1 if it finds a problem; warnings do not count.
    """
    from toolbus_cli.doctor import Options, run_doctor

    raise SystemExit(run_doctor(Options(**given), as_json))
