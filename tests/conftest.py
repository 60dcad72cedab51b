import logging
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from oddsmith.embedded import node

pytest_plugins = ["tests.brokers", "tests.browsers", "tests.demos"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
# Hypothesis also draws the literals of those of our modules that are loaded, and has no setting against it.
# A test's examples would depend on which tests its runner had run before.
providers.is_local_module_file = lambda path: False


# asyncio logs the errors of aiokafka's abandoned futures as they are collected. Python 3.11 parses source to
# print a traceback, and raises a SystemError if the collection interrupted another test's `ast.parse`.
logging.getLogger("asyncio").setLevel(logging.CRITICAL)

# A shell's background jobs ignore Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

SLOWEST = ("test_install.py", "test_fuzz.py", "test_faults.py", "test_learning.py")


def pytest_xdist_setupnodes():
    """The runners fill the cores, so the threads of numerical libraries would only spin."""
    os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_configure(config):
    """Each runner has ports of its own, apart from those that the commands under test pick."""
    runner = getattr(config, "workerinput", {"workerid": "gw0", "workercount": 1})
    node.PORTS = range(10000 + int(runner["workerid"].removeprefix("gw")), 20000, runner["workercount"])


def pytest_collection_modifyitems(items):
    """The slowest files go first and then those with a broker, so that all runners end together."""
    brokered = {item.path for item in items if item.get_closest_marker("kafka")}
    ranks = {name: rank for rank, name in enumerate(SLOWEST)}
    items.sort(key=lambda item: (ranks.get(item.path.name, len(ranks)), item.path not in brokered))


@pytest.fixture(scope="session", autouse=True)
def compiled_kernels(tmp_path_factory, worker_id):
    """Of runners that work side by side, the first compiles the kernels for all."""
    if worker_id != "master":
        done = tmp_path_factory.getbasetemp().parent / "compiled"
        with FileLock(f"{done}.lock"):
            if not done.exists():
                subprocess.run([sys.executable, "-m", "oddsmith.service.warming"], check=True)
                done.touch()


@pytest.fixture(scope="session")
def shared_data():
    """The real data sets, which are not ours to ship."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data sets are not beside the checkout")
    return folder
