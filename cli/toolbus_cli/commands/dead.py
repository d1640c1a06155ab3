"""`toolbus dead`."""

import json
import sys
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from toolbus.model.errors import SetupError
from toolbus_cli.call_rows import print_inner_calls
from toolbus_cli.commands import options
from toolbus_cli.evidence import print_evidence
from toolbus_cli.output import cell, counted, echo, echo_json, echo_result, one_line, table
from toolbus_cli.remote import Remote, segment

if TYPE_CHECKING:
    from toolbus_cli.bulk import Run

Letter = dict[str, Any]
_FILTERS = {
    "--tool": ("GLOB", "Only the tools that match."),
    "--caller": ("NAME", "Only this caller's letters."),
    "--kind": ("NAME", "Only this error kind."),
    "--since": ("WHEN", "An age such as 15m, or an ISO 8601 time (UTC)."),
    "--until": ("WHEN", "The same, for the end."),
    "--find": ("WORDS", "Only the letters whose row has all these words."),
}
_COLUMNS = ("ID", "ENDED", "TOOL", "KIND", "ATTEMPTS", "NEEDS_FORCE", "CALLER", "ARGUMENTS")
_TOLD_OTHERWISE = (
    "excerpt",
    "cancelled",
    "half_done",
    "tool_gone",
    "doubt",
    "inner_calls",
    "warnings",
)
_SOME_SKIPPED = 3


def _path(call_id: str) -> str:
    return f"/admin/dead/{segment(call_id)}"


def _needs_force(letter: Letter) -> str:
    return "yes" if letter["needs_force"] else "no"


def _kind(letter: Letter) -> str:
    notes = [name.replace("_", " ") for name in ("cancelled", "half_done") if letter.get(name)]
    return f"{letter['kind']} ({', '.join(notes)})" if notes else letter["kind"]


def _replay(letter: Letter) -> str:
    replay = letter["replay"]
    return replay and f"{replay['state']}, as call {replay['call']}, by {replay['by']}"


def _filters(command: Callable[..., Any]) -> Callable[..., Any]:
    for name, (metavar, text) in reversed(_FILTERS.items()):
        command = click.option(name, metavar=metavar, help=text)(command)
    return command


def _in_bulk(rate: int) -> options.Decorator:
    return options.together(
        _filters,
        click.option("--all", "everything", is_flag=True, help="Every dead letter."),
        click.option(
            "--rate",
            type=click.FloatRange(0.01, 1000),
            default=rate,
            show_default=True,
            metavar="NUMBER",
            help="How many may begin in a second.",
        ),
        click.option(
            "--concurrency",
            type=click.IntRange(1, 64),
            default=2,
            show_default=True,
            metavar="NUMBER",
            help="How many may be under way at once.",
        ),
        click.option("--yes", "-y", is_flag=True, help="Do not ask first."),
    )


@click.group(cls=options.RemoteGroup)
def dead() -> None:
    """Look at, replay or drop the calls that gave up."""


@dead.command("list")
@click.option("--limit", default=100, show_default=True, help="How many, newest first.")
@_filters
def list_letters(remote: Remote, limit: int, **filters: str | None) -> None:
    """List dead letters."""
    listing = _ask_until_read(remote, "/admin/dead", limit=limit, **_given(filters))
    letters, matching, total = listing["dead_letters"], listing["matching"], listing["total"]
    text = table([_COLUMNS, *map(_row, letters)]) if letters else ""
    if_empty = "No dead letter matches." if total else "No dead letters."
    remote.show_listing(listing, "dead_letters", text, if_empty)
    for letter in letters:
        if letter["replay"]:
            echo(f"The replay of {letter['id']} is {one_line(_replay(letter))}.", err=True)
    for tool in sorted({each["tool"] for each in letters if each["tool_gone"]}):
        echo(f"The tool {one_line(tool)} is gone, so its letters cannot be replayed.", err=True)
    if len(letters) < matching or (_given(filters) and matching < total):
        echo(f"Shown: {len(letters):,} of {matching:,} that match, of {total:,} in all.", err=True)
    for tool, count in listing.get("pushed_out", {}).items():
        echo(f"Deleted to make room: {count} of {tool}, which did not take effect.", err=True)


def _row(letter: Letter) -> list[str]:
    first = [letter["id"], letter["ended"], letter["tool"], _kind(letter)]
    last = [cell(letter["caller"], 40), cell(letter["excerpt"] or "-", 80)]
    return [*first, str(len(letter["attempts"])), _needs_force(letter), *last]


@dead.command()
@click.argument("call_id")
def show(remote: Remote, call_id: str) -> None:
    """Show a dead letter's arguments, attempts, inner calls and trace id."""
    letter = remote.ask("GET", _path(call_id))
    if remote.as_json:
        echo_json(letter)
        return
    attempts = letter.pop("attempts")
    letter["arguments"] = json.dumps(letter["arguments"], ensure_ascii=False)
    letter["needs_force"], letter["replay"] = _needs_force(letter), _replay(letter)
    letter["kind"] = _kind(letter)
    if letter["tool_gone"]:
        letter["tool"] += " (gone, so the letter cannot be replayed)"
    if letter.get("doubt"):
        letter["needs_force"] += f". {letter['doubt']}"
    rows = [[name, value or "-"] for name, value in letter.items() if name not in _TOLD_OTHERWISE]
    for number, each in enumerate(attempts, 1):
        where = f"{each['tool']} on {each['worker'] or 'a worker'}"
        rows.append([f"attempt {number}", f"{each['started']}  {where}: {each['reason']}"])
    echo(table(rows))
    print_inner_calls(letter)
    for number, each in enumerate(attempts, 1):
        print_evidence(f"Attempt {number}", each.get("evidence"))


@dead.command()
@click.argument("call_ids", nargs=-1, metavar="[CALL_ID]...")
@click.option("--force", is_flag=True, help="Also replay calls that may already have taken effect.")
@_in_bulk(rate=5)
def replay(
    remote: Remote,
    call_ids: tuple[str, ...],
    force: bool,
    everything: bool,
    rate: float,
    concurrency: int,
    yes: bool,
    **filters: str | None,
) -> None:
    """Send dead letters again, as new calls. For one id, print its result.

    For several, the exit status is 1 if any failed, and otherwise 3 if any was skipped.
    """
    from toolbus_cli.bulk import Run

    _check_choice(call_ids, everything, filters)
    if len(call_ids) == 1:
        path = _path(remote.whole_id(call_ids[0], _path(call_ids[0])))
        query = {"force": True} if force else {}
        echo_result(remote.ask("POST", f"{path}/replay", **query), remote.as_json)
        return
    run = Run(remote, "replay", rate, concurrency)
    _carry_out(run, _select(remote, call_ids, filters), force, must_ask=not yes)
    _summarise(run, {"succeeded": run.succeeded}, f"Replayed {len(run.succeeded):,}.")


@dead.command()
@click.argument("call_ids", nargs=-1, metavar="[CALL_ID]...")
@click.option("--force", is_flag=True, help="With filters, also those that may have taken effect.")
@_in_bulk(rate=50)
def drop(
    remote: Remote,
    call_ids: tuple[str, ...],
    force: bool,
    everything: bool,
    rate: float,
    concurrency: int,
    yes: bool,
    **filters: str | None,
) -> None:
    """Delete dead letters, and stop their replays that wait.

    The exit status is 1 if any failed or was too late for its replay, else 3 if any was skipped.
    """
    from toolbus_cli.bulk import Run

    _check_choice(call_ids, everything, filters)
    run = Run(remote, "drop", rate, concurrency)
    if len(call_ids) == 1:
        run.note_drop(remote.ask("DELETE", _path(remote.whole_id(call_ids[0], _path(call_ids[0])))))
    else:
        # A script that names its letters has said what it means.
        must_ask = not yes and (not call_ids or sys.stdin.isatty())
        _carry_out(run, _select(remote, call_ids, filters), force or bool(call_ids), must_ask)
    for each in run.succeeded:
        if "note" in each:
            echo(f"{each['id']}: {each['note']}", err=True)
    dropped = [each["id"] for each in run.succeeded]
    _summarise(run, {"dropped": dropped, "too_late": run.too_late}, f"Dropped {len(dropped):,}.")


def _given(filters: dict[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in filters.items() if value}


def _check_choice(
    call_ids: tuple[str, ...], everything: bool, filters: dict[str, str | None]
) -> None:
    # A script's unset variable must not widen the choice.
    if blank := [
        name for name, value in filters.items() if value is not None and not value.strip()
    ]:
        raise click.UsageError(f"--{blank[0]} is empty.")
    if bool(call_ids) == bool(everything or _given(filters)):
        raise click.UsageError("Give either ids, or filters or --all.")


def _ask_until_read(remote: Remote, path: str, **query: Any) -> Any:
    """A bridge reads the letters when it is first asked, and answers with what it has so far."""
    while (answer := remote.ask("GET", path, **query))["unread"]:
        echo(f"The bridge has {counted(answer['unread'], 'letter')} left to read.", err=True)
    return answer


def _select(
    remote: Remote, call_ids: tuple[str, ...], filters: dict[str, str | None]
) -> list[Letter]:
    """The letters as they are now, so that a run never meets those that it leaves itself."""
    selection = _ask_until_read(remote, "/admin/dead/selection", **_given(filters))
    letters: list[Letter] = selection["dead_letters"]
    if not call_ids:
        if unreadable := selection.get("unreadable"):
            echo(f"Left out {len(unreadable)} that this bridge cannot read.", err=True)
        return letters
    by_id = {each["id"]: each for each in letters}
    named = dict.fromkeys(remote.whole_id(each, _path(each)) for each in call_ids)
    if missing := [each for each in named if each not in by_id]:
        raise SetupError(f"There is no such dead letter: {missing[0]}. Nothing was done.")
    return [by_id[each] for each in named]


def _carry_out(run: "Run", letters: list[Letter], force: bool, must_ask: bool) -> None:
    import asyncio

    chosen = []
    for letter in letters:
        if letter["tool_gone"] and run.action == "replay":
            run.skip(letter, "Its tool is gone.")
        elif letter["needs_force"] and not force:
            run.skip(letter, "It may have taken effect. Check that, and include it with --force.")
        elif letter["replay"] and letter["replay"]["state"] != "ended" and run.action == "replay":
            run.skip(letter, "Its replay is under way already.")
        else:
            chosen.append(letter)
    if in_doubt := sum(each["needs_force"] for each in letters):
        fate = "Included, although" if force else "Left out, because"
        echo(f"{fate} they may have taken effect: {counted(in_doubt, 'letter')}.", err=True)
    if chosen and must_ask:
        _confirm(run.action, chosen)
    asyncio.run(run.through(chosen))


def _confirm(action: str, letters: list[Letter]) -> None:
    tools = Counter(each["tool"] for each in letters)
    named = [f"{count:,} of {one_line(tool)}" for tool, count in tools.most_common(5)]
    which = (
        f"{counted(len(letters), 'dead letter')} ({', '.join(named + ['…'] * (len(tools) > 5))})"
    )
    if not sys.stdin.isatty():
        raise click.UsageError(f"This would {action} {which}. Confirm that with --yes.")
    click.confirm(f"{action.capitalize()} {which}?", abort=True, err=True)


def _summarise(run: "Run", done: dict[str, Any], headline: str) -> None:
    lines = [headline]
    for each in run.too_late:
        late = f"Too late to stop its replay. See `toolbus calls {each['call']}`."
        lines.append(f"  {each['id']}: {late}")
    lines += [f"Failed: {len(run.failed):,}."] * bool(run.failed)
    for each in run.failed:
        call = f" See `toolbus calls {each['call']}`." if "call" in each else ""
        lines.append(f"  {each['id']}: {each['reason']}{call}")
    for reason, count in Counter(each["reason"] for each in run.skipped).items():
        lines.append(f"Skipped {count:,}: {reason}")
    lines += [f"Stopped early: {run.stopped}"] * bool(run.stopped)
    rest = {"failed": run.failed, "skipped": run.skipped, "stopped": run.stopped}
    run.remote.show(done | rest, "\n".join(lines))
    if run.failed or run.too_late or run.stopped:
        raise SystemExit(1)
    if run.skipped:
        raise SystemExit(_SOME_SKIPPED)
