"""Two bridges, and a worker whose tools pay and note each step."""

import re

import pytest

from tests.rig import FIXTURES

CONFIG = """
[tools]
shell.on_cancel = "stop"
put = { idempotent = true, on_cancel = "finish" }
read.idempotent = true
one_at_a_time.concurrency = 1
forgetful.repeat_window = 0
brief.repeat_window = "500ms"
sign_soon.repeat_window = "1s"
retried = { backoff = "10ms" }
backed = { fallback = ["spare"] }
lookup = { idempotent = true, fallback = ["spare"] }
"""


@pytest.fixture(scope="module")
async def bridges(module_rig):
    module_rig.config(CONFIG)
    scripted = {"TOOLS": "retried backed lookup spare"}
    module_rig.worker("paying_tools.py", FIXTURES / "scripted.py", env=scripted)
    pair = [module_rig.bridge(), module_rig.bridge()]
    return [await each.offers("pay", "spare") for each in pair]


@pytest.fixture
def tag(request):
    return re.sub(r"\W", "_", request.node.name)


@pytest.fixture
def gated(tag):
    return {"tag": tag, "gate": True}


@pytest.fixture
def events(module_rig, tag):
    return lambda: [each["event"] for each in module_rig.journal(tag=tag)]
