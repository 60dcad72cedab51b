"""What a user would write with scikit-learn: a forest for each field, and `permutation_importance`.

python -m bench.network.peer FILE.csv REPEATS
"""

import csv
import json
import sys
from pathlib import Path

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.inspection import permutation_importance


def edges(path: Path, repeats: int) -> list[dict[str, str | float]]:
    with path.open() as file:
        fields, *cells = csv.reader(file)
    rows = np.array([np.unique(column, return_inverse=True)[1] for column in np.array(cells).T]).T
    cut = len(rows) * 7 // 10
    found: list[dict[str, str | float]] = []
    for place, target in enumerate(fields):
        inputs, truth = np.delete(rows, place, axis=1).astype(np.float32), rows[:, place]
        forest = RandomForestClassifier(30, min_samples_leaf=5, random_state=0).fit(inputs[:cut], truth[:cut])
        drops = permutation_importance(forest, inputs[cut:], truth[cut:], n_repeats=repeats, random_state=0)
        sources = (field for field in fields if field != target)
        found += [
            {"source": source, "target": target, "importance": drop}
            for source, drop in zip(sources, drops.importances_mean.tolist(), strict=True)
        ]
    return found


if __name__ == "__main__":
    print(json.dumps({"edges": edges(Path(sys.argv[1]), int(sys.argv[2]))}))
