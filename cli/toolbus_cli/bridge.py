"""`toolbus bridge`."""

import asyncio
import contextlib
import dataclasses
import logging
import signal
import socket
from collections.abc import AsyncIterator, Sequence

from toolbus.config.config_file import Config
from toolbus.config.policies import Policies
from toolbus.config.values import MissingVariableError
from toolbus.model.errors import SetupError
from toolbus_bridge.access.issuer import is_loopback
from toolbus_bridge.access.rules import Rules
from toolbus_bridge.app import Bridge
from toolbus_bridge.hooks.loading import paths_in
from toolbus_bridge.http.own_origins import own_origins
from toolbus_bridge.http.routes import App
from toolbus_bridge.http.server import listen, serving
from toolbus_bridge.http.tls import Tls
from toolbus_bridge.mcp.stdio import serve_stdio
from toolbus_bridge.operations.metrics.pushing import pushing
from toolbus_cli.process import Server, Stop, run

log = logging.getLogger(__name__)

_STDIO_PATIENCE = 10.0
_IDENTITY = ("callers", "jwt")


def build(
    server: Server, config: Config, hosts: Sequence[str] = (), search_mode: bool = False
) -> Bridge:
    settings = config.bridge()
    settings = dataclasses.replace(
        settings,
        allowed_hosts=(*settings.allowed_hosts, *hosts),
        search_mode=search_mode or settings.search_mode,
    )
    try:
        policies = config.policies()
    except MissingVariableError:
        policies = Policies()  # Those sections are the workers', and so are their variables.
    bridge = Bridge(server.bus(config, "bridge"), settings, policies, Rules(config))
    bridge.path.hooks.load(paths_in(config))
    return bridge


@contextlib.asynccontextmanager
async def over_http(
    bridge: Bridge, listener: socket.socket, app: App, tls: Tls | None = None
) -> AsyncIterator[None]:
    """Health checks answer at once, calls inside the block, and the bus closes last."""
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(bridge.bus.close)
        scheme = tls.scheme if tls else "http"
        bridge.links.own = stack.enter_context(own_origins(listener, scheme))
        async with serving(app, listener, tls.context if tls else None):
            await bridge.bus.open(apply_settings=True)
            await stack.enter_async_context(bridge.running())
            await stack.enter_async_context(pushing(bridge.metrics))
            yield


def _check_exposure(host: str, rules: Rules, tls: Tls, allow_anonymous: bool) -> None:
    if is_loopback(host):
        return
    if rules.is_open:
        danger = f"No callers are configured, so anyone who reaches {host!r} is an operator."
        if not allow_anonymous:
            advice = "Add [callers.*] or [jwt] to toolbus.toml, or pass --allow-anonymous."
            raise SetupError(f"{danger} {advice}")
        log.warning("%s", danger)
    elif not tls.context:
        log.warning("Tokens travel in the clear, unless a proxy adds TLS. See [tls].")


def run_http(
    server: Server,
    host: str,
    port: int,
    hosts: Sequence[str],
    allow_anonymous: bool = False,
    search_mode: bool = False,
) -> None:
    config = server.prepare("bridge")
    bridge, tls = build(server, config, [host, *hosts], search_mode), Tls(config)
    tls.check(bridge.gate.rules)
    _check_exposure(host, bridge.gate.rules, tls, allow_anonymous)
    listener = listen(host, port)

    async def main(stop: Stop) -> None:
        app, reloader = bridge.http_app(allow_anonymous), bridge.reloader(config, tls)
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, reloader.ask)
        async with over_http(bridge, listener, app, tls):
            bridge.bus.background.spawn(reloader.run())
            app.has_started = stop.is_graceful = True
            address = f"[{host}]" if ":" in host else host
            base = f"{tls.scheme}://{address}:{port}"
            log.info("Serving MCP at %s/mcp and the console at %s/ui", base, base)
            await stop.wait()

    run("bridge", main)


def without_callers(config: Config) -> Config:
    sections = {name: each for name, each in config.sections.items() if name not in _IDENTITY}
    return dataclasses.replace(config, sections=sections)


def run_stdio(server: Server, search_mode: bool = False) -> None:
    # Credentials are for HTTP, and a desktop need not have them.
    bridge = build(server, without_callers(server.prepare("bridge")), search_mode=search_mode)
    bridge.catalog.heartbeat.declare_one_host()

    async def main(stop: Stop) -> None:
        try:
            # A host shows a server that exits, but not one that waits. And a bridge on someone's
            # desktop is no reason to change the broker's settings.
            await bridge.bus.open(apply_settings=False, patience=_STDIO_PATIENCE)
            async with bridge.running(), pushing(bridge.metrics):
                stop.is_graceful = True
                await serve_stdio(bridge.front, bridge.gate.rules.anonymous, stop)
        finally:
            await bridge.bus.close()

    run("bridge", main)
