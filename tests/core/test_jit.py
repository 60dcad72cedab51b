import os
import subprocess
import sys
from pathlib import Path
from shutil import copytree, ignore_patterns

import pytest

import oddsmith_core

PROGRAM = """
import numpy as np
from oddsmith_core.data.routing import by_shard
print(by_shard(np.arange(50, dtype=np.uint64), 4)[0].tolist(), sum(by_shard.stats.cache_hits.values()))
"""


@pytest.fixture
def copy(tmp_path):
    return copytree(
        Path(oddsmith_core.__file__).parent, tmp_path / "oddsmith_core", ignore=ignore_patterns("__pycache__")
    )


def run(folder, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"} | variables
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        check=True,
    )
    return *done.stdout.strip().rsplit(" ", 1), done.stderr


def test_a_cached_kernel_goes_stale_when_a_constant_of_another_module_changes(copy):
    order, hits, _ = run(copy.parent)
    assert hits == "0" and run(copy.parent)[:2] == (order, "1")
    source = copy / "kernels" / "mixing.py"
    source.write_text(source.read_text().replace("0xFF51AFD7ED558CCD", "0xFF51AFD7ED558CC1"))
    changed, hits, _ = run(copy.parent)
    assert hits == "0" and changed != order
    assert len([*copy.glob("__pycache__/kernels-*/*")]) == 1


def test_with_no_folder_to_write_in_kernels_are_compiled_and_it_says_so(copy):
    blocked = copy / "__pycache__"
    blocked.touch()
    _, hits, said = run(
        copy.parent, NUMBA_CACHE_DIR=str(blocked), XDG_CACHE_HOME=str(blocked), HOME=str(blocked)
    )
    assert hits == "0" and "NUMBA_CACHE_DIR" in said
