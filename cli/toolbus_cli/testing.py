"""The `toolbus` fixture of pytest, which puts Toolsets on a real bus.

pytest imports this wherever toolbus is installed, so slow imports wait until a test asks for a bus.
"""

from __future__ import annotations

import asyncio
import contextlib
import secrets
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import pytest

if TYPE_CHECKING:
    from mcp import Client

    from toolbus_bridge import Hooks
    from toolbus_workers import Toolset

__all__ = ["Result", "RunningBus", "toolbus"]

T = TypeVar("T")

_LONGEST_START = 30.0
_LONGEST_STOP = 10.0


@dataclass(frozen=True)
class Result:
    """What an agent got for a call."""

    text: str
    """The text blocks, joined by newlines."""
    structured: Any
    is_error: bool
    error_kind: str | None
    """None for an answer, which a `ToolError` is too."""
    attempts: int
    served_by: str | None
    raw: dict[str, Any] = field(repr=False)
    """The whole MCP result."""


def _result(raw: dict[str, Any]) -> Result:
    call = raw["_meta"]["toolbus/call"]
    return Result(
        text="\n".join(each["text"] for each in raw["content"] if each["type"] == "text"),
        structured=raw.get("structuredContent"),
        is_error=raw.get("isError", False),
        error_kind=call.get("error", {}).get("kind"),
        attempts=call.get("attempts", 0),
        served_by=call.get("served_by"),
        raw=raw,
    )


class RunningBus:
    """A bridge and a worker in this process, in a namespace of their own."""

    def __init__(
        self,
        url: str,
        client: Client,
        sign_in: Callable[[str], Coroutine[None, None, Client]],
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        self.url = url
        """The bridge's MCP endpoint, for any client."""
        self._client = client
        self._sign_in = sign_in
        self._loop = loop

    def as_caller(self, name: str) -> RunningBus:
        """The same bus, for another of `[callers.*]`."""
        client = asyncio.run_coroutine_threadsafe(self._sign_in(name), self._loop).result()
        return RunningBus(self.url, client, self._sign_in, self._loop)

    def call(self, tool: str, arguments: Mapping[str, object] = {}, /, **more: object) -> Result:
        """Call a tool as an agent would, and wait for the result."""
        calling = self._client.call_tool(tool, {**arguments, **more})
        future = asyncio.run_coroutine_threadsafe(calling, self._loop)
        try:
            result = future.result()
        finally:
            future.cancel()  # The test may have been interrupted.
        return _result(result.model_dump(mode="json", by_alias=True, exclude_unset=True))


@pytest.fixture
def toolbus(
    _toolbus_broker: str, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Callable[..., RunningBus]]:
    """`toolbus(tools, config="", credentials={}, hooks=None)` serves Toolsets for one test.

    `config` is the text of a toolbus.toml, or its Path. `credentials` are the secrets that the
    test's caller has stored, by name. `hooks` run inside any that `config` names.
    """

    def start(
        *toolsets: Toolset,
        config: str | Path = "",
        credentials: Mapping[str, str] = {},
        hooks: Hooks | Sequence[Hooks] | None = None,
    ) -> RunningBus:
        from toolbus_bridge import Hooks
        from toolbus_workers import Toolset

        if not toolsets or not all(isinstance(each, Toolset) for each in toolsets):
            raise TypeError(f"toolbus() takes one Toolset or more, not {toolsets!r}")
        given = () if hooks is None else hooks
        in_order = [*given] if isinstance(given, Sequence) else [given]
        if not all(isinstance(each, Hooks) for each in in_order):
            raise TypeError(f"hooks= takes a Hooks, or a list of them, not {hooks!r}")
        if isinstance(config, str) and config.endswith(".toml") and "\n" not in config:
            config = Path(config)
        if isinstance(config, str):
            path = tmp_path_factory.mktemp("toolbus") / "toolbus.toml"
            path.write_text(config, encoding="utf-8")
            config = path
        bus = _bus(_toolbus_broker, toolsets, config, credentials, in_order)
        return stack.enter_context(_in_thread(bus))

    with contextlib.ExitStack() as stack:
        yield start


@pytest.fixture(scope="session")
def _toolbus_broker() -> Iterator[str]:
    if sys.platform == "win32":
        pytest.fail("The toolbus fixture runs a bus, which needs Linux, macOS or WSL.", False)
    from toolbus.model.errors import SetupError
    from toolbus_cli.broker import free_port, local_broker

    port = free_port()
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(_in_thread(local_broker(port, None)))
        except SetupError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        yield f"nats://127.0.0.1:{port}"


@contextlib.asynccontextmanager
async def _bus(
    nats: str,
    toolsets: tuple[Toolset, ...],
    path: Path,
    credentials: Mapping[str, str],
    hooks: Sequence[Hooks],
) -> AsyncIterator[RunningBus]:
    from toolbus.concurrency.background import Background
    from toolbus.config.config_file import ANONYMOUS, Config
    from toolbus.stores.credentials.store import Held, Shelf, Slot
    from toolbus_bridge.access.rules import Rules
    from toolbus_bridge.http.server import listen
    from toolbus_cli.bridge import build, over_http, without_callers
    from toolbus_cli.process import Server
    from toolbus_workers.runtime.worker import Worker
    from toolbus_workers.sources.python.function_source import Functions

    server, config = Server(nats, f"test-{secrets.token_hex(6)}", path, "info"), Config.load(path)
    callers = Rules(config).callers.items()
    tokens = {name: each["tokens"][0] for name, each in callers if each["tokens"]}
    caller = next(iter(tokens), ANONYMOUS)
    # Callers' credentials are kept only on a bus that has a key.
    key = {"encryption": {"keys": [secrets.token_hex(32)]}}
    config = Config(config.path, key | config.sections)
    # A test has no JWT and no certificate to show.
    config = config if tokens else without_callers(config)
    policies = config.policies()
    functions = Functions(toolsets, policies, patience=_LONGEST_START)
    bridge, bus, background = build(server, config), server.bus(config, "worker"), Background()
    app = bridge.http_app()
    for each in hooks:
        bridge.path.hooks.add(each)

    def raise_lifespan_errors() -> None:
        for lifespan in functions.lifespans:
            if lifespan.error:
                raise lifespan.error

    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(bus.close)
        stack.callback(raise_lifespan_errors)
        stack.push_async_callback(background.finish, _LONGEST_STOP)
        # Cancelled, not drained: nobody waits for a call that a test has left behind.
        stack.push_async_callback(background.cancel)
        listener = stack.enter_context(listen("127.0.0.1", 0))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        await stack.enter_async_context(over_http(bridge, listener, app))
        # No proxy stands in front, so there is none to give time when the bridge stops.
        stack.callback(setattr, app, "last_request", float("-inf"))
        await bus.open(apply_settings=False)
        for name, secret in credentials.items():
            held = Held(value=secret, since=time.time(), caller=caller)
            await bus.credentials.put(Slot.of(Shelf.SECRET, name, caller), held)
        background.spawn(Worker(bus, [functions], policies, slots=64).run(asyncio.Event()))
        while not any(not worker.starting for worker in bridge.catalog.workers):
            await asyncio.sleep(0.005)
        raise_lifespan_errors()
        app.has_started = True
        client = await stack.enter_async_context(_client(url, tokens.get(caller)))
        stack.push_async_callback((others := Background()).cancel)

        async def hold(token: str, opened: asyncio.Future[Client]) -> None:
            """A client must be closed by the task that has opened it."""
            async with _client(url, token) as other:
                opened.set_result(other)
                await asyncio.Event().wait()

        async def sign_in(name: str) -> Client:
            if name not in tokens:
                raise ValueError(f"The config has no [callers.{name}] with a token.")
            opened: asyncio.Future[Client] = asyncio.Future()
            others.spawn(hold(tokens[name], opened))
            return await asyncio.wait_for(opened, _LONGEST_START)

        yield RunningBus(url, client, sign_in, asyncio.get_running_loop())


@contextlib.asynccontextmanager
async def _client(url: str, token: str | None) -> AsyncIterator[Client]:
    import httpx2

    from toolbus_cli.mcp_client import client_of

    headers = {"Authorization": f"Bearer {token}"} if token else {}
    # Plain HTTP on loopback: no certificates to load, and no proxy from the environment.
    http = httpx2.AsyncClient(headers=headers, timeout=None, verify=False, trust_env=False)
    async with http, client_of(url, http) as client:
        yield client


@contextlib.contextmanager
def _in_thread(block: contextlib.AbstractAsyncContextManager[T]) -> Iterator[T]:
    """Hold `block` open on a loop of its own, which runs whatever the test's thread does."""
    from toolbus_cli.process import run_to_its_end

    entered: Future[T] = Future()
    leave = asyncio.Event()

    async def hold() -> None:
        async with block as value:
            entered.set_result(value)
            await leave.wait()

    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    loop = runner.get_loop()
    holding = loop.create_task(hold())

    def run() -> None:
        try:
            with runner:
                run_to_its_end(holding)
        except BaseException as error:
            if not entered.done():
                entered.set_exception(error)

    def tell(step: Callable[[], object]) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has ended already.
            loop.call_soon_threadsafe(step)
        thread.join(_LONGEST_STOP)

    thread = threading.Thread(target=run, name="toolbus", daemon=True)
    thread.start()
    try:
        if not wait([entered], _LONGEST_START).done:
            pytest.fail(f"The bus did not start within {_LONGEST_START:g} s. See the captured log.")
        yield entered.result()
    finally:
        if entered.done():
            tell(leave.set)
        tell(holding.cancel)
    if holding.done() and not holding.cancelled():
        holding.result()
