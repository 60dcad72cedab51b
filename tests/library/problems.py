import numpy as np
from scipy import sparse


def problem(classes, kind="dense", rows=300, seed=0):
    """Noisy labels. Inputs are dense and off centre, sparse with both signs, or all ones and zeros."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 12))
    if kind != "dense":
        X *= random.random(X.shape) < 0.25
    X = (X != 0) * 1.0 if kind == "ones" else X
    y = (X @ random.normal(size=(12, classes)) + random.gumbel(size=(rows, classes))).argmax(axis=1)
    return X + 3 if kind == "dense" else sparse.csr_array(X), y


def objective(model, X, y, l2=1.0):
    return -model.predict_log_proba(X)[np.arange(len(y)), y].sum() + l2 / 2 * (model.coef_**2).sum()
