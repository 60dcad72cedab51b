"""How kernels are compiled: cached on disk, and free of the GIL so that a retrain never stalls scoring."""

import hashlib
import logging
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from platformdirs import user_cache_path

Function = TypeVar("Function", bound=Callable[..., Any])

_CORE = __name__.partition(".")[0]
_SETTING = threading.Lock()


def kernel(function: Function) -> Function:
    """Compile a free function over flat arrays. Arithmetic is strict, so NaN checks hold."""
    return compile_with(function)


def bare_kernel(function: Function) -> Function:
    """Compile a kernel that allocates nothing, so it counts no references as it slices its arrays."""
    return compile_with(function, _nrt=False)


def inline(function: Function) -> Function:
    """Compile a small helper into its callers, which spares it the reference counting of arrays."""
    return compile_with(function, forceinline=True)


def unordered(function: Function) -> Function:
    """As `inline`, but sums may be taken in any order, so that loops take them by the vector."""
    return compile_with(function, forceinline=True, fastmath={"reassoc", "contract", "nsz"})


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """numba's `intrinsic`, typed as kernels see it: they do not pass the definition's first argument."""
    return cast(Callable[..., Any], numba.extending.intrinsic(definition))


def compile_with(function: Function, **options: Any) -> Function:
    folder, config = cache_folder(function.__module__.partition(".")[0]), cast(Any, numba.config)
    # numba takes the folder as it decorates. Other programs' kernels keep their own.
    with _SETTING:
        usual, config.CACHE_DIR = config.CACHE_DIR, str(folder)
        try:
            return cast(
                Function, numba.njit(nogil=True, error_model="numpy", cache=bool(folder), **options)(function)
            )
        finally:
            config.CACHE_DIR = usual


@cache
def cache_folder(package: str) -> Path | None:
    """Where a package's kernels are kept, or None if nowhere can be written.

    numba only watches a kernel's own file, and would keep stale code after a callee or a constant changed. So
    the folder is named by a digest of all the sources, and those of earlier sources are removed.
    """
    root = Path(str(sys.modules[package].__file__)).parent
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    name = f"kernels-{hashlib.sha256(bytes(root)).hexdigest()[:12]}"
    for home in (*([Path(chosen)] if chosen else []), root / "__pycache__", user_cache_path("oddsmith")):
        folder = home / name / _digest(package)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError:
            continue
        for stale in set(folder.parent.iterdir()) - {folder}:
            shutil.rmtree(stale, ignore_errors=True)
        return folder
    if package == _CORE:
        logging.getLogger("oddsmith").warning(
            "No folder for compiled kernels can be written, so each start compiles for a minute or two. "
            "Set NUMBA_CACHE_DIR to one that can."
        )
    return None


@cache
def _digest(package: str) -> str:
    digest = hashlib.sha256(b"" if package == _CORE else _digest(_CORE).encode())
    for source in sorted(Path(str(sys.modules[package].__file__)).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]
