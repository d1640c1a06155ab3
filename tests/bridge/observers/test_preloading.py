"""What bridges learn from the order of calls, and which servers they start for it."""

import random
import tracemalloc

from tests.rig import text, wait_for
from tests.rig.clients import http_client
from tests.rig.setups.confinement import as_, confined_rig
from tests.rig.setups.lazy_mounts import asleep, lazy, starts
from toolbus_bridge.observers import habits
from toolbus_bridge.observers.habits import Habits


def taught(tools, learner=None, caller="ann", session=""):
    learner = learner or Habits()
    for tool in tools:
        learner.note(caller, session, tool, 0.0)
    return learner


def test_a_habit_needs_three_counts_and_a_probability_over_the_threshold():
    assert taught("abab").likely_after("ann", "a") is None
    assert taught("ababab").likely_after("ann", "a") == "b"
    assert taught("acabacabab" * 20).likely_after("ann", "a") is None
    assert taught("acababab" * 20).likely_after("ann", "a") == "b"


def test_an_old_habit_gives_way_however_long_it_held():
    learner = taught("ab" * 1000)
    assert taught("ac" * 4, learner).likely_after("ann", "a") is None
    assert taught("ac" * 8, learner).likely_after("ann", "a") == "c"


def test_interleaved_sessions_and_callers_do_not_blur_each_other():
    agents = {("ann", "1"): "abc", ("ann", "2"): "xy", ("bob", "1"): "acb"}
    left = {agent: list(tools * 20) for agent, tools in agents.items()}
    learner, dice = Habits(), random.Random(1)
    while busy := [agent for agent in left if left[agent]]:
        agent = dice.choice(busy)
        learner.note(*agent, left[agent].pop(0), 0.0)
    assert [learner.likely_after("ann", tool) for tool in "abcxy"] == list("bcayx")
    assert [learner.likely_after("bob", tool) for tool in "acbx"] == [*"cba", None]


def test_a_tool_that_mostly_ends_the_work_predicts_nothing():
    learner = Habits()
    for hour, tools in enumerate(["ab", "a", "a"] * 10):
        for tool in tools:
            learner.note("ann", str(hour), tool, 3600.0 * hour)
    assert learner.likely_after("ann", "a") is None


def test_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(habits, "MAX_ENTRIES", 50)
    learner = Habits()
    tracemalloc.start()
    try:
        for number in range(2000):
            taught("ab", learner, caller=f"caller {number}")
            taught(["hub", f"tool {number}"], learner)
        assert tracemalloc.get_traced_memory()[0] < 100_000
    finally:
        tracemalloc.stop()


async def test_checks_run_on_a_lazy_server_and_teach_no_habit(rig):
    examples = "examples = [{ request = 'Work.', arguments = {} }]"
    rig.config(f"[bridge]\npreload = true\n[tools.'*_work']\n{examples}")
    servers = {name: lazy(rig, name) for name in ("first", "then")}
    rig.worker(rig.write("mcp.json", {"mcpServers": servers}))
    bridge = await rig.bridge().offers("first_work", "then_work")
    flags = {"side_effects": True, "examples_only": True}
    await asleep(rig, "first", "then")
    async with http_client() as http:
        for tool in ("first_work", "then_work") * 4:
            checked = await http.post(f"{bridge.base}/admin/checks/{tool}", params=flags)
            assert checked.json()["report"]["status"] == "passed"
    await asleep(rig, "first", "then")
    before = starts(rig, "then")
    await bridge.call("first_work")
    await asleep(rig, "first")
    assert starts(rig, "then") == before


async def test_bridges_learn_together_and_warm_every_confined_worker(tmp_path):
    with confined_rig(tmp_path, "nats-server") as rig:
        first = {"shelf": lazy(rig, "first", prefix="shop_first")}
        then = {"shelf-annex": lazy(rig, "then", prefix="shop_then")}
        workers = [
            rig.worker(rig.write(name, {"mcpServers": servers}), env=as_("shop"))
            for name, servers in (("both.json", first | then), ("then.json", then))
        ]
        config = (rig.folder / "toolbus.toml").read_text() + "[bridge]\npreload = true\n"
        preload = ("--config", rig.write("preload.toml", config))
        one, other, plain = (
            rig.bridge(*args, env=as_("bridge")) for args in (preload, preload, ())
        )
        for worker in workers:
            await worker.logged("shop_then_work")
        for bridge in (one, other, plain):
            await bridge.offers("shop_first_work", "shop_then_work")

        # Neither of the bridges that preload serves both steps.
        for begins, goes_on in [(one, other), (plain, plain)] * 3:
            await begins.call("shop_first_work")
            await goes_on.call("shop_then_work")
        await asleep(rig, "first", "then")
        before = starts(rig, "then")

        assert text(await plain.call("shop_first_work")) == "first"
        await asleep(rig, "first")
        assert starts(rig, "then") == before

        assert text(await one.call("shop_first_work")) == "first"

        def woken_by():
            return {each["worker"] for each in rig.journal(event="up", server="then")[before:]}

        await wait_for(lambda: woken_by() == {worker.pid for worker in workers})
        await asleep(rig, "first", "then")
        assert len(rig.journal(event="call", server="then")) == 6
        assert not any("NATS denies" in each.log for each in rig.processes)
