"""The commands that look after a bus, and need no bridge."""

from pathlib import Path
from typing import Any

import click

from toolbus.model.errors import SetupError
from toolbus_cli.commands import options

_folder = click.argument("folder", type=click.Path(file_okay=False, path_type=Path), metavar="DIR")


@click.command()
@options.namespace
@options.config
@click.option("--restore", is_flag=True, help="Also let the bridges' user run `toolbus restore`.")
def nats_config(namespace: str, config: Path | None, restore: bool) -> None:
    """Print NATS users with the least rights: one for bridges, one for each [workers.GROUP].

    The output holds no secret. nats-server takes the passwords from its environment.
    """
    from toolbus.broker.login import Login
    from toolbus.broker.subjects import Subjects
    from toolbus.config.config_file import Config
    from toolbus.config.groups import read_groups
    from toolbus.maintenance import accounts

    settings = Config.load(config)
    if not (groups := read_groups(settings)):
        raise SetupError(
            f"{settings.path} names no group of workers. "
            'Add one, such as [workers.search] with tools = ["search"].'
        )
    domain = Login.domain_of(settings)
    click.echo(accounts.render(Subjects(namespace), groups, restore, domain), nl=False)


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
def doctor(config: Path | None, **given: Any) -> None:
    """Check the config, the broker, clocks, mounts and the collector, and say what to fix.

    Run it where a bridge or worker runs, with the same environment. It changes nothing, and calls
    no tool. Exits with 1 if it finds a problem; warnings do not count.
    """
    from toolbus.concurrency.exiting import exit_soon
    from toolbus_cli.doctor import run_doctor

    exit_soon(status := run_doctor(path=config, **given))
    raise SystemExit(status)


@click.command()
@_folder
@options.nats
@options.server
def backup(folder: Path, **server: Any) -> None:
    """Copy what lasts from the broker into a new folder. The bus can go on running.

    That is the catalog, keys and outcomes, dead letters and the audit log, but no queued call
    and no approval.
    """
    from toolbus_cli.backup import run_backup
    from toolbus_cli.process import Server

    run_backup(Server(**server), folder)


@click.command()
@_folder
@options.nats
@options.server
def restore(folder: Path, **server: Any) -> None:
    """Load a backup into an empty broker. Stop every bridge and worker first."""
    from toolbus_cli.backup import run_restore
    from toolbus_cli.process import Server

    run_restore(Server(**server), folder)
