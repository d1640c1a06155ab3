"""`toolbus batch`."""

from pathlib import Path

import click

from toolbus.model.errors import SetupError
from toolbus_cli.commands import options
from toolbus_cli.output import echo
from toolbus_cli.remote import Remote

_REFUSED, _UNFINISHED = 2, 3


@click.command(cls=options.RemoteCommand)
@click.argument("calls", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--output",
    type=Path,
    metavar="FILE",
    help="Where results go. [default: calls.results.jsonl, for calls.jsonl]",
)
@click.option("--wait", is_flag=True, help="If a call needs an approver, wait for the decision.")
@options.timeout(60, "How long to keep trying what is away, or fails for now.")
@click.option(
    "--in-doubt",
    type=click.Choice(["skip", "send"]),
    help="Go on although keys were lost: skip the lines that may have run, or send them again.",
)
def batch(
    remote: Remote, calls: Path, output: Path | None, wait: bool, timeout: int, in_doubt: str | None
) -> None:
    """Send a file of calls at the pace that the bus allows, and write their results.

    Each line of CALLS is like {"tool": "greet", "arguments": {"name": "Ada"}}. If it is stopped,
    the same command goes on, and repeats no write.

    Exits with 0 if all calls succeeded, 1 if all have ended and some failed, 2 if it refused to
    start, and 3 if some are left to send.
    """
    from toolbus_cli.batch.run import Batch

    output = output or calls.with_name(f"{calls.stem}.results.jsonl")
    try:
        tally = Batch(remote, calls, output, wait, timeout, in_doubt).run()
    except SetupError as error:
        echo(f"Error: {error}", err=True)
        raise SystemExit(_REFUSED) from None
    except KeyboardInterrupt:
        raise SystemExit(_UNFINISHED) from None
    raise SystemExit(_UNFINISHED if tally.left else int(tally.succeeded < tally.total))
