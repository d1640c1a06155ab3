"""The demo from start to end."""

import os
import time

import click


def run_demo() -> None:
    # Before the imports, because OpenTelemetry reads some of its variables as it loads.
    for name in [name for name in os.environ if name.startswith(("TOOLBUS_", "OTEL_"))]:
        del os.environ[name]
    from toolbus_cli.demo import scenes
    from toolbus_cli.demo.stage import set_stage
    from toolbus_cli.process import Stop, run

    began, is_over = time.monotonic(), False

    async def main(_: Stop) -> None:
        nonlocal is_over
        click.secho("toolbus: a durable queue between AI agents and their tools", bold=True)
        click.echo("Starting real processes. The tools fail on cue; every time shown is measured.")
        async with set_stage() as stage:
            scenes.introduce(stage)
            await scenes.pace(stage)
            await scenes.retry(stage)
            await scenes.draw_trace(stage, await scenes.fall_back(stage))
            await scenes.kill_a_worker(stage)
            await scenes.call_a_rest_api(stage)
            await scenes.finish_an_order(stage)
        is_over = True

    run("demo", main)
    if not is_over:
        click.echo("\nInterrupted. Every process has been stopped.")
        raise SystemExit(130)
    click.echo(f"\nThat took {time.monotonic() - began:.0f} s, and every process has been stopped.")
    click.echo("Next, serve your own Python tools, an mcp.json or an OpenAPI document:\n")
    click.secho("    toolbus dev tools.py", bold=True)
