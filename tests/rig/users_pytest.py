"""pytest as a user runs it, on a project of their own."""

import subprocess
import sys

from tests.rig.processes import clean_environment


def run_pytest(folder):
    """The exit status and the output, which has every thread's stack if a test hangs."""
    (scratch := folder / "scratch").mkdir()
    options = ["-p", "no:asyncio", "-p", "no:anyio", "-W", "error"]
    options += ["-o", "faulthandler_timeout=80", "-o", "faulthandler_exit_on_timeout=true"]
    # In the default place, pytest would end by deleting all that earlier runs have left there.
    options += ["--basetemp", folder / "base"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options],
        cwd=folder,
        env=clean_environment() | {"TMPDIR": str(scratch)},
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert not list(scratch.iterdir())
    return done.returncode, done.stdout + done.stderr
