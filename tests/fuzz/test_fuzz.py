import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def compiled_kernels():
    """There is no need to wait for the checkout's own."""


def test_mutated_input_stays_within_bounds():
    """In a process of its own, since the kernels are compiled anew with their checks."""
    command = [sys.executable, "-m", "tests.fuzz", "--rounds", "300"]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
