"""`toolbus status`."""

import json
from typing import Any

import click

from toolbus.model.errors import SetupError
from toolbus.text.sizes import size_text
from toolbus_cli import output
from toolbus_cli.commands import options
from toolbus_cli.evidence import print_explained
from toolbus_cli.figures import print_figures
from toolbus_cli.output import counted, echo_json
from toolbus_cli.remote import Remote, segment

UNHEALTHY = 3
"""The exit status. 1 and 2 are for a bridge that cannot be asked, and for a wrong command line."""
_VERDICTS = {
    "ok": ("Healthy.", "ok", 0),
    "warning": ("Degraded.", "warning", 0),
    "off": ("Not serving.", "warning", UNHEALTHY),
    "unknown": ("Unknown.", "warning", 1),
    "error": ("Unhealthy.", "error", UNHEALTHY),
}
"""For each level of the bridge's verdict: its word, its colour and the exit status."""
_OF_OVERVIEW = ("since", "until", "health", "busiest", "alerts", "budgets")
_LEVELS = ("error", "warning", "off", "ok")
_MOST_SHOWN = 20


@click.command(cls=options.RemoteCommand)
@click.argument("tool", required=False)
@click.option(
    "--all",
    "everything",
    is_flag=True,
    help="List every tool and worker, or every setting of one tool.",
)
def status(remote: Remote, tool: str | None, everything: bool) -> None:
    """Show what is wrong and why, on the whole bus or with one TOOL.

    Exits with 3 if the bus or the TOOL is unhealthy or an alert fires, and with 1 if the bridge
    cannot say.
    """
    if tool:
        found = remote.ask("GET", f"/admin/tools/{segment(tool)}")
        serves = found["level"] in ("ok", "warning") and found["health"] != "offline"
        code = 0 if serves else UNHEALTHY
        code = 1 if found["health"] == "unknown" else code
    else:
        found = _gather(remote)
        # A script may be all that watches the alerts, so even one that only warns must reach it.
        is_firing = any(each["kind"] == "alert" for each in found["findings"])
        code = UNHEALTHY if is_firing else _VERDICTS[found["level"]][2]
    found["evidence"] = remote.ask("GET", "/admin/evidence", tool=tool or "")["problems"]
    if remote.as_json:
        echo_json(found)
    else:
        (_print_tool if tool else _print_bus)(found, everything)
        print_explained(found["evidence"], everything)
    if code:
        raise SystemExit(code)


def _gather(remote: Remote) -> dict[str, Any]:
    """The verdict, and beside it whatever can be read. The rest is null."""
    found: dict[str, Any] = remote.ask("GET", "/admin/status")
    found |= dict.fromkeys((*_OF_OVERVIEW, "tools", "problems", "workers"))
    if any(each["kind"] in ("broker_away", "unread") for each in found["findings"]):
        return found
    try:
        found |= remote.ask("GET", "/admin/tools") | remote.ask("GET", "/admin/workers")
        overview = remote.ask("GET", "/admin/overview", window="1h")
        found |= {name: overview[name] for name in _OF_OVERVIEW}
    except SetupError as error:
        if found["healthy"]:
            raise
        output.echo(f"The rest could not be read. {error}", err=True)
    return found


def _print_bus(found: dict[str, Any], everything: bool) -> None:
    word, colour, _ = _VERDICTS[found["level"]]
    click.echo(f"{click.style(output.coloured(word, colour), bold=True)} {found['headline']}.")
    tools = {each["name"]: each for each in found["tools"] or ()}
    alone, alerts, others = list[Any](), list[Any](), list[Any]()
    for each in found["findings"]:
        if each["title"] in tools and each["tools"] == [each["title"]]:
            alone.append(tools[each["title"]] | {e: each[e] for e in ("cause", "advice")})
        else:
            (alerts if each["kind"] == "alert" else others).append(each)
    _print_findings("Problems", others, everything)
    worst_first = sorted(tools.values(), key=lambda each: _LEVELS.index(each["level"]))
    _print_health(worst_first if everything else alone, everything)
    if not everything and (off := [name for name, e in tools.items() if e["health"] == "offline"]):
        output.heading("Dropped by their workers, and no longer listed")
        output.sentence(_names(off, everything))
    _print_findings("Alerts", alerts, everything)
    if everything and found["workers"]:
        output.heading("Workers")
        output.fields([(each["id"], _serving(each)) for each in found["workers"]])
    if found["health"]:
        _print_budgets(found["budgets"], everything)
        print_figures(found)


def _print_findings(title: str, findings: list[dict[str, Any]], everything: bool) -> None:
    if findings:
        output.heading(title)
    for each in findings if everything else findings[:_MOST_SHOWN]:
        output.sentence(f"{each['title']}: {each['cause']}")
        if len(each["tools"]) > 1:
            output.sentence(_names(each["tools"], everything), indent=6)
        forget = " If they are gone for good, forget each: `toolbus forget TOOL`."
        output.sentence(each["advice"] + forget * each["can_forget"], indent=6, dim=True)
    _say_left_out(0 if everything else len(findings))


def _names(names: list[str], everything: bool) -> str:
    shown = names if everything else names[:_MOST_SHOWN]
    return ", ".join(shown) + f" and {len(names) - len(shown):,} more" * (names != shown)


def _print_budgets(budgets: list[dict[str, Any]], everything: bool) -> None:
    if not budgets:
        return
    output.heading("Budgets")
    output.Table("CALLER", "LEFT", "OF", "RENEWS", indent=2).print_all(
        [
            [e["caller"], f"{e['left']:,.10g}", f"{e['amount']:,.10g}", e["renews"] or "-"]
            for e in (budgets if everything else budgets[:_MOST_SHOWN])
        ]
    )
    _say_left_out(0 if everything else len(budgets))


def _serving(worker: dict[str, Any]) -> str:
    holds = worker["holds"]
    held = "did not answer" if holds is None else f"holds {counted(holds, 'call')}"
    return f"{worker['state']}, {counted(len(worker['tools']), 'tool')}, {held}"


def _print_health(tools: list[dict[str, Any]], everything: bool) -> None:
    if not tools:
        return
    output.heading("Tools")
    table = output.Table("TOOL", "HEALTH", "WORKERS", "QUEUED", "IN PROGRESS", indent=2)
    shown = tools if everything else tools[:_MOST_SHOWN]
    rows = [[e["name"], _health(e), e["workers"], e["queued"], e["in_progress"]] for e in shown]
    table.fit(rows)
    for tool, row in zip(shown, rows, strict=True):
        table.print(row, tool["level"], column=1)
        output.sentence(tool["cause"], indent=6)
        output.sentence(tool["advice"], indent=6, dim=True)
    _say_left_out(0 if everything else len(tools))


def _say_left_out(total: int) -> None:
    if total > _MOST_SHOWN:
        output.sentence(f"And {total - _MOST_SHOWN:,} more, which --all shows.")


def _print_tool(tool: dict[str, Any], everything: bool) -> None:
    name = f"{tool['name']} {tool['version']}"
    output.explanation(name, _health(tool), tool["level"], tool["cause"], tool["advice"])
    breaker, test = tool["breaker"], tool["self_test"]
    oldest = f", the oldest for {output.duration(tool['oldest_queued'])}" if tool["queued"] else ""
    until = f" until {breaker['open_until']}" if breaker["open_until"] else ""
    failures = (
        f", {counted(breaker['failures'], 'failure')} in a row" if breaker["failures"] else ""
    )
    output.fields(
        [
            ("queued", f"{tool['queued']:,}{oldest}"),
            ("in progress", f"{tool['in_progress']:,}"),
            ("breaker", breaker["state"].replace("_", " ") + until + failures),
            ("self-test", test and f"{test['status']} at {test['at']}"),
        ]
    )
    if tool["callers"]:
        output.heading("Callers")
        output.Table("CALLER", "QUEUED", "IN PROGRESS", indent=2).print_all(
            [[e["caller"], f"{e['queued']:,}", f"{e['in_progress']:,}"] for e in tool["callers"]]
        )
    output.heading("Versions")
    output.fields(
        [
            (e["version"], f"{e['stage']}, on {', '.join(e['workers']) or 'no worker'}")
            for e in tool["versions"]
        ]
    )
    if settings := [e for e in tool["policy"] if everything or e["source"] != "default"]:
        output.heading("Policy" if everything else "Policy, beside the defaults")
        output.fields([(e["key"], f"{_written(e)}, from {e['origin']}") for e in settings])


def _written(setting: dict[str, Any]) -> str:
    """As in toolbus.toml. Of a policy's values only durations are floats."""
    value = setting["value"]
    if value and setting["key"] == "max_result":
        value = size_text(value)
    return json.dumps(f"{value:g}s" if isinstance(value, float) else value)


def _health(tool: dict[str, Any]) -> str:
    return str(tool["health"]).replace("_", " ")
