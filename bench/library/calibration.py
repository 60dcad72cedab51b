"""`NormalizedClassifier` beside `CalibratedClassifierCV`: `python -m bench.library.calibration FOLDER`."""

from pathlib import Path
from typing import Any

import click
import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

from bench.library import data
from bench.library.timing import print_head, print_row
from oddsmith_core import NormalizedClassifier

SETS = ("sms", "avazu", "criteo_attribution", "breast_cancer", "digits")
_MOST_ROWS = 4000
_FOLDS = 7


def classifiers(dense: bool) -> dict[str, Any]:
    return {
        "linear SVM": LinearSVC(random_state=0),
        "naive Bayes": GaussianNB() if dense else MultinomialNB(),
        "forest": RandomForestClassifier(30, random_state=0),
    }


def losses(classifier: Any, inputs: Any, labels: np.ndarray, splits: int) -> np.ndarray:
    """Held-out log loss with sigmoid, with isotonic, ours, and ours with one copy, over random splits."""
    models = [CalibratedClassifierCV(classifier, method=way, cv=_FOLDS) for way in ("sigmoid", "isotonic")]
    models += [NormalizedClassifier(classifier, _FOLDS, ensemble=ensemble) for ensemble in (True, False)]
    half = len(labels) // 2
    splitter = StratifiedShuffleSplit(
        splits, train_size=min(half, _MOST_ROWS), test_size=half, random_state=0
    )
    found = [
        [
            log_loss(labels[test], m.fit(inputs[train], labels[train]).predict_proba(inputs[test]))
            for m in models
        ]
        for train, test in splitter.split(inputs, labels)
    ]
    return np.mean(found, axis=0)


@click.command(help=__doc__)
@data.folder_argument
@click.option("--set", "names", multiple=True, default=SETS, help="Only this data set.")
@click.option("--splits", default=3, show_default=True)
def main(folder: Path, names: tuple[str, ...], splits: int) -> None:
    print_head(
        "Data", "Classifier", "Sigmoid", "Isotonic", "Ours", "`ensemble=False`", "Ours over the better"
    )
    for name in names:
        inputs, labels = data.matrix(folder, name)
        for kind, classifier in classifiers(name in data.BUNDLED).items():
            with threadpool_limits(1):
                found = losses(classifier, inputs, labels, splits)
            print_row(name, kind, *[f"{loss:.4f}" for loss in found], f"{found[2] / found[:2].min():.3f}")


if __name__ == "__main__":
    main()
