"""What the demo shows. Every figure comes from a result, a tool's own notes, a span or a clock."""

import asyncio
import shutil
import time
from collections import Counter
from typing import Any

import click
from mcp_types import CallToolResult, TextContent

from toolbus.model.errors import SetupError
from toolbus_cli.demo import parcels, shop, tools, waterfall
from toolbus_cli.demo.receiver import Span
from toolbus_cli.demo.stage import API_WORKER, WORKERS, Stage
from toolbus_workers.sources.python.toolset import tools_of

_BURST = 40
_PARCELS = 6
_TICKS_A_SECOND = 12
_LONGEST_EXPORT = 20.0
_INDENT = "  "


def introduce(stage: Stage) -> None:
    roles = {"broker": "nats-server with JetStream", "bridge": f"MCP at {stage.url}"}
    for name, toolset in WORKERS.items():
        roles[name] = ", ".join(tool.name for tool in tools_of(getattr(tools, toolset)))
        roles[name] += ", shop.py"
    roles[API_WORKER] += ", parcels.yaml"
    click.echo()
    for name, role in roles.items():
        _say(f"{name:9} {click.style(f'pid {stage.processes[name].pid:<7}', dim=True)} {role}")


async def pace(stage: Stage) -> None:
    _heading(
        "1. A burst is paced, not refused",
        f'geocode has rate="{tools.RATE}/s", across all workers. We send {_BURST} calls at once.',
    )
    calls = (_call(stage, "geocode", {"address": f"{n} Main St"}) for n in range(_BURST))
    starts = [result.structured_content for result in await asyncio.gather(*calls)]
    first = min(start["started"] for start in starts)
    seconds = max(start["started"] for start in starts) - first
    ticks = round(seconds * _TICKS_A_SECOND) + 1
    for worker, count in sorted(Counter(start["worker"] for start in starts).items()):
        own = [start["started"] - first for start in starts if start["worker"] == worker]
        marks = {round(at * _TICKS_A_SECOND) for at in own}
        line = "".join("●" if tick in marks else " " for tick in range(ticks))
        _say(f"{worker}  {click.style(line, fg='green')}  {count} starts")
    axis = "".join(f"╵{n} s".ljust(_TICKS_A_SECOND) for n in range(int(seconds) + 1))
    _say(click.style(f"{'':10}{axis.rstrip()}", dim=True))
    rate = (len(starts) - 1) / seconds
    _conclude(f"{len(starts)} calls succeeded, started over {seconds:.1f} s: {rate:.1f} a second.")


async def retry(stage: Stage) -> None:
    _heading(
        "2. A failure is retried", "weather fails twice. The worker backs off and tries again."
    )
    began = time.monotonic()

    async def on_failure(attempt: float, total: float | None, message: str | None) -> None:
        _event(began, f"attempt {attempt:g}  {click.style(message, fg='red')}")

    result = await _call(stage, "weather", {"city": "Lisbon"}, progress_callback=on_failure)
    attempts = _info(result)["attempts"]
    _event(began, f"attempt {attempts}  {click.style(_texts(result)[0], fg='green')}")
    _conclude(f"The agent made one call, and got the answer of attempt {attempts}.")


async def fall_back(stage: Stage) -> CallToolResult:
    _heading(
        "3. A tool that is down falls back",
        'search has retries=1 and fallback=["search_cache"]. The agent reads:',
    )
    result = await _call(stage, "search", {"query": "refunds"})
    for text in _texts(result):
        margin = f"{_INDENT}│ "
        click.echo(click.wrap_text(text, _columns(), margin, margin))
    info = _info(result)
    _conclude(f"Served by {info['served_by']}, after {info['attempts']} attempts in all.")
    return result


async def draw_trace(stage: Stage, result: CallToolResult) -> None:
    info = _info(result)
    _heading("4. That call is one trace", f"OpenTelemetry trace {info['trace_id']}, sent by OTLP.")
    spans = await _draw(stage, info)
    _conclude(f"{len(spans)} spans from {len({span.service for span in spans})} processes.")


async def _draw(stage: Stage, info: Any) -> list[Span]:
    give_up = time.monotonic() + _LONGEST_EXPORT
    while True:
        spans = [span for span in stage.spans if span.trace_id == info["trace_id"]]
        if _is_complete(spans, info["attempts"]):
            break
        if time.monotonic() > give_up:
            raise SetupError(f"the trace was still incomplete after {_LONGEST_EXPORT:g} s.")
        await asyncio.sleep(0.05)
    for line in waterfall.draw(spans, _columns() - len(_INDENT)):
        _say(line)
    return spans


def _is_complete(spans: list[Span], attempts: int) -> bool:
    ids = {span.id for span in spans}
    has_attempts = sum(span.name.startswith("execute_tool") for span in spans) >= attempts
    return has_attempts and all(span.parent_id in ids for span in spans if span.parent_id)


async def kill_a_worker(stage: Stage) -> None:
    _heading(
        "5. A worker dies in mid-call",
        "build_report is idempotent, so another worker may run it again from page 1.",
        "Progress never goes back: the agent hears only of pages that are new.",
    )
    began = time.monotonic()
    killed: list[str] = []

    async def on_page(page: float, total: float | None, worker: str | None) -> None:
        _event(began, f"{worker} writes page {page:g} of {tools.PAGES}")
        if worker and page >= tools.FATAL_PAGE and not killed:
            killed.append(worker)
            _kill(stage, worker, began)

    result = await _call(stage, "build_report", {}, progress_callback=on_page)
    answer = _texts(result)[0]
    _event(began, click.style(answer, fg="green"))
    if not killed:
        raise SetupError("the report was done before its worker could be killed.")
    _conclude(f"The call outlived {killed[0]}, and the agent saw no error.")


async def call_a_rest_api(stage: Stage) -> None:
    _heading(
        "6. A REST API becomes a paced, traced tool",
        f"{API_WORKER} was given only the OpenAPI document parcels.yaml.",
        f'parcels_track has rate="{parcels.RATE}/s". Of {_PARCELS} calls at once, the API sees:',
    )
    calls = (_call(stage, "parcels_track", {"id": n + 1}) for n in range(_PARCELS))
    results = sorted(await asyncio.gather(*calls), key=lambda each: each.structured_content["at"])
    seen = [each.structured_content for each in results]
    for each in seen:
        at = click.style(f"{each['at'] - seen[0]['at']:4.1f} s", dim=True)
        _say(f"{at}  {each['line']}  in trace {each['trace_id']}")
    click.echo()
    await _draw(stage, _info(results[-1]))
    joined = sum(e.structured_content["trace_id"] == _info(e)["trace_id"] for e in results)
    _conclude(f"{joined} of {_PARCELS} requests carried the trace of their call.")


async def finish_an_order(stage: Stage) -> None:
    _heading(
        "7. Charge, ship, mail: each once, though a worker dies",
        "place_order is resumable, and makes these three writes with ctx.call.",
    )
    began, journal = time.monotonic(), stage.folder / shop.JOURNAL
    order = asyncio.ensure_future(_call(stage, "place_order", {"item": "One teapot"}))
    starts, shown = Counter[str](), 0
    try:
        while not order.done():
            await asyncio.wait([order], timeout=0.05)
            lines = journal.read_text().split("\n")[:-1] if journal.exists() else []
            for worker, what in map(str.split, lines[shown:]):
                if what == shop.LINGERS:
                    _kill(stage, worker, began)
                else:
                    starts[what] += 1
                    _event(began, f"{worker} starts {what}")
            shown = len(lines)
    finally:
        order.cancel()
    _event(began, click.style(_texts(order.result())[0], fg="green"))
    counts = ", ".join(f"{step} {starts[step]}" for step in shop.STEPS)
    if any(starts[step] != 1 for step in shop.STEPS):
        raise SetupError(f"each step should have run once, but the counts are {counts}.")
    _conclude(f"Runs, as the tools counted them: place_order {starts['place_order']}, {counts}.")


def _kill(stage: Stage, worker: str, began: float) -> None:
    victim = stage.processes[worker]
    victim.kill()
    _event(began, click.style(f"kill -9 {victim.pid} ({worker})", fg="red", bold=True))


async def _call(
    stage: Stage, tool: str, arguments: dict[str, Any], **options: Any
) -> CallToolResult:
    result = await stage.client.call_tool(tool, arguments, **options)
    if result.is_error:
        raise SetupError(" ".join(_texts(result)))
    return result


def _texts(result: CallToolResult) -> list[str]:
    return [block.text for block in result.content if isinstance(block, TextContent)]


def _info(result: CallToolResult) -> Any:
    return (result.meta or {})["toolbus/call"]


def _columns() -> int:
    return min(100, shutil.get_terminal_size().columns)


def _heading(title: str, *setting: str) -> None:
    click.secho(f"\n{title}", fg="cyan", bold=True)
    for line in setting:
        _say(line)
    click.echo()


def _say(line: str) -> None:
    click.echo(_INDENT + line)


def _event(began: float, line: str) -> None:
    _say(f"{click.style(f'{time.monotonic() - began:4.1f} s', dim=True)}  {line}")


def _conclude(line: str) -> None:
    click.echo()
    _say(f"{click.style('✓', fg='green')} {line}")
