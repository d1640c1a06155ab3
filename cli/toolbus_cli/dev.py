"""`toolbus dev`: a bridge in this process, with a broker and a worker as its children."""

import asyncio
import contextlib
import sys
import time
from collections.abc import Sequence

import click

from toolbus.concurrency.parent_watchdog import watched_child
from toolbus.model.errors import SetupError
from toolbus.stores.queues.queue import MAX_AGE
from toolbus_cli.broker import local_broker
from toolbus_cli.dev_data import Data, forget_last_run
from toolbus_cli.process import Server, Stop, run

_LONGEST_START = 20.0
_DRAIN = MAX_AGE
"""A write is not cut short. The worker ends by its calls' deadlines, or on a second signal."""


def run_dev(
    server: Server, targets: Sequence[str], port: int, nats_port: int, data: Data | None
) -> None:
    config = server.prepare("bridge")
    config.policies()
    command = [sys.executable, "-P", "-m", "toolbus_cli", "worker", "--nats", server.nats]
    command += ["--namespace", server.namespace, "--log-level", server.log_level]
    command += ["--config", str(server.config)] if server.config else []

    async def main(stop: Stop) -> None:
        async with contextlib.AsyncExitStack() as stack:
            folder, locks = (data.folder, [data.lock]) if data else (None, [])
            broker = local_broker(nats_port, folder, locks)
            children = {"broker": await stack.enter_async_context(broker)}
            if data:
                await forget_last_run(server.bus(config, "bridge"), data)
            worker_stack = await stack.enter_async_context(contextlib.AsyncExitStack())

            async def start_worker() -> None:
                await worker_stack.aclose()
                worker = watched_child(
                    [*command, "--", *targets], _DRAIN, stdin=asyncio.subprocess.DEVNULL
                )
                children["worker"] = await worker_stack.enter_async_context(worker)

            if targets:
                await start_worker()
            # Imported only now, so that it happens while the worker starts.
            from toolbus_bridge.http.server import listen
            from toolbus_bridge.http.tls import Tls
            from toolbus_cli.bridge import build, over_http

            def check_children() -> None:
                for name, child in children.items():
                    if child.returncode is not None:
                        raise SetupError(f"The {name} has ended, so `toolbus dev` stops too.")

            bridge, give_up = build(server, config), time.monotonic() + _LONGEST_START
            app, tls = bridge.http_app(), Tls(config)
            tls.check(bridge.gate.rules)
            await stack.enter_async_context(over_http(bridge, listen("127.0.0.1", port), app, tls))
            bridge.bus.background.spawn(bridge.reloader(config, tls).run())
            # Wait for the worker, so that the first client sees all of its tools.
            while targets and time.monotonic() < give_up:
                workers = bridge.catalog.workers
                if workers and not any(worker.starting for worker in workers):
                    break
                check_children()
                await asyncio.sleep(0.02)
            app.has_started = stop.is_graceful = True
            base = f"{tls.scheme}://127.0.0.1:{port}"
            click.echo(f"toolbus is ready at {base}/mcp\nIts console is at {base}/ui")
            if data:
                click.echo(f"Its data is kept in {data.folder}")
            while not stop.is_set():
                if targets and children["worker"].returncode == 0:
                    click.echo("The worker was drained, so a new one starts.")
                    await start_worker()
                check_children()
                await asyncio.sleep(0.1)

    run("bridge", main)
