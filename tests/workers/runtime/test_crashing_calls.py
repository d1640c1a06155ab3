"""A call ends the process that runs it, or raises what would."""

import asyncio
import signal
import socket

import pytest
import uvloop
from mcp.types import INTERNAL_ERROR

from tests.rig import error_kind, expect_traceback, info, rpc, text
from tests.rig.setups.neighbours import served_by, start, trouble_of
from toolbus_workers.runtime.containment.isolation import _Channel

SDK_FILE = """
import os
from mcp.server import MCPServer
server = MCPServer("deadly")

@server.tool(annotations={"readOnlyHint": True})
def crash() -> str:
    os._exit(7)

@server.tool(annotations={"readOnlyHint": True})
def leave(how: str) -> str:
    if how:
        raise {"KeyboardInterrupt": KeyboardInterrupt, "SystemExit": SystemExit}[how]
    return "stayed"
"""


def alive(workers):
    return [each for each in workers if each.is_running]


async def test_it_costs_two_workers_with_its_fallback_and_its_repeats(rig):
    rig.config("[tools.read]\nfallback = ['plain']")
    bridge, workers = await start(rig, 3)
    innocent = [bridge.begin("other_read", {"tag": f"{n}", "how": "wait"}) for n in range(3)]
    await rig.noted(3)
    deadly = bridge.begin("read", {"tag": "deadly", "how": "segfault"})
    await rig.noted(2, tag="deadly")
    rig.write("go", "")

    assert error_kind(await deadly) == "failed" and "Segmentation" in text(await deadly)
    assert [text(await call) for call in innocent] == ["0 open", "1 open", "2 open"]
    (survivor,) = alive(workers)
    call_id = info(await deadly)["id"]
    assert f"`toolbus dead show {call_id}`" in await trouble_of(rig, bridge, "read")
    assert "deadly" in (await rig.run("dead", "show", call_id, "--url", bridge.base))[1]
    letters = (await bridge.get("/admin/dead")).json()["dead_letters"]
    assert [each["id"] for each in letters] == [call_id]

    # A worker that starts later knows of it too.
    assert await survivor.stop() == 0
    await served_by(bridge, "plain", 0)
    heir = rig.worker("bad_neighbours.py")
    await served_by(bridge, "plain", 1)
    assert text(await bridge.call("read", {"tag": "harmless"})) == "harmless open"
    assert error_kind(await bridge.call("read", {"tag": "deadly", "how": "segfault"})) == "failed"
    assert heir.is_running and rig.journal(tag="harmless", pid=heir.pid)


@pytest.mark.interop
async def test_an_agent_that_gives_up_and_sends_it_again_kills_no_third(rig):
    bridge, workers = await start(rig, 3)
    first = bridge.begin("plain", {"tag": "deadly", "how": "exit"})
    await rig.noted(2)
    first.cancel()
    assert error_kind(await bridge.call("plain", {"tag": "deadly", "how": "exit"})) == "failed"
    assert len(alive(workers)) == 1


@pytest.mark.interop
async def test_a_deadly_write_that_is_sent_again_kills_no_second(rig):
    bridge, workers = await start(rig, 2)
    for sent in (1, 2):
        result = await bridge.call("write", {"tag": "deadly", "how": "exit"})
        assert error_kind(result) == "outcome_unknown"
        assert len(rig.journal()) == sent and len(alive(workers)) == 1
    assert info(result)["id"] in await trouble_of(rig, bridge, "write")


@pytest.mark.interop
async def test_one_that_holds_the_gil_freezes_no_third(rig):
    rig.config("[tools.read]\ntimeout = '2s'\nretries = 0")
    bridge, workers = await start(rig, 3)
    assert error_kind(await bridge.call("read", {"tag": "hog", "how": "gil"})) == "timeout"
    assert len({each["pid"] for each in rig.journal()} & {each.pid for each in workers}) == 2
    await served_by(bridge, "read", 1)


@pytest.mark.interop
@pytest.mark.parametrize("can_run_apart", [True, False])
async def test_a_call_that_loses_two_workers_by_chance_finishes(rig, can_run_apart):
    bridge, workers = await start(rig, 2)
    unlucky = bridge.begin("read", {"tag": "unlucky", "how": "wait"})
    for count in (1, 2):
        pid = (await rig.noted(count))[-1]["pid"]
        next(each for each in workers if each.pid == pid).kill()
    if not can_run_apart:
        expect_traceback("FileExistsError: ...")
    third = rig.worker("bad_neighbours.py", env={} if can_run_apart else {"ONE_COPY": "third"})
    rig.write("go", "")
    assert text(await unlucky) == "unlucky open"
    assert (rig.journal()[-1]["pid"] != third.pid) == can_run_apart


@pytest.mark.interop
async def test_a_tool_of_an_sdk_file_runs_apart_too(rig):
    workers = [rig.worker(rig.write("server.py", SDK_FILE)) for _ in range(3)]
    bridge = await rig.bridge().offers("crash")
    await served_by(bridge, "crash", 3)
    assert "exit status 7" in text(await bridge.call("crash"))
    assert len(alive(workers)) == 1


async def test_an_sdk_file_goes_on_after_its_tool_exits(rig):
    expect_traceback("RuntimeError: the tool raised ...")
    rig.worker(rig.write("server.py", SDK_FILE))
    bridge = await rig.bridge().offers("leave")
    for how in ("KeyboardInterrupt", "SystemExit"):
        params = {"name": "leave", "arguments": {"how": how}}
        assert (await rpc(bridge.url, "tools/call", params))["error"]["code"] == INTERNAL_ERROR
        assert text(await bridge.call("leave", {"how": ""})) == "stayed"


async def test_no_exception_ends_a_worker_but_ctrl_c_does(rig):
    rig.config("[tools.'*']\nbreaker_failures = 0")
    raised = [
        "KeyboardInterrupt",
        "SystemExit",
        "GeneratorExit",
        "BaseException",
        "BaseExceptionGroup",
    ]
    for each in ("KeyboardInterrupt", "SystemExit", "GeneratorExit", "BaseException"):
        expect_traceback(each)
    expect_traceback("BaseExceptionGroup: ...")
    expect_traceback("RuntimeError: the tool raised ...")
    bridge, (worker,) = await start(rig, 1)
    beside = bridge.begin("write", {"tag": "beside", "how": "wait"})
    await rig.noted()
    for how in raised:
        for tool, more in (("read", {}), ("read", {"spawn": True}), ("plain", {})):
            call = bridge.call(tool, {"tag": how, "how": how, **more})
            assert error_kind(await asyncio.wait_for(call, 20)) == "failed"
        assert len(rig.journal(tag=how)) == 3

    worker.popen.send_signal(signal.SIGINT)
    await worker.logged("Ctrl-C again")
    rig.write("go", "")
    assert text(await beside) == "beside open" and await worker.ended() == 0


def test_speaking_to_a_process_that_has_gone_fails_only_when_its_answer_is_due():
    async def speak():
        ours, theirs = socket.socketpair()
        channel = _Channel(*await asyncio.open_unix_connection(sock=ours))
        theirs.close()
        for _ in range(3):  # The first write closes the transport.
            await channel.send(None)
            await asyncio.sleep(0.01)
        with pytest.raises((EOFError, OSError)):
            await channel.receive()

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.run(speak())
