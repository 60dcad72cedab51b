"""Features, counts, models and the three parts of the service, with no I/O and no clock.

The names in `__all__` are for use as a library. Each is loaded when it is first asked for.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from oddsmith_core.library.count_sketch import CountSketch
    from oddsmith_core.library.factored import FactoredClassifier
    from oddsmith_core.library.maxent import MaxEntClassifier
    from oddsmith_core.library.normalized import NormalizedClassifier

__all__ = ["CountSketch", "FactoredClassifier", "MaxEntClassifier", "NormalizedClassifier"]
_HOMES = dict(zip(__all__, ["count_sketch", "factored", "maxent", "normalized"], strict=True))


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.library.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
