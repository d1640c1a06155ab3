"""The command line. Slow imports wait until their command runs."""

import gc
import sys
from typing import Any

import click

from toolbus import __version__
from toolbus.model.errors import SetupError
from toolbus_cli.commands import (
    approvals,
    audit,
    batch,
    callers,
    calls,
    check,
    controls,
    credentials,
    dead,
    export,
    maintenance,
    pins,
    servers,
    status,
    storage,
    tasks,
    tools,
    windows,
)


class _Commands(click.Group):
    def main(self, *arguments: Any, **settings: Any) -> Any:
        if sys.platform == "win32":
            windows.adapt(self.commands)
        # There click would also expand *, ~, $NAME and %NAME%, even inside a tool's arguments.
        return super().main(*arguments, windows_expand_args=False, **settings)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SetupError as error:
            raise click.ClickException(str(error)) from None

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="toolbus")
def main() -> None:
    """A durable queue between AI agents and their tools.

    Start with `toolbus demo`, then serve your own tools with `toolbus dev tools.py`.
    """
    # Collecting less often makes imports and calls markedly faster, at little cost in memory.
    # Calls in flight hold thousands of objects, which nearly all go without a collection.
    gc.set_threshold(50_000)


def _keep_summaries_whole(group: click.Group) -> None:
    """In a list of commands click cuts a docstring's first sentence, but wraps a `short_help`."""
    for each in group.commands.values():
        each.short_help = each.get_short_help_str(limit=200)
        if isinstance(each, click.Group):
            _keep_summaries_whole(each)


for command in (
    *(servers.demo, servers.dev, servers.bridge, servers.worker, check.lint),
    *(tools.tools, tools.call, servers.connect, tools.versions, credentials.credentials),
    *(batch.batch, tasks.tasks),
    *(status.status, calls.calls, callers.callers, storage.storage),
    *(check.check, export.export),
    *controls.COMMANDS,
    *(dead.dead, approvals.approvals, audit.audit, pins.pins),
    *(maintenance.nats_config, maintenance.doctor, maintenance.backup, maintenance.restore),
):
    main.add_command(command)
_keep_summaries_whole(main)
