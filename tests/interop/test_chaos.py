"""Short chaos runs. `make chaos` is the long one."""

import subprocess
import sys

import pytest

from tests.chaos.history import AIMS
from tests.rig import ROOT

pytestmark = pytest.mark.timeout(400)


def chaos(folder, *args):
    command = [sys.executable, "-m", "tests.chaos", "--keep", folder, *args]
    with subprocess.Popen(
        command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as run:
        try:
            output, _ = run.communicate(timeout=360)
        finally:
            run.terminate()  # Unlike a kill, this lets it end its own processes.
    print(output)
    return run.returncode, output


@pytest.mark.parametrize("setup", ["single", "cluster"])
def test_the_promises_hold_under_faults(tmp_path, setup):
    """Eighteen faults are the two that open a run, and one of each kind."""
    status, output = chaos(tmp_path, "--setup", setup, "--calls", "800", "--faults", "18")
    assert status == 0, output
    assert f"{setup}: passed" in output
    for aim in AIMS:
        assert f"orders killed {aim}: " in output


def test_without_the_claim_a_write_starts_twice(tmp_path):
    size = ["--calls", "20", "--faults", "1"]
    status, output = chaos(tmp_path, "--setup", "single", *size, "--without-claim")
    assert status == 1, output
    assert "FOUND second start" in output
    assert "call-first (write) started in process" in output


def test_without_the_keys_of_its_steps_an_order_charges_twice(tmp_path):
    size = ["--calls", "2", "--faults", "1", "--kinds", "aimed-kill"]
    status, output = chaos(tmp_path, "--setup", "single", *size, "--without-step-keys")
    assert status == 1, output
    assert "FOUND second start" in output
    assert "(order) started charge in process" in output


def test_without_recognition_a_repeat_runs_again(tmp_path):
    size = ["--calls", "2", "--faults", "1"]
    status, output = chaos(tmp_path, "--setup", "single", *size, "--without-recognition")
    assert status == 1, output
    assert "FOUND repeat ran again" in output
    assert "call-impatient (write) started in process" in output
