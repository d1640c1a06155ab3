"""`toolbus call`."""

import subprocess

import pytest

from tests.rig import TOOLBUS
from tests.rig.processes import clean_environment


@pytest.fixture(scope="module")
async def bridge(module_rig):
    module_rig.worker("scripted.py", env={"TOOLS": "search"})
    return await module_rig.bridge().offers("search")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_arguments_are_read_as_windows_saves_them(bridge, encoding):
    command = [*TOOLBUS, "call", "search", "-", "--url", bridge.url]
    arguments = '{"tag": "é"}\r\n'.encode(encoding)
    done = subprocess.run(command, input=arguments, env=clean_environment(), capture_output=True)
    assert done.stdout.decode() == "search did é\n", done.stderr
