"""A running worker follows its files."""

import signal

import psutil

from tests.rig import error_kind, info, rpc, text, wait_for

FLAKY = {"tag": "t", "script": {"read": ["transient"]}}


def write_servers(rig, **settings):
    entries = {name: rig.server("notebook_server.py") | each for name, each in settings.items()}
    return rig.write("mcp.json", {"mcpServers": entries})


async def has_problem(bridge, words):
    async def has_it():
        return words in str((await bridge.health())["problems"])

    await wait_for(has_it)


async def test_only_the_servers_that_changed_are_touched(rig):
    rig.config('[bridge]\nkeep_listed = "1h"')
    worker = rig.worker(write_servers(rig, same={}, changed={}, removed={}))
    bridge = await rig.bridge().offers("same_read", "changed_read", "removed_read")
    for name in ("same", "changed"):
        await bridge.call(f"{name}_write", {"text": "kept"})
    held = [bridge.begin(f"{name}_write", {"until": "go"}) for name in ("changed", "removed")]
    await rig.noted(2, event="start", until="go")

    write_servers(rig, same={}, changed={"exclude": ["grow"]}, added={})
    await worker.logged("added added; changed changed; removed removed.")

    async def lists_the_new_ones():
        tools = await bridge.tools()
        return "added_read" in tools and not {"changed_grow", "removed_read"} & tools.keys()

    await wait_for(lists_the_new_ones)
    assert text(await bridge.call("same_read")) == "kept"
    afresh = await bridge.call("changed_read")
    assert text(afresh) == "" and "is gone" in str(afresh)

    rig.write("go", "")
    assert [text(await each) for each in held] == ["kept", ""]
    launched = [each["pid"] for each in rig.journal(event="launched")]
    await wait_for(lambda: sum(map(psutil.pid_exists, launched)) == 3)
    assert len(launched) == 5


async def test_a_call_waits_for_a_server_that_cannot_run_twice(rig):
    alone = rig.server("notebook_server.py", "alone")
    worker = rig.worker(write_servers(rig, notes=alone))
    bridge = await rig.bridge().offers("notes_read")
    write_servers(rig, notes=alone | {"priority": 1})
    await worker.logged("changed notes")
    assert text(await bridge.call("notes_read")) == ""
    await rig.noted(2, event="launched")
    assert "is down" not in worker.log


async def test_a_mistake_in_a_file_stops_nothing_that_runs(rig):
    rig.config("[tools.read]\nidempotent = true\nretries = 1\nbackoff = 0\nbreaker_failures = 0")
    worker = rig.worker("scripted.py", write_servers(rig, notes={}), env={"TOOLS": "read"})
    bridge = await rig.bridge().offers("read", "notes_read")
    await bridge.call("notes_write", {"text": "kept"})

    for mistake, words in [
        (lambda: rig.write("mcp.json", '{"mcpServers": {'), "Its servers stay as they were"),
        (lambda: write_servers(rig, notes={"lazy": "soon"}), "Its earlier entry goes on serving"),
        ((rig.folder / "mcp.json").unlink, "Cannot read"),
        (lambda: rig.config("[tools.read]\nburst = 3"), "burst needs a rate"),
        ((rig.folder / "toolbus.toml").unlink, "There is no file"),
    ]:
        mistake()
        await has_problem(bridge, words)
        assert text(await bridge.call("notes_read")) == "kept"
        assert info(await bridge.call("read", FLAKY))["attempts"] == 2

    write_servers(rig, notes={})
    rig.config("[tools.read]\nidempotent = true\nretries = 0\n[bus]\nmax_queued = 5")
    await worker.logged("retries: 1 -> 0")
    await worker.logged("the change to [bus] needs a restart")

    async def is_mended():
        attempts = info(await bridge.call("read", FLAKY))["attempts"]
        return attempts == 1 and not (await bridge.health())["problems"]

    await wait_for(is_mended)
    assert text(await bridge.call("notes_read")) == "kept"


async def test_a_config_that_appears_later_can_withhold_a_tool(rig):
    worker = rig.worker("scripted.py", env={"TOOLS": "read"})
    bridge = await rig.bridge().offers("read")
    rig.config('[tools.read]\nrisk = 4\nmax_wait = "1s"')
    await has_problem(bridge, "needs a sandbox")
    rig.config("[tools.read]\nremoved = true")
    await worker.logged("removed: None")

    async def is_unknown():
        return "error" in await rpc(bridge.url, "tools/call", {"name": "read"})

    await wait_for(is_unknown)
    assert not rig.journal()


async def test_sighup_reads_what_an_entry_refers_to(rig):
    rig.write("secrets.env", "TOKEN=old")
    worker = rig.worker(write_servers(rig, notes={"envFile": "secrets.env"}, other={}))
    bridge = await rig.bridge().offers("notes_read", "other_read")
    rig.write("secrets.env", "TOKEN=new")
    worker.popen.send_signal(signal.SIGHUP)
    await worker.logged("mcp.json: changed notes.")
    *_, last = await rig.noted(3, event="launched")
    assert psutil.Process(last["pid"]).environ()["TOKEN"] == "new"
    assert error_kind(await bridge.call("notes_read")) is None
    assert await worker.stop() == 0


async def offers_only(bridge, *names):
    async def does():
        return (await bridge.tools()).keys() == set(names)

    await wait_for(does)


async def test_a_hosts_other_file_counts_from_when_it_is_made_until_it_is_deleted(rig):
    file = rig.write(".mcp.json", {"mcpServers": {"notes": rig.server("notebook_server.py")}})
    rig.worker(file, env={"HOME": str(rig.folder / "home")})
    bridge = await rig.bridge().offers("notes_write")
    (rig.folder / ".claude").mkdir()
    other = rig.write(
        ".claude/settings.local.json", {"permissions": {"deny": ["mcp__notes__write"]}}
    )
    await offers_only(bridge, "notes_read", "notes_grow")
    other.unlink()
    await bridge.offers("notes_write")


async def test_a_second_entry_of_one_name_can_switch_its_server_off(rig):
    file = write_servers(rig, notes={})
    rig.worker(file)
    bridge = await rig.bridge().offers("notes_read")
    file.write_text(file.read_text()[:-2] + ', "notes": {"disabled": true}}}')
    await offers_only(bridge)
    await has_problem(bridge, "defined more than once")


async def test_a_worker_that_is_stopping_starts_no_server(rig):
    worker = rig.worker(file := write_servers(rig, notes={}))
    bridge = await rig.bridge().offers("notes_read")
    staying = rig.worker(file)
    held = bridge.begin("notes_write", {"until": "go"})
    (call,) = await rig.noted(event="start", until="go")
    if call["worker"] == staying.pid:
        worker, staying = staying, worker
    await bridge.sees_workers(2)
    worker.popen.terminate()
    await worker.logged("Stopping once the calls")
    write_servers(rig, notes={}, added={})
    await staying.logged("Serving added_")
    rig.write("go", "")
    assert not error_kind(await held) and await worker.ended() == 0
    assert "added" not in worker.log


async def test_pinned_calls_that_wait_for_their_turn_finish_on_the_server_that_is_replaced(rig):
    rig.config('[tools.notes_read]\npinned = true\nrate = "1/s"\nmax_wait = "30s"')
    worker = rig.worker(write_servers(rig, notes={}))
    bridge = await rig.bridge().offers("notes_read")
    calls = [bridge.begin("notes_read") for _ in range(4)]
    await rig.noted(event="start")
    write_servers(rig, notes={"priority": 1})
    await worker.logged("changed notes")
    assert [error_kind(await each) for each in calls] == [None] * 4
