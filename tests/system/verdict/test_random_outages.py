"""Random faults on a real bus: whenever calls are refused, nothing may say that it is healthy.

OUTAGE_SEED chooses the faults, and OUTAGE_ROUNDS how many there are.
"""

import asyncio
import contextlib
import json
import math
import os
import random
from dataclasses import dataclass
from typing import Any

import pytest

from tests.rig import error_kind, wait_for
from tests.rig.setups.limited import limited_rig
from tests.rig.setups.outages import (
    NEIGHBOUR,
    TWO_ACCOUNTS,
    empty_broker,
    fill_broker,
    order,
    status,
    verdict,
)

SEED = int(os.environ.get("OUTAGE_SEED", "1"))
ROUNDS = int(os.environ.get("OUTAGE_ROUNDS", "3"))
TOOLS = {"left": "mail post", "right": "search"}
NAMES = " ".join(TOOLS.values()).split()
CONFIG = """
bridge.keep_listed = "1s"
[tools."*"]
max_wait = "1s"
retries = 0
"""


@dataclass
class Stage:
    rig: Any
    bridges: list
    workers: list
    chance: random.Random

    async def probe(self, tag):
        """Call every tool through every bridge. Returns how each call that got no answer ended."""
        meta = {"toolbus/deadline-seconds": 3}
        calls = (e.call(tool, {"tag": tag}, meta) for e in self.bridges for tool in NAMES)
        return [error_kind(each) for each in await asyncio.gather(*calls) if each["isError"]]

    async def opinions(self):
        """Whether the overview's verdict, and `toolbus status`, take the bus for healthy."""
        shown = await verdict(self.chance.choice(self.bridges))
        code, out = await status(self.rig, self.chance.choice(self.bridges), "--json")
        return shown["healthy"], code == 0 or (code == 3 and json.loads(out)["healthy"])

    async def drop_letters(self):
        """A new one fires an alert for five minutes, unless an operator sees to it."""
        listed = await self.bridges[0].get("/admin/dead")
        for letter in listed.json()["dead_letters"] if listed.is_success else ():
            await order(self.bridges[0], "DELETE", f"dead/{letter['id']}")


@contextlib.asynccontextmanager
async def killed_worker(stage):
    (worker := stage.chance.choice(stage.workers)).kill()
    await stage.bridges[0].sees_workers(1)
    yield
    worker.start()


@contextlib.asynccontextmanager
async def stopped_worker(stage):
    await (worker := stage.chance.choice(stage.workers)).stop()
    yield
    worker.start()


@contextlib.asynccontextmanager
async def frozen_worker(stage):
    (worker := stage.chance.choice(stage.workers)).freeze()
    yield
    worker.thaw()


@contextlib.asynccontextmanager
async def paused_tool(stage):
    await order(stage.bridges[0], "POST", f"tools/{(tool := stage.chance.choice(NAMES))}/pause")
    yield
    await order(stage.bridges[0], "POST", f"tools/{tool}/resume")


@contextlib.asynccontextmanager
async def full_broker(stage):
    await fill_broker(stage.rig, **NEIGHBOUR)
    yield
    await empty_broker(stage.rig, **NEIGHBOUR)


@contextlib.asynccontextmanager
async def killed_broker(stage):
    stage.rig.broker.kill()
    yield
    stage.rig.broker.start()


FAULTS = [killed_worker, stopped_worker, frozen_worker, paused_tool, full_broker, killed_broker]


@pytest.mark.timeout(60 + 150 * ROUNDS)
async def test_the_bus_is_called_healthy_only_while_it_answers(tmp_path):
    chance = random.Random(SEED)
    async with limited_rig(tmp_path, "nats-server", TWO_ACCOUNTS, "max_file_store: 16MB") as rig:
        rig.config(CONFIG)
        workers = [rig.worker("scripted.py", env={"TOOLS": each}) for each in TOOLS.values()]
        bridges = [await rig.bridge().offers(*NAMES) for _ in range(2)]
        stage = Stage(rig, bridges, workers, random.Random(SEED))
        tags = map(str, range(10**6))

        async def has_recovered():
            if await stage.probe(next(tags)):
                return False
            await stage.drop_letters()
            return all([(await verdict(each))["level"] == "ok" for each in bridges])

        await wait_for(has_recovered)
        for fault in chance.sample(FAULTS * math.ceil(ROUNDS / len(FAULTS)), ROUNDS):
            print(f"Seed {SEED} stages {fault.__name__}.")
            async with fault(stage):
                refused = await wait_for(lambda: stage.probe(next(tags)))
                # Those letters' alert would give `status` its exit status by luck.
                with contextlib.suppress(AssertionError):
                    await stage.drop_letters()
                assert await stage.opinions() == (False, False), (fault.__name__, refused)
            await wait_for(has_recovered, 150)
            assert await stage.opinions() == (True, True), fault.__name__
