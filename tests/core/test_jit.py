import subprocess
import sys
from pathlib import Path
from shutil import copytree, ignore_patterns

import oddsmith_core


def test_kernels_are_compiled_anew_when_only_an_intrinsic_that_they_use_has_changed(tmp_path):
    copy = tmp_path / "oddsmith_core"
    copytree(Path(oddsmith_core.__file__).parent, copy, ignore=ignore_patterns("__pycache__"))
    program = "from oddsmith_core import jit, search; print(jit._stamp(search.__name__))"
    before = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)
    with (copy / "vectors.py").open("a") as source:
        source.write("# changed\n")
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path) != before
