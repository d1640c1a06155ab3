"""The things compared, each as separate processes on loopback."""

import json
import os
import shutil
import socket
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import psutil

PROGRAMS = Path(__file__).resolve().parents[1] / "programs"
TOOLBUS = Path(sys.executable).with_name("toolbus")
START_SECONDS = 60
SDK_SERVER = [str(PROGRAMS / "direct_server.py"), "stdio"]
QUICK_SERVER = [str(PROGRAMS / "quick_server.py")]


@dataclass
class Setup:
    """An MCP endpoint, and the processes whose CPU time its calls cost."""

    folder: Path
    cleanup: ExitStack
    port: int = 0
    nats: str = ""
    processes: list[psutil.Popen] = field(default_factory=list)
    roles: dict[int, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    """Added to the environment of each process that starts from now on."""
    answered: int = 0

    @property
    def env(self) -> dict[str, str]:
        # An empty folder and a filtered environment keep local settings out of the measurement.
        settings = ("TOOLBUS_", "OTEL_", "FASTMCP_")
        return {k: v for k, v in os.environ.items() if not k.startswith(settings)} | self.variables

    def start(self, role: str, *command: object, listens_on: int | None = None) -> None:
        with (self.folder / "log").open("ab") as log:
            process = psutil.Popen(
                [str(word) for word in command],
                cwd=self.folder,
                env=self.env,
                stdout=log,
                stderr=log,
            )
        self.cleanup.callback(_stop, process)
        self.processes.append(process)
        self.roles[process.pid] = role
        give_up = time.monotonic() + START_SECONDS
        while listens_on and not _is_open(listens_on):
            if process.poll() is not None or time.monotonic() > give_up:
                raise ChildProcessError(f"{command[0]} did not start")
            time.sleep(0.1)

    def start_broker(self, program: str = "nats-server", *options: str) -> None:
        port = _free_port()
        self.nats = f"nats://127.0.0.1:{port}"
        where = ["--store_dir", self.folder, "--addr", "127.0.0.1", "--port", port]
        self.start("broker", program, "--jetstream", *options, *where, listens_on=port)

    def start_bridge(self) -> None:
        self.port = _free_port()
        where = ["--port", self.port, "--nats", self.nats]
        self.start("bridge", TOOLBUS, "bridge", *where, listens_on=self.port)

    def start_worker(self, *targets: object) -> None:
        self.start("worker", TOOLBUS, "worker", *targets, "--nats", self.nats)

    def start_script(self, role: str, python: object, script: str, *arguments: object) -> None:
        """Start a script of this folder, whose first argument is the port to serve."""
        self.port = _free_port()
        self.start(role, python, PROGRAMS / script, self.port, *arguments, listens_on=self.port)

    def start_dev(self, *targets: object) -> None:
        """Returns at once, before anything listens."""
        self.port = _free_port()
        ports = ["--port", self.port, "--nats-port", _free_port()]
        self.start("dev", TOOLBUS, "dev", *targets, *ports, "--data", self.folder / "data")

    def process(self, role: str) -> psutil.Popen:
        return next(each for each in self.processes if self.roles[each.pid] == role)

    def stop_last(self) -> None:
        _stop(self.processes.pop())

    def cpu_seconds(self) -> float:
        """Of the processes started here, without their children."""
        return sum(map(_cpu_seconds, self.processes))

    def cpu_seconds_by_role(self) -> dict[str, float]:
        """A child process counts with its parent, unless it is a stdio server."""
        spent: dict[str, float] = defaultdict(float)
        for parent in self.processes:
            role = self.roles[parent.pid]
            spent[role] += _cpu_seconds(parent)
            for child in parent.children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    is_mounted = child.cmdline()[1:] in (SDK_SERVER, QUICK_SERVER)
                    spent["server" if is_mounted else role] += _cpu_seconds(child)
        return spent

    def megabytes(self, role: str) -> float:
        """The resident size of the role's largest process."""
        parent = self.process(role)
        return max(each.memory_info().rss for each in [parent, *parent.children(True)]) / 1e6


def fastmcp_python() -> Path:
    """The interpreter of FastMCP's own environment."""
    if not (program := shutil.which("fastmcp")):
        raise FileNotFoundError("fastmcp is not on PATH: `make bench` installs it in .tools/bin.")
    return Path(program).resolve().with_name("python")


def _start_direct(setup: Setup) -> None:
    setup.start_script("server", sys.executable, "direct_server.py")


def _start_proxy(server: list[str], setup: Setup) -> None:
    setup.start_script("proxy", fastmcp_python(), "fastmcp_proxy.py", sys.executable, *server)


def _start_sink(setup: Setup) -> None:
    setup.start_script("sink", sys.executable, "span_sink.py")


def _start_bridge(setup: Setup) -> None:
    setup.start_broker()
    setup.start_bridge()


def _start_bus(setup: Setup) -> None:
    _start_bridge(setup)
    setup.start_worker(PROGRAMS / "echo_tools.py")


def _start_mount(server: list[str], setup: Setup) -> None:
    servers = {"echo": {"command": sys.executable, "args": server, "prefix": ""}}
    (setup.folder / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    _start_bridge(setup)
    setup.start_worker("mcp.json")


SETUPS = {
    "direct": _start_direct,
    "proxy": partial(_start_proxy, SDK_SERVER),
    "quick proxy": partial(_start_proxy, QUICK_SERVER),
    "sink": _start_sink,
    "mount": partial(_start_mount, SDK_SERVER),
    "quick mount": partial(_start_mount, QUICK_SERVER),
    "bridge": _start_bridge,
    "bus": _start_bus,
    "nothing": lambda _: None,
}


@contextmanager
def running(name: str, config: str = "", **variables: str) -> Iterator[Setup]:
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="toolbus-bench-")))
        (folder / "toolbus.toml").write_text(config)
        (folder / "log").touch()
        setup = Setup(folder, cleanup, variables=variables)
        try:
            SETUPS[name](setup)
            yield setup
        except Exception:
            log = (folder / "log").read_text(errors="replace")
            print(f"The end of the log of '{name}':\n{log[-3000:]}", file=sys.stderr)
            raise


def _cpu_seconds(process: psutil.Process) -> float:
    spent = process.cpu_times()
    return spent.user + spent.system


def _stop(process: psutil.Popen) -> None:
    if process.poll() is not None:
        return
    process.terminate()
    try:
        process.wait(10)
    except psutil.TimeoutExpired:
        process.kill()
        process.wait()


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
