"""`toolbus nats-config`."""

from pathlib import Path

import click

from toolbus.model.errors import SetupError
from toolbus_cli.commands import options


@click.command()
@options.namespace
@options.config
@click.option("--restore", is_flag=True, help="Also let the bridges' user run `toolbus restore`.")
def nats_config(namespace: str, config: Path | None, restore: bool) -> None:
    """Print NATS users with the least rights: one for bridges, one for each [workers.GROUP].

    The output holds no secret. nats-server takes the passwords from its environment.
    """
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
    click.echo(accounts.render(Subjects(namespace), groups, restore), nl=False)
