"""The project as others install it, outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.demos import call, demo
from tests.processes import survivors
from tests.service.workers import Service, clicks, trained_on

ROOT = Path(__file__).parents[2]

pytestmark = [
    pytest.mark.kafka,
    pytest.mark.skipif(not shutil.which("uv"), reason="uv is not installed"),
    pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is no git checkout"),
]


@pytest.fixture
def compiled_kernels():
    """There is no need to wait for the checkout's own."""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """What a commit of the work tree would hold."""
    folder = tmp_path_factory.mktemp("repository")
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0")
    for name in filter(lambda name: (ROOT / name).is_file(), names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    git = "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"
    for step in (["init"], ["add", "."], ["commit", "-m", "All"]):
        run(*git, *step, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository):
    run("uv", "build", cwd=repository)
    return next(repository.glob("dist/*.whl"))


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    """The tests share it, and with it the kernels that the first of them compiles."""
    run("uv", "venv", "--python", sys.executable, "venv", cwd=(folder := tmp_path_factory.mktemp("install")))
    return folder / "venv"


def install(venv, requirement):
    """The command, in an environment that holds nothing but what the requirement needs."""
    run("uv", "pip", "install", "--exact", "--python", venv, requirement, cwd=venv)
    return (venv / "bin/oddsmith",)


def test_the_demo_runs_from_a_new_install(wheel, venv, tmp_path):
    program = install(venv, f"oddsmith[embedded] @ {wheel.as_uri()}")
    with demo(tmp_path, "--events=3000", "--rate=3000", program=program) as running:
        running.playing().finished()
    assert "read 3,000 scored records" in running.summary
    assert survivors(running.children, seconds=0) == []


def test_an_install_from_git_is_the_same_as_one_from_the_wheel(repository, wheel, tmp_path):
    def installed(folder, url):
        options = "--no-deps", "--python", sys.executable, "--target", folder
        run("uv", "pip", "install", *options, f"oddsmith @ {url}", cwd=tmp_path)
        # The installer's own records say where the package came from.
        files = [*folder.glob("bin/*"), *folder.glob("*.dist-info/METADATA")]
        files += [path for name in ("oddsmith", "oddsmith_core") for path in (folder / name).rglob("*")]
        return {str(path.relative_to(folder)): path.read_bytes() for path in files if path.is_file()}

    from_git = installed(tmp_path / "git", f"git+{repository.as_uri()}")
    assert {"bin/oddsmith", "oddsmith/embedded/broker.lock", "oddsmith_core/wire.py"} < from_git.keys()
    assert from_git == installed(tmp_path / "wheel", wheel.as_uri())


def test_a_production_install_has_no_java_and_serves_with_no_kernel_left_to_compile(
    wheel, venv, kafka, tmp_path
):
    def kernels(log):
        return set(re.findall(r"\[cache] data (?:loaded from|saved to) '(.*?)'", log))

    program = install(venv, wheel)
    assert [path for name in ("java", "libjvm*", "*.jar", "jgo") for path in venv.rglob(name)] == []
    refused = subprocess.run([*program, "run", "--http=127.0.0.1:0"], capture_output=True, text=True)
    assert refused.returncode == 2
    assert "[embedded]" in refused.stderr

    options = {"cwd": tmp_path, "env": os.environ | {"NUMBA_DEBUG_CACHE": "1", "PYTHONUNBUFFERED": "1"}}
    warmed = run(venv / "bin/python", "-m", "oddsmith.service.warming", **options)  # As the image does.
    with Service(kafka.address, tmp_path, partitions=1) as service:
        worker = service.start(program=program, options=options)
        service.send(*clicks(0, 1000))
        worker.until(trained_on(1000))
        service.send(*clicks(1000, 1000))
        worker.until(trained_on(2000))
        assert "<svg" in worker.get("/")
        assert call(f"http://127.0.0.1:{worker.port}/score", {"site": "s1"}).json["model"]
    assert (used := kernels(worker.log.read_text()))
    assert used - kernels(warmed) == set()
