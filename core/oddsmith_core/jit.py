"""How kernels are compiled: cached on disk, and free of the GIL so that a retrain never stalls scoring."""

import hashlib
import inspect
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile a free function over flat arrays. Arithmetic is strict, so NaN checks hold."""
    return _compile(function)


def inline(function: Function) -> Function:
    """Compile a small helper into its callers, which spares it the reference counting of arrays."""
    return _compile(function, forceinline=True)


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """numba's `intrinsic`, typed as kernels see it: they do not pass the definition's first argument."""
    return cast(Callable[..., Any], numba.extending.intrinsic(definition))


def _compile(function: Function, **options: Any) -> Function:
    compiled = numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function)
    # numba only watches a kernel's own file, and would keep stale code after a callee's file changed.
    compiled._cache._cache_file._source_stamp = _stamp(function.__module__)
    return cast(Function, compiled)


@cache
def _stamp(name: str) -> str:
    """A digest of a module's source and of every module of ours that it takes kernels from."""
    module = sys.modules[name]
    digest = hashlib.sha256(Path(inspect.getfile(module)).read_bytes())
    origins = {
        value.__name__ if inspect.ismodule(value) else value.__module__
        for value in vars(module).values()
        if inspect.ismodule(value) or inspect.isroutine(value) or numba.extending.is_jitted(value)
    }
    for origin in sorted(filter(None, origins - {name})):
        if origin.startswith(f"{__package__}."):
            digest.update(_stamp(origin).encode())
    return digest.hexdigest()
