"""How kernels are compiled: cached on disk, and free of the GIL so that a retrain never stalls scoring."""

import hashlib
import inspect
import sys
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile a free function over flat arrays. Arithmetic is strict, so NaN checks hold."""
    return _compile(function)


def bare_kernel(function: Function) -> Function:
    """Compile a kernel that allocates nothing, so it counts no references as it slices its arrays."""
    return _compile(function, _nrt=False)


def inline(function: Function) -> Function:
    """Compile a small helper into its callers, which spares it the reference counting of arrays."""
    return _compile(function, forceinline=True)


def unordered(function: Function) -> Function:
    """As `inline`, but sums may be taken in any order, so that loops take them by the vector."""
    return _compile(function, forceinline=True, fastmath={"reassoc", "contract", "nsz"})


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """numba's `intrinsic`, typed as kernels see it: they do not pass the definition's first argument."""
    return cast(Callable[..., Any], numba.extending.intrinsic(definition))


def _compile(function: Function, **options: Any) -> Function:
    compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
    compiled._cache = _Cache(function)
    return cast(Function, compiled)


class _Cache:
    """numba's cache on disk, opened only for the functions that are called."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._stamp = function, _stamp(function.__module__)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._opened, name)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba would first import all of its compiler, and SciPy. Compiled code needs only the allocator.
        rtsys.initialize(context)
        return self._opened._load_overload(signature, context)

    def save_overload(self, signature: Any, result: Any) -> None:
        # Nor does it need the globals of numba's own functions, whose modules would be imported for them.
        for environment in result._find_referenced_environments():
            if environment.globals["__name__"].startswith("numba.") and not environment.consts:
                del environment._memo[environment.env_name]
        self._opened.save_overload(signature, result)

    @cached_property
    def _opened(self) -> FunctionCache:
        opened = FunctionCache(self._function)
        # numba only watches a kernel's own file, and would keep stale code after a callee's file changed.
        opened._cache_file._source_stamp = self._stamp
        return opened


@cache
def _stamp(name: str) -> str:
    """A digest of a module's source and of every module of ours that it takes kernels or intrinsics from."""
    module = sys.modules[name]
    digest = hashlib.sha256(Path(inspect.getfile(module)).read_bytes())
    origins = {
        value.__name__ if inspect.ismodule(value) else value.__module__
        for value in vars(module).values()
        if inspect.ismodule(value) or inspect.isroutine(value) or hasattr(value, "__wrapped__")
    }
    for origin in sorted(filter(None, origins - {name})):
        if origin.startswith(f"{__package__}."):
            digest.update(_stamp(origin).encode())
    return digest.hexdigest()
