"""What a user would write with scikit-learn: a forest for each field, and `permutation_importance`."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.inspection import permutation_importance

from bench.network.networks import Known


def importances(known: Known) -> dict[tuple[str, str], float]:
    cut = len(known.rows) * 7 // 10
    found = {}
    for place, target in enumerate(known.fields):
        inputs, truth = np.delete(known.rows, place, axis=1).astype(np.float32), known.rows[:, place]
        forest = RandomForestClassifier(30, min_samples_leaf=5, random_state=0).fit(inputs[:cut], truth[:cut])
        drops = permutation_importance(forest, inputs[cut:], truth[cut:], n_repeats=1, random_state=0)
        sources = (field for field in known.fields if field != target)
        found |= {(s, target): float(d) for s, d in zip(sources, drops.importances_mean, strict=True)}
    return found
