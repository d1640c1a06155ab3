"""`toolbus worker`."""

import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from toolbus.concurrency.background import every
from toolbus.concurrency.exiting import exiting_on_error
from toolbus.config.file_watch import POLL_EVERY
from toolbus.model.errors import SetupError
from toolbus_cli.dev_channel import DevChannel
from toolbus_cli.hangup import Hangup
from toolbus_cli.process import Server, Stop, run
from toolbus_workers.reloading import Reloader
from toolbus_workers.runtime.containment.isolation import CHANNEL_VARIABLE, Command
from toolbus_workers.runtime.worker import Worker
from toolbus_workers.sources.python.toolset import sandbox_name
from toolbus_workers.targets import Targets

_MAX_WEIGHT = 16
"""Each unit is an open pull, and a queue has room for 10,000."""


@exiting_on_error()
def run_worker(
    server: Server,
    targets: Sequence[str],
    slots: int,
    sandbox: str,
    weight: float,
    dev_channel: int | None = None,
) -> None:
    if not 1 <= weight <= _MAX_WEIGHT:
        raise SetupError(
            f"--weight must be from 1 to {_MAX_WEIGHT}. Leave the weakest worker at 1."
        )
    try:
        sandbox = sandbox and sandbox_name(sandbox)
    except ValueError as error:
        raise SetupError(f"--sandbox must be {error}.") from None
    parent = os.environ.pop(CHANNEL_VARIABLE, None)
    arguments = [sys.executable, "-P", "-m", "toolbus_cli", *sys.argv[1:]]
    command = Command(arguments, Path.cwd(), dict(os.environ))
    hangup, began = Hangup(), time.time()
    config = server.prepare("worker")
    policies = config.policies()
    bus = server.bus(config, "worker")
    loaded = Targets(targets, policies, config)
    channel = DevChannel(dev_channel, bus.process) if dev_channel and not parent else None
    earlier_keys = channel.wait_for_turn() if channel else []

    async def main(stop: Stop) -> None:
        try:
            await bus.open(apply_settings=False)
            if parent:
                child = Worker(bus, loaded.local, policies, slots, sandbox)
                return await child.run_isolated(int(parent))
            stop.is_graceful = True
            worker = Worker(
                bus, loaded.sources, policies, slots, sandbox, weight, command, loaded.local
            )
            worker.succeed(earlier_keys)
            reloader = Reloader(worker, loaded, config, began)
            hangup.calls(reloader.ask)
            if channel:
                bus.background.spawn(every(POLL_EVERY, channel.report_late_imports, OSError))
            with worker.watchdog(lambda: server.bus(config, "worker")).watching():
                await worker.run(stop, reloader.run)
        finally:
            await bus.close()

    run("worker", main)
