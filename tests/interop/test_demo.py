"""`toolbus demo` shows what it says it does, and leaves nothing behind."""

import contextlib
import re
import signal
import sys

import click
import psutil
import pytest

from tests.rig import TOOLBUS, Process, free_port, wait_for
from tests.rig.services.collector import Collector
from toolbus_cli.demo import waterfall
from toolbus_cli.demo.receiver import Span


@pytest.fixture
def start(tmp_path):
    (tmp_path / "tmp").mkdir()
    started = []

    def start(command=(*TOOLBUS, "demo"), **env):
        env |= {"TMPDIR": str(tmp_path / "tmp"), "COLUMNS": "80"}
        started.append(Process(command, tmp_path / "demo.log", env, tmp_path))
        return started[-1]

    yield start
    for demo in started:
        demo.kill()


async def children(demo):
    """The demo's processes, once all have started."""
    await wait_for(lambda: "1. A burst" in demo.log or not demo.is_running, 90)
    assert demo.is_running, demo.log
    found = psutil.Process(demo.pid).children(recursive=True)
    shown = set(map(int, re.findall(r"pid (\d+)", demo.log)))
    assert len(shown) == 5
    assert shown <= {child.pid for child in found}
    return found


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


async def test_the_demo_shows_every_scene_whatever_the_users_settings(start, tmp_path):
    (tmp_path / "toolbus.toml").write_text("this is not TOML")
    nowhere = f"127.0.0.1:{free_port()}"
    with Collector() as users_collector:
        demo = start(
            TOOLBUS_NATS=f"nats://{nowhere}",
            TOOLBUS_CONFIG="missing.toml",
            OTEL_TRACES_SAMPLER="always_off",
            OTEL_PROPAGATORS="unknown",
            http_proxy=f"http://{nowhere}",
            **users_collector.env,
        )
        processes = await children(demo)
        assert await demo.ended(90) == 0, demo.log
    assert not users_collector.spans
    assert not any(map(is_alive, processes))
    assert not list((tmp_path / "tmp").iterdir())

    _, burst, retry, fallback, trace, kill, api, order = re.split(r"(?m)^\d\. ", demo.log)
    assert sum(map(int, re.findall(r"(\d+) starts", burst))) == 40
    assert float(re.search(r"40 calls succeeded, .* ([\d.]+) a second", burst)[1]) <= 10.5
    assert re.findall(r"attempt (\d)  (\w+)", retry) == [("1", "503"), ("2", "503"), ("3", "Sunny")]
    assert "from worker-3" in fallback
    assert "Served by search_cache, after 3 attempts" in fallback
    assert len(re.findall(r"├ execute_tool search +worker-[12] +[█▏]+ .* ms transient", trace)) == 2
    assert re.search(r"└ execute_tool search_cache +worker-3 +[█▏]", trace)
    assert "send search " in trace and "process search_cache " in trace
    assert f"{trace.count(' ms')} spans from 3 processes" in trace
    pid, victim = re.search(r"kill -9 (\d+) \((worker-\d)\)", kill).groups()
    assert re.search(rf"{victim} +pid {pid} ", demo.log)
    assert {victim, re.search(r"written by (\S+)", kill)[1]} == {"worker-1", "worker-2"}
    arrivals = list(map(float, re.findall(r"([\d.]+) s  GET /parcels/\d  in trace \w{32}", api)))
    assert len(arrivals) == 6 and arrivals[-1] >= 0.8
    assert re.search(r"└ GET /parcels/\{id\} +worker-3", api) and "6 of 6 requests carried" in api
    workers, tools = zip(*re.findall(r"(worker-\d) starts (\w+)", order), strict=True)
    assert tools == ("place_order", "charge", "place_order", "ship", "mail")
    pid = re.search(rf"starts charge\n.* kill -9 (\d+) \({workers[0]}\)", order)[1]
    assert re.search(rf"{workers[0]} +pid {pid} ", demo.log) and workers[0] not in workers[2:]
    assert "One teapot: paid, shipped and confirmed" in order
    assert "place_order 2, charge 1, ship 1, mail 1." in order
    assert demo.log.split()[-3:] == ["toolbus", "dev", "tools.py"]


async def test_ctrl_c_leaves_nothing_behind(start, tmp_path):
    demo = start()
    processes = await children(demo)
    demo.popen.send_signal(signal.SIGINT)

    assert await demo.ended() == 130, demo.log
    assert "Traceback" not in demo.log
    assert not any(map(is_alive, processes))
    assert not list((tmp_path / "tmp").iterdir())


# Cancelled just as an answer arrives, the SDK's client raises this in place of the cancellation.
BREAKS_WHEN_CANCELLED = """
import asyncio, signal, anyio
from toolbus_cli.demo import scenes, show

async def pace(stage):
    signal.raise_signal(signal.SIGINT)
    try:
        await asyncio.sleep(60)
    finally:
        raise anyio.BrokenResourceError

scenes.pace = pace
show.run_demo()
"""


async def test_ctrl_c_is_no_error_even_if_the_client_breaks_on_it(start):
    demo = start([sys.executable, "-c", BREAKS_WHEN_CANCELLED])

    assert await demo.ended(90) == 130, demo.log
    assert demo.log.endswith("Interrupted. Every process has been stopped.\n")


def test_bars_show_when_each_span_ran():
    spans = [
        Span("t", "c", "a", "send bus.call._7.two.0_0_0.any", "w", 5, 6, None),
        Span("t", "d", "b", "blink", "w", 4.4, 4.401, None),
        Span("t", "b", "a", "one", "w", 4, 5, "timeout"),
        Span("t", "a", "", "root", "b", 4, 6, None),
    ]
    assert [click.unstyle(line) for line in waterfall.draw(spans, 0)] == [
        "root       b ██████████ 2000 ms",
        "├ one      w █████      1000 ms timeout",
        "│ └ blink  w   ▏           1 ms",
        "└ send two w      █████ 1000 ms",
    ]
