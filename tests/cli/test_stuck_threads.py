"""A target starts a thread that never ends. Python would wait for it at the end of a command."""

import pytest

TOOLS = '''
import threading
from toolbus_workers import Toolset
threading.Thread(target=threading.Event().wait).start()
tools = Toolset()

@tools.tool(read_only=True)
def greet() -> str:
    """Say hello to the user."""
    return "Hello."
'''


@pytest.mark.parametrize(
    ("command", "last_line", "status", "said"),
    [
        ("lint", "", 0, "Tools: 1."),
        ("lint", "1 / 0", 2, "ZeroDivisionError"),
        ("doctor", "1 / 0", 1, "ZeroDivisionError"),
        ("worker", "1 / 0", 1, "ZeroDivisionError"),
    ],
)
async def test_the_command_ends_with_its_own_status(rig, command, last_line, status, said):
    options = [] if command == "lint" else rig.options
    ended, out, err = await rig.run(command, rig.write("tools.py", TOOLS + last_line), *options)
    assert ended == status and said in out + err
