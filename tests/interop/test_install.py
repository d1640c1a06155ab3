"""toolbus as a user gets it: in a fresh environment, away from the checkout, with no extras."""

import asyncio
import json
import shutil
import subprocess
import sys
import venv
from importlib.metadata import distributions
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from tests.rig import ROOT, Process, free_port, program
from tests.rig.builtin import write_all_families
from tests.rig.clients import http_client
from tests.rig.processes import clean_environment

PIP = [sys.executable, "-m", "pip"]

# The first test of each installation also waits for pip.
pytestmark = pytest.mark.timeout(600)


def run(*command, cwd, env=None, status=0):
    env = clean_environment() | (env or {})
    # Either could lead back to the checkout.
    env = {k: v for k, v in env.items() if k != "PYTHONPATH" and not k.startswith("GIT_")}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a commit, so that changes not yet committed are tested too."""
    copy, git = tmp_path_factory.mktemp("repository"), program("git")
    listed = run(git, "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    run(git, "init", cwd=copy)
    run(git, "add", ".", cwd=copy)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    run(git, *author, "commit", "--no-gpg-sign", "--message", "Copy", cwd=copy)
    return copy


@pytest.fixture(scope="module", params=["wheel", "git"])
def toolbus(request, repository, tmp_path_factory):
    """The installed command."""
    folder = tmp_path_factory.mktemp(request.param)
    source = f"git+{repository.as_uri()}"
    if request.param == "wheel":
        run(*PIP, "wheel", "--no-deps", repository, cwd=folder)
        (source,) = folder.glob("toolbus-*.whl")
    venv.create(folder / "venv", symlinks=True)
    python = folder / "venv/bin/python"
    # Under PYTHONDONTWRITEBYTECODE, every process would take seconds to start without bytecode.
    options = ["--compile", "--constraint", ROOT / "constraints.txt"]
    run(*PIP, "--python", python, "install", *options, source, cwd=folder)
    origin = run(python, "-c", "import toolbus_cli; print(toolbus_cli.__file__)", cwd=folder)
    assert Path(origin.strip()).is_relative_to(folder)
    yield python.with_name("toolbus")
    shutil.rmtree(folder / "venv")


@pytest.fixture(scope="module")
def doors(toolbus, tmp_path_factory):
    """The ways to reach a running `toolbus dev mcp.json`."""
    folder, port, nats_port = tmp_path_factory.mktemp("project"), free_port(), free_port()
    servers = {"time": {"command": program("mcp-server-time"), "args": ["--local-timezone=UTC"]}}
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    command = [toolbus, "dev", "mcp.json", "--port", port, "--nats-port", nats_port]
    dev = Process(command, folder / "dev.log", cwd=folder)
    try:
        asyncio.run(dev.logged(f"Its console is at http://127.0.0.1:{port}/ui"))
        arguments = ["bridge", "--stdio", "--nats", f"nats://127.0.0.1:{nats_port}"]
        yield {
            "http": f"http://127.0.0.1:{port}/mcp",
            "console": f"http://127.0.0.1:{port}/ui",
            "stdio": StdioServerParameters(command=str(toolbus), args=arguments, cwd=folder),
        }
        assert asyncio.run(dev.stop()) == 0, dev.log
    finally:
        dev.kill()


@pytest.mark.parametrize("transport", ["http", "stdio"])
@pytest.mark.parametrize(("mode", "version"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
async def test_the_official_client_reaches_a_real_server(doors, transport, mode, version):
    # Neither zone has daylight saving time.
    arguments = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    async with Client(doors[transport], mode=mode) as client:
        assert client.protocol_version == version
        names = {tool.name for tool in (await client.list_tools()).tools}
        result = await client.call_tool("time_convert_time", arguments)

    assert names == {"time_convert_time", "time_get_current_time"}
    assert not result.is_error
    assert json.loads(result.content[0].text)["target"]["datetime"].endswith("T21:00:00+09:00")
    assert result.meta["toolbus/call"]["served_by"] == "time_convert_time"


async def test_the_console_is_installed_whole(doors, toolbus):
    def files(folder):
        return {path.relative_to(folder) for path in folder.rglob("*")}

    (installed,) = toolbus.parents[1].glob("lib/*/site-packages/toolbus_bridge/admin/ui")
    assert files(installed) == files(ROOT / "bridge/toolbus_bridge/admin/ui")
    async with http_client(follow_redirects=True) as http:
        assert "main.js" in (await http.get(doors["console"])).text


def test_the_demo_needs_no_extra_and_no_checkout(toolbus, tmp_path):
    assert "The call outlived worker-" in run(toolbus, "demo", cwd=tmp_path)


def test_the_base_install_is_light(toolbus):
    (folder,) = toolbus.parents[1].glob("lib/*/site-packages")
    megabytes = {
        package.name: sum(file.size or 0 for file in package.files) / 1e6
        for package in distributions(path=[str(folder)])
    }
    assert "toolbus" in megabytes and len(megabytes) < 60, megabytes
    assert max(megabytes.values()) < 30, megabytes
    assert not {"playwright", "psycopg"} & megabytes.keys()


def test_the_built_in_tools_need_no_extra(toolbus, tmp_path):
    write_all_families(tmp_path)
    assert "Errors: 0." in run(toolbus, "lint", "builtin", cwd=tmp_path)


def test_a_missing_opentelemetry_package_is_named(toolbus, tmp_path):
    env = {
        "OTEL_PROPAGATORS": "b3,b3multi,jaeger,xray",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{free_port()}",
    }
    nats = ["--nats", f"nats://127.0.0.1:{free_port()}", "--timeout", "1"]
    report = run(toolbus, "doctor", *nats, cwd=tmp_path, env=env, status=1)
    propagators = ("propagator-b3", "propagator-jaeger", "propagator-aws-xray")
    for package in ("exporter-otlp-proto-grpc", *propagators):
        assert f"`pip install opentelemetry-{package}`" in report


@pytest.mark.parametrize(
    "system", ["x86_64-pc-windows-msvc", "aarch64-pc-windows-msvc", "aarch64-apple-darwin"]
)
def test_other_systems_have_a_wheel_of_every_dependency(system, tmp_path):
    # Unlike pip, uv reads environment markers as the other system would.
    install = [sys.executable, "-m", "uv", "pip", "install", "--python-platform", system]
    wanted = ["-r", ROOT / "pyproject.toml", "-c", ROOT / "constraints.txt"]
    run(*install, *wanted, "--only-binary", ":all:", "--target", tmp_path, cwd=tmp_path)
    names = {package.name for package in distributions(path=[str(tmp_path)])}
    assert "mcp" in names and ("uvloop" in names) == ("windows" not in system)
