"""`toolbus status`."""

import json
from collections import Counter
from typing import Any

import click

from toolbus_cli import output
from toolbus_cli.commands import options
from toolbus_cli.evidence import print_explained
from toolbus_cli.figures import print_figures
from toolbus_cli.output import counted, echo_json
from toolbus_cli.remote import Remote, segment

UNHEALTHY = 3
"""The exit status. 1 and 2 are for a bridge that cannot be asked, and for a wrong command line."""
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

    Exits with 3 if a tool is unhealthy or an alert fires, and with 1 if the bridge cannot say.
    """
    if tool:
        found = remote.ask("GET", f"/admin/tools/{segment(tool)}")
        is_healthy = found["level"] in ("ok", "warning")
    else:
        found = _gather(remote)
        is_healthy = found["healthy"]
    found["evidence"] = remote.ask("GET", "/admin/evidence", tool=tool or "")["problems"]
    if remote.as_json:
        echo_json(found)
    else:
        (_print_tool if tool else _print_bus)(found, everything)
        print_explained(found["evidence"], everything)
    if not is_healthy:
        raise SystemExit(UNHEALTHY)


def _gather(remote: Remote) -> dict[str, Any]:
    tools = remote.ask("GET", "/admin/tools")
    overview = remote.ask("GET", "/admin/overview", window="1h")
    has_errors = any(each["level"] == "error" for each in tools["tools"])
    return {
        "healthy": not (has_errors or overview["alerts"]),
        **{name: overview[name] for name in ("since", "until", "health", "busiest", "alerts")},
        "budgets": overview.get("budgets", []),
        **tools,
        **remote.ask("GET", "/admin/workers"),
    }


def _print_bus(found: dict[str, Any], everything: bool) -> None:
    tools = sorted(found["tools"], key=lambda each: _LEVELS.index(each["level"]))
    levels = Counter(each["level"] for each in tools)
    draining = sum(each["state"] == "draining" for each in found["workers"])
    verdict = ("Healthy.", "ok") if found["healthy"] else ("Unhealthy.", "error")
    facts = [
        f"{levels['error']:,} of {counted(len(tools), 'tool')} in trouble",
        *([f"{levels['warning']:,} slowed or paused"] if levels["warning"] else []),
        counted(len(found["workers"]), "worker") + (f" ({draining} draining)" if draining else ""),
        f"{counted(len(found['alerts']), 'alert')} firing",
    ]
    click.echo(f"{click.style(output.coloured(*verdict), bold=True)} {', '.join(facts)}.")
    if not tools:
        output.sentence("No tools yet. Start a worker with `toolbus worker TARGET`.", 0)
    _print_health([e for e in tools if everything or e["level"] in _LEVELS[:2]], everything)
    if not everything and (off := [e["name"] for e in tools if e["health"] == "offline"]):
        output.heading("Without a worker, and no longer listed")
        more = f" and {len(off) - _MOST_SHOWN:,} more" if len(off) > _MOST_SHOWN else ""
        output.sentence(", ".join(off[:_MOST_SHOWN]) + more)
    causes = " ".join({each["cause"] for each in tools})
    alerts = [f"{each['title']}: {each['summary']} {each['advice']}" for each in found["alerts"]]
    for title, lines in (
        ("Alerts", alerts),
        ("Problems", [each for each in found["problems"] if each not in causes]),
    ):
        if lines:
            output.heading(title)
        for line in lines if everything else lines[:_MOST_SHOWN]:
            output.sentence(line)
        _say_left_out(0 if everything else len(lines))
    if everything and found["workers"]:
        output.heading("Workers")
        output.fields([(each["id"], _serving(each)) for each in found["workers"]])
    _print_budgets(found["budgets"], everything)
    print_figures(found)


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
    return json.dumps(f"{value:g}s" if isinstance(value, float) else value)


def _health(tool: dict[str, Any]) -> str:
    return str(tool["health"]).replace("_", " ")
