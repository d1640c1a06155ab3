"""`toolbus worker`."""

from collections.abc import Sequence

from toolbus.model.errors import SetupError
from toolbus_cli.process import Server, Stop, run
from toolbus_workers.runtime.worker import Worker
from toolbus_workers.sources.python.toolset import sandbox_name
from toolbus_workers.targets import load

_MAX_WEIGHT = 16
"""Each unit is an open pull, and a queue has room for 10,000."""


def run_worker(
    server: Server, targets: Sequence[str], slots: int, sandbox: str, weight: float
) -> None:
    if not 1 <= weight <= _MAX_WEIGHT:
        raise SetupError(
            f"--weight must be from 1 to {_MAX_WEIGHT}. Leave the weakest worker at 1."
        )
    try:
        sandbox = sandbox and sandbox_name(sandbox)
    except ValueError as error:
        raise SetupError(f"--sandbox must be {error}.") from None
    config = server.prepare("worker")
    policies = config.policies()
    bus = server.bus(config, "worker")
    sources = load(targets, policies, config)

    async def main(stop: Stop) -> None:
        try:
            await bus.open(apply_settings=False)
            stop.is_graceful = True
            await Worker(bus, sources, policies, slots, sandbox, weight).run(stop)
        finally:
            await bus.close()

    run("worker", main)
