"""`toolbus batch` with long files."""

import asyncio
import json
import signal
import tracemalloc

import pytest

from tests.rig import text, wait_for
from tests.rig.setups.batches import Batch
from toolbus_cli.batch.calls_file import read_calls
from toolbus_cli.batch.state import State


@pytest.mark.timeout(600)
async def test_5000_writes_at_100_a_second_are_interrupted_twice_and_each_runs_once(rig):
    rig.config('[tools.write]\nrate = "100/s"')
    rig.worker("scripted.py", env={"TOOLS": "write"})
    bridge = await rig.bridge().offers("write")
    batch = Batch(rig, bridge, "many")
    batch.write(batch.lines("write", 5000))

    async def reaches(count):
        process = batch.start()

        def has_them():
            assert process.is_running, process.log
            return batch.output.exists() and batch.output.read_bytes().count(b"\n") >= count

        await wait_for(has_them, 240)
        return process

    first = await reaches(1000)
    first.popen.send_signal(signal.SIGINT)
    assert await first.ended() == 3 and "It was interrupted" in first.log
    assert 1000 <= len(batch.results) == batch.effects.total() < 5000

    second = await reaches(len(batch.results) + 1000)

    async def is_frozen_with_writes_that_have_no_result():
        second.thaw()
        await asyncio.sleep(0.1)
        second.freeze()
        await asyncio.sleep(0.3)
        return batch.effects.total() > len(batch.results)

    await wait_for(is_frozen_with_writes_that_have_no_result)
    second.kill()

    last = batch.start()
    assert await last.ended(300) == 0, last.log
    assert "Asking again, by key" in last.log and "5,000 of 5,000 succeeded" in last.log
    batch.assert_each_ran_once(5000)
    assert [text(each["result"]) for each in batch.results] == [
        f"write did many {n}" for n in range(5000)
    ]
    assert (await bridge.get("/admin/dead")).json()["dead_letters"] == []


def test_a_file_is_not_kept_in_memory(tmp_path):
    call = json.dumps({"tool": "write", "arguments": {"text": "x" * 2000}})
    (path := tmp_path / "calls.jsonl").write_text(f"{call}\n" * 5000)
    state = State()
    tracemalloc.start()
    try:
        state.add_lines(read_calls(path))
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 20
    finally:
        tracemalloc.stop()
    assert state.counts() == {None: 5000}
    state.close()
