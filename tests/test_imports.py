"""What may import what, and what it may be called."""

import ast
import re
import sys
import tomllib
from collections import Counter
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]
CORE = ROOT / "core" / "oddsmith_core"
LAYERS = [
    *("kernels", "batches", "wire", "data", "features", "sketch", "maxent", "calibration", "importance"),
    *("judging", "model", "scoring", "joining", "training", "replay", "library", "__init__"),
]
"""The core's packages and modules. Each imports only those before it."""


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_each_layer_of_the_core_imports_only_those_before_it():
    for path in CORE.rglob("*.py"):
        own = path.relative_to(CORE).with_suffix("").parts[0]
        used = {name.split(".")[1] for name in imported_by(path) if name.startswith("oddsmith_core.")}
        assert used <= set(LAYERS[: LAYERS.index(own) + 1]), path


def test_the_core_knows_nothing_of_the_service():
    for path in CORE.rglob("*.py"):
        used = {name.split(".")[0] for name in imported_by(path)}
        assert not used & {"oddsmith", "asyncio", "aiokafka", "faust"}, path


def test_the_service_does_not_use_the_library():
    """It would load scikit-learn."""
    for path in (ROOT / "streams").rglob("*.py"):
        used = {name.split(".")[1] for name in imported_by(path) if name.startswith("oddsmith_core.")}
        assert used <= set(LAYERS[: LAYERS.index("library")]), path


def project_name(requirement):
    return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


def test_every_imported_package_is_declared():
    """The product's are among its dependencies and extras. Tests and benchmarks may also use the groups."""
    settings, projects = tomllib.loads((ROOT / "pyproject.toml").read_text()), packages_distributions()
    product = [settings["project"]["dependencies"], *settings["project"]["optional-dependencies"].values()]
    folders = "core", "streams", "tests", "bench", "tools", "docs", "examples"
    ours, undeclared = {"oddsmith", "oddsmith_core", *folders}, {}
    for folder in folders:
        lists = (
            product if folder in ("core", "streams") else [*product, *settings["dependency-groups"].values()]
        )
        declared = {project_name(requirement) for each in lists for requirement in each}
        # Each peer of the speed benchmark runs in an environment of its own.
        for path in set((ROOT / folder).rglob("*.py")) - set(ROOT.glob("bench/speed/peers/with_*.py")):
            for package in (
                {name.split(".")[0] for name in imported_by(path)} - ours - sys.stdlib_module_names
            ):
                # A package that is not installed is taken to have its project's name.
                if not declared & {*map(project_name, projects.get(package, [package]))}:
                    undeclared[package] = path
    assert not undeclared


def test_a_class_name_stands_for_one_class():
    names = Counter(
        node.name
        for folder in (CORE, ROOT / "streams")
        for path in folder.rglob("*.py")
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []
