"""What updates have changed in a model: they add keys at its end, and move few of its weights."""

from dataclasses import dataclass, replace

import numpy as np

from oddsmith_core.model.model import Model

_VARIANCE_TOLERANCE = 0.02
"""Every variance grows a little with each update, as old examples fade."""


@dataclass(frozen=True)
class Difference:
    part: Model
    """The later model, with only those keys that are new or have changed."""
    places: np.ndarray
    """Of those keys in the whole later model. They rise."""

    @classmethod
    def between(cls, base: Model, later: Model) -> "Difference | None":
        """None unless the `later` model's keys begin with those of the `base`."""
        old = slice(len(base.keys))
        if not np.array_equal(base.keys, later.keys[old]) or bool(base.variances) != bool(later.variances):
            return None
        changed, variances = np.ones(len(later.keys), np.bool_), later.variances
        changed[old] = (base.weights != later.weights[:, old]).any(axis=0)
        if base.variances and variances:
            changed[old] |= ~np.isclose(base.variances.known, variances.known[old], _VARIANCE_TOLERANCE, 0)
        changed[0] = True  # A model has at least one key.
        places = np.flatnonzero(changed).astype(np.uint32)
        variances = variances and replace(variances, known=variances.known[places])
        part = replace(later, keys=later.keys[places], weights=later.weights[:, places], variances=variances)
        return cls(part, places)

    def applied_to(self, base: Model) -> Model:
        part, length = self.part, max(len(base.keys), int(self.places[-1]) + 1)

        def whole(old: np.ndarray, changed: np.ndarray) -> np.ndarray:
            values = np.zeros((*old.shape[:-1], length), old.dtype)
            values[..., : len(base.keys)] = old
            values[..., self.places] = changed
            return values

        variances = part.variances
        if base.variances and variances:
            variances = replace(variances, known=whole(base.variances.known, variances.known))
        keys, weights = whole(base.keys, part.keys), whole(base.weights, part.weights)
        return replace(part, keys=keys, weights=weights, variances=variances)
