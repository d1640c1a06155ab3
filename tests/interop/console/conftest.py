"""An operator uses the console in a real Chromium, against a live bus."""

import pytest

from tests.rig.browser import chromium, console_of
from tests.rig.setups.console import CONFIG, SCRIPTED


@pytest.fixture(scope="module")
async def browser():
    async with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
async def bridge(module_rig):
    module_rig.config(CONFIG)
    module_rig.worker("scripted.py", env={"TOOLS": " ".join(SCRIPTED)})
    module_rig.worker("observed/console_tools.py")
    return await module_rig.bridge(token="root").offers(*SCRIPTED, "order", "marked_up")


@pytest.fixture
async def console(browser, bridge):
    async with console_of(browser, bridge, "root") as console:
        yield console
