"""The tests of backups on each nats-server and across them, with the one that has to wait."""

import asyncio
import json

import pytest

from tests.bus.maintenance.test_backup import *  # noqa: F403
from tests.bus.maintenance.test_backup import ANN, UNDER_WAY, keyed, starts
from tests.rig import error_kind, rpc
from tests.rig.clients import TASKS


@pytest.fixture(
    scope="module", params=["oldest to oldest", "oldest to current", "current to current"]
)
def nats_servers(request):
    return [f"nats-server-{each}" for each in request.param.split(" to ")]


async def test_a_call_that_was_running_or_queued_does_not_run_again(story):
    repeats = (keyed(story.bridge, tool, tag, story.gate) for tag, tool in UNDER_WAY.items())
    assert [error_kind(each) for each in await asyncio.gather(*repeats)] == ["outcome_unknown"] * 3
    assert [starts(story, tag) for tag in UNDER_WAY] == [1, 1, 1]
    asked = {"taskId": story.tasks[1]["taskId"], "_meta": TASKS}
    assert "outcome_unknown" in json.dumps(await rpc(story.bridge.url, "tasks/get", asked, ANN))
