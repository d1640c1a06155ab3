"""Running commands in a Python that lacks what Windows lacks."""

import json
import subprocess
import sys

from tests.rig import FIXTURES
from tests.rig.processes import clean_environment

SCRIPT = FIXTURES / "as_on_windows.py"
AWKWARD = "日本語 $HOME ~ *\r\nend"


def run(folder, *commands):
    command = [sys.executable, SCRIPT, json.dumps(commands)]
    done = subprocess.run(command, cwd=folder, env=clean_environment(), capture_output=True)
    return done.stdout.decode(), done.stderr.decode()
