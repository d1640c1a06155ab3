"""The demo's processes: a broker, a bridge and three workers, and a client connected to them."""

import asyncio
import contextlib
import os
import sys
import tempfile
import time
from asyncio.subprocess import DEVNULL, Process
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

import httpx2
from mcp import Client

from toolbus.concurrency.parent_watchdog import watched_child
from toolbus.model.errors import SetupError
from toolbus_cli.broker import free_port, local_broker
from toolbus_cli.demo import parcels, shop, tools
from toolbus_cli.demo.receiver import Span, receiving
from toolbus_cli.mcp_client import client_of, first_error
from toolbus_workers.sources.python.toolset import tools_of

WORKERS = {"worker-1": "primary", "worker-2": "primary", "worker-3": "standby"}
"""Each worker's Toolset in tools.py. They all serve that of shop.py too."""
API_WORKER = "worker-3"
"""It also serves the REST API's one tool."""
_LONGEST_START = 60.0


@dataclass
class Stage:
    url: str
    client: Client
    processes: dict[str, Process]
    spans: list[Span]
    folder: Path


@contextlib.asynccontextmanager
async def set_stage() -> AsyncIterator[Stage]:
    spans: list[Span] = []
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        # The children's working folder, so that they read no toolbus.toml of the user's.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="toolbus-demo-")))
        collector = await enter(receiving(spans))
        (folder / "parcels.yaml").write_text(await enter(parcels.serving()))
        (folder / "toolbus.toml").write_text(parcels.CONFIG)
        nats_port = free_port()
        processes = {"broker": await enter(local_broker(nats_port, None))}
        port = free_port()
        commands = {"bridge": ["bridge", "--port", str(port)]}
        for name, toolset in WORKERS.items():
            commands[name] = ["worker", f"{tools.__name__}:{toolset}", f"{shop.__name__}:tools"]
        commands[API_WORKER].append("parcels.yaml")
        for name, arguments in commands.items():
            env = os.environ | {
                "TOOLBUS_NATS": f"nats://127.0.0.1:{nats_port}",
                "OTEL_SERVICE_NAME": name,
                "OTEL_EXPORTER_OTLP_ENDPOINT": collector,
                "OTEL_METRICS_EXPORTER": "none",
                "OTEL_BSP_SCHEDULE_DELAY": "200",
                "no_proxy": "127.0.0.1",
            }
            log = stack.enter_context((folder / f"{name}.log").open("wb"))
            command = [sys.executable, "-m", "toolbus_cli", *arguments]
            child = watched_child(
                command, cwd=folder, env=env, stdin=DEVNULL, stdout=log, stderr=log
            )
            processes[name] = await enter(child)
        base = f"http://127.0.0.1:{port}"
        http = await enter(httpx2.AsyncClient(base_url=base, timeout=60, trust_env=False))
        await _wait_until_ready(http, processes, folder)
        url = f"{base}/mcp"
        try:
            async with client_of(url, http) as client:
                yield Stage(url, client, processes, spans, folder)
        except ExceptionGroup as errors:
            error = first_error(errors)
            raise SetupError(f"The demo could not go on: {str(error) or repr(error)}") from None


async def _wait_until_ready(
    http: httpx2.AsyncClient, processes: dict[str, Process], folder: Path
) -> None:
    give_up = time.monotonic() + _LONGEST_START
    tool_count = sum(len(tools_of(each)) for each in (tools.primary, tools.standby, shop.tools)) + 1
    while time.monotonic() < give_up:
        for name, process in processes.items():
            if process.returncode is not None:
                log = folder / f"{name}.log"
                said = log.read_text(errors="replace")[-1000:] if log.exists() else ""
                raise SetupError(f"The demo's {name} has ended. {said}".strip())
        with contextlib.suppress(httpx2.TransportError):
            if (await http.get("/readyz")).is_success:
                health = (await http.get("/healthz")).json()
                if (health["workers"], health["tools"]) == (len(WORKERS), tool_count):
                    return
        await asyncio.sleep(0.1)
    raise SetupError(f"The demo's processes were not ready within {_LONGEST_START:g} s.")
