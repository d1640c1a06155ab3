"""`toolbus tasks`."""

import asyncio
import re
from typing import Any

import click

from toolbus.model.errors import SetupError
from toolbus_cli import output
from toolbus_cli.commands import options
from toolbus_cli.output import echo
from toolbus_cli.remote import Remote

_PAGE = 1000
_SHORTEST_ID = 20
_TAKES_TASKS: dict[str, Any] = {
    "io.modelcontextprotocol/clientCapabilities": {
        "extensions": {"io.modelcontextprotocol/tasks": {}}
    }
}


class _Tasks(options.RemoteGroup):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names):
            args = ["list", *args]
        elif re.fullmatch(r"[0-9a-f]+", args[0]):
            args = ["show", *args]
        return super().parse_args(ctx, args)


@click.group(cls=_Tasks, subcommand_metavar="[ID | COMMAND [ARGS]...]")
def tasks() -> None:
    """List your own tasks, and get their results.

    By itself it is `toolbus tasks list`, and with an id, `toolbus tasks show`.
    """


@tasks.command("list")
@click.option(
    "--limit",
    "-n",
    default=50,
    type=click.IntRange(1, 100_000),
    show_default=True,
    metavar="N",
    help="How many at most.",
)
@click.option("--cursor", default="", metavar="TEXT", help="Go on where an earlier list ended.")
def list_tasks(remote: Remote, limit: int, cursor: str | None) -> None:
    """List your tasks, newest first, with those that wait for an approver."""
    found: list[dict[str, Any]] = []
    while cursor is not None and len(found) < limit:
        page = remote.ask("GET", "/own/tasks", limit=min(_PAGE, limit - len(found)), cursor=cursor)
        found, cursor = found + page["tasks"], page["cursor"]
    rows = [each | {"status": _status(each), "age": output.duration(each["age"])} for each in found]
    text = output.record_table(rows, "id", "tool", "status", "age")
    remote.show({"tasks": found, "cursor": cursor}, text or "You have no tasks.")
    if cursor and not remote.as_json:
        echo(f"For older ones, add --cursor {cursor}", err=True)


def _status(task: dict[str, Any]) -> str:
    return f"{task['status']} ({task['detail']})" if task["detail"] else str(task["status"])


@tasks.command()
@click.argument("task_id", metavar="ID")
def show(remote: Remote, task_id: str) -> None:
    """Print a task's result, or its status if it has none.

    Exits with 1 if it has failed or was cancelled, and with 3 if it is still under way.
    """
    task = asyncio.run(_ask(remote, "tasks/get", task_id))
    if "result" in task and not remote.as_json:
        return output.echo_result(task["result"], as_json=False)
    remote.show(task, f"Its status is {task['status']}. {task.get('statusMessage', '')}".strip())
    if task["status"] in ("working", "input_required"):
        raise SystemExit(3)
    raise SystemExit(0 if "result" in task and not task["result"].get("isError") else 1)


@tasks.command()
@click.argument("task_id", metavar="ID")
def cancel(remote: Remote, task_id: str) -> None:
    """Stop a task, even a write that has started."""
    asyncio.run(_ask(remote, "tasks/cancel", task_id))
    said = (
        f"It is told to stop, unless it had ended. See what became of it: toolbus tasks {task_id}"
    )
    remote.show({"id": task_id}, said)


async def _ask(remote: Remote, method: str, task_id: str) -> Any:
    import httpx2
    import msgspec

    from toolbus_cli import rpc

    if not re.fullmatch(r"[0-9a-f]+", task_id):
        raise SetupError(f"{task_id[:64]!r} is not the id of a task. `toolbus tasks` lists yours.")
    if len(task_id) < _SHORTEST_ID:
        raise SetupError(
            f"This needs a task's whole id, not {task_id}. `toolbus tasks` lists yours."
        )
    try:
        async with remote.async_client() as http:
            reply = await rpc.send(http, method, {"taskId": task_id, "_meta": _TAKES_TASKS})
    except httpx2.HTTPError as error:
        raise SetupError(remote.unreachable(error)) from None
    if not (response := rpc.response_in(reply)) or response.error:
        raise SetupError(remote.refusal(reply.status_code, reply.content))
    return msgspec.json.decode(response.result)
