"""What the held-out loss would rise by without a field: the one answer to which fields matter.

A model's log-odds are a sum of *terms*, one for each group of features and one for each cross. The trainer
knows groups but not fields, so it publishes the loss as a quadratic in the terms' scales (`figures_of`).
`rank` then takes out all the terms of a field at once, and rescales the others to make up for it, as Optimal
Brain Surgeon does for single weights. So a field's own features never stand in for each other.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oddsmith_core.features.derived.fields import source_field
from oddsmith_core.features.expansion import CYCLES

_MOST_TERMS = 512
_MOST_CORRELATED = 96
"""Past the largest so many, a term counts as independent of the others. That keeps a verdict small."""
_RIDGE = 1e-3
_SURE = 2.5
"""Standard errors from which a field counts as helping."""


@dataclass(frozen=True)
class Importance:
    fields: tuple[str, ...]
    """One, or the two of a cross."""
    strength: float
    """The rise in log loss for an example, in nats."""
    error: float
    """Its standard error."""

    @property
    def name(self) -> str:
        return " * ".join(self.fields)


@dataclass(frozen=True)
class Ranking:
    """Those that help, the strongest first. A field's figure includes its derived fields and its crosses."""

    fields: list[Importance]
    crosses: list[Importance]

    def as_json(self) -> dict[str, list[dict[str, Any]]]:
        def entry(each: Importance, **names: object) -> dict[str, Any]:
            return {**names, "name": each.name, "strength": each.strength, "standard_error": each.error}

        return {
            "fields": [entry(each, field=each.name) for each in self.fields],
            "crosses": [entry(each, fields=each.fields) for each in self.crosses],
        }


def figures_of(
    terms: Sequence[tuple[int, ...]],
    effects: np.ndarray,
    probabilities: np.ndarray,
    outcomes: np.ndarray,
    weights: np.ndarray,
) -> dict[str, Any]:
    """A verdict's `groups`, `crosses` and `correlations`, from rows that the model did not learn from.

    A term is one group, or the two of a cross, and may come more than once. `effects`, of the shape
    (outputs, rows, terms), is what each adds to the log-odds. `probabilities` and `outcomes` have the shape
    (outputs, rows).
    """
    shares = weights / weights.sum()
    hessians = shares * probabilities * (1 - probabilities) + 1e-30
    # The intercept would take over a term's mean.
    centred = effects - hessians[:, None] @ effects / hessians.sum(axis=1)[:, None, None]
    centred = centred.reshape(hessians.size, len(terms))
    residuals = (shares * (outcomes - probabilities)).ravel()
    gradients, variances = residuals @ centred, np.square(residuals) @ np.square(centred)
    scaled = centred * np.sqrt(hessians).reshape(-1, 1)
    curvatures = np.square(scaled).sum(axis=0)
    kept = np.argsort(-curvatures, kind="stable")[: min(_MOST_TERMS, np.count_nonzero(curvatures > 1e-12))]
    units = scaled[:, kept[:_MOST_CORRELATED]] / np.sqrt(curvatures[kept[:_MOST_CORRELATED]])

    figures: dict[str, Any] = {"groups": [], "crosses": []}
    for place, term in enumerate(kept.tolist()):
        groups, curvature = [*map(int, terms[term])], float(curvatures[term])
        entry = {
            **({"group": groups[0]} if len(groups) == 1 else {"groups": groups}),
            "strength": float(gradients[term]) + curvature / 2,
            "variance": float(variances[term]),
            "curvature": curvature,
            "place": place,
        }
        figures["groups" if len(groups) == 1 else "crosses"].append(entry)
    return figures | {"correlations": (units.T @ units)[np.tril_indices(units.shape[1], -1)].tolist()}


def rank(figures: Mapping[str, Any], names: Mapping[int, str]) -> Ranking:
    """The fields and crosses of a verdict's `figures`. `names` is `Reader.names`."""
    names = {cycle.group: cycle.name for cycle in CYCLES} | dict(names)
    entries = [*figures.get("groups", ()), *figures.get("crosses", ())]
    entries.sort(key=lambda entry: entry.get("place", 0))
    fields: dict[tuple[str, ...], list[int]] = defaultdict(list)
    crosses: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for place, entry in enumerate(entries):
        groups = entry.get("groups") or [entry["group"]]
        sources = sorted({source_field(names.get(group, f"#{group >> 2:06x}")) for group in groups})
        for source in sources:
            fields[source,].append(place)
        if len(sources) > 1:
            crosses[tuple(sources)].append(place)
    without = _ablation(entries, figures)

    def ranked(members: dict[tuple[str, ...], list[int]]) -> list[Importance]:
        found = (Importance(named, *without(np.array(places))) for named, places in members.items())
        return sorted(
            (each for each in found if each.strength > _SURE * each.error), key=lambda each: -each.strength
        )

    return Ranking(ranked(fields), ranked(crosses))


def _ablation(
    entries: Sequence[Mapping[str, Any]], figures: Mapping[str, Any]
) -> Callable[[np.ndarray], tuple[float, float]]:
    """A function from the places of some terms to the rise in loss without them, and its standard error.

    A verdict that has only strengths gives their sum.
    """
    strengths, variances, curvatures = (
        np.array([entry.get(key, 0.0) for entry in entries]) for key in ("strength", "variance", "curvature")
    )
    gradients, sizes = strengths - curvatures / 2, np.sqrt(curvatures)
    noise, correlations = 0.0, figures.get("correlations", [])
    if variances.any():
        # Gradients are measured on a sample. In the rest of the window they are taken to be 0, as the fit
        # intends. The sample's alone would be too noisy to show any but the strongest fields.
        sample_noise = variances.sum() / curvatures.sum()
        noise = min(sample_noise, 1 / figures.get("examples", 1))
        gradients *= noise / sample_noise
    count = int(np.ceil(np.sqrt(2 * len(correlations))))
    matrix = np.eye(len(entries))
    below = np.tril_indices(count, -1)
    matrix[below] = matrix.T[below] = correlations
    # Where scores are all but certain, the loss rises far faster than its curvature says. So the estimate
    # is stretched, until taking out every term costs all that the model saves.
    whole = sizes @ matrix @ sizes / 2
    saved = figures.get("base_log_loss", 0) - figures.get("log_loss", 0)
    excess = max(0.0, saved - whole) / whole**2 if whole else 0.0

    def without(places: np.ndarray) -> tuple[float, float]:
        others = np.setdiff1d(np.arange(count), places)
        shared = matrix[np.ix_(others, places)] @ sizes[places]
        made_up = np.linalg.solve(matrix[np.ix_(others, others)] + _RIDGE * np.eye(len(others)), shared)
        curvature = max(
            0.0, sizes[places] @ matrix[np.ix_(places, places)] @ sizes[places] - shared @ made_up
        )
        gradient = gradients[places].sum() - made_up @ (gradients[others] / sizes[others])
        stretch = 1 + excess * curvature / 2
        return float(stretch * (gradient + curvature / 2)), float(stretch * np.sqrt(curvature * noise))

    return without
