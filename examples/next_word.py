"""Predict the next word among 5,000, with the classes factored into groups.

python examples/next_word.py                     # scikit-learn downloads the 20 Newsgroups posts
python examples/next_word.py posts.jsonl.gz      # or gzipped JSON Lines with a "text" field
python examples/next_word.py --flat              # also the flat model, which takes minutes
"""

import gzip
import json
import re
import time
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import click
import numpy as np
from sklearn.base import clone
from sklearn.datasets import fetch_20newsgroups
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import OneHotEncoder

from oddsmith_core import FactoredClassifier, MaxEntClassifier

OTHER = "<other>"


def read_words(path: Path | None, count: int) -> list[str]:
    """The first words of the posts, without their headers."""
    if path is None:
        posts = fetch_20newsgroups().data
    else:
        with gzip.open(path) as lines:
            posts = [json.loads(line)["text"] for line in lines]
    words: list[str] = []
    for post in posts:
        words += re.findall(r"[a-z']+", post.split("\n\n", 1)[-1].lower())
        if len(words) >= count:
            return words[:count]
    raise click.UsageError(
        f"The posts have {len(words):,} words, and {count:,} are needed. Lower --examples."
    )


def make_examples(words: list[str], training: int, vocabulary: int) -> tuple[Any, np.ndarray]:
    """Each word is a class, and the word before it is its feature. Rare words are all one."""
    known = dict(Counter(words[1 : training + 1]).most_common(vocabulary - 1))
    text = np.array([word if word in known else OTHER for word in words])
    return OneHotEncoder().fit_transform(text[:-1, None]), text[1:]


def perplexity(model: Any, X: Any, y: np.ndarray) -> float:
    places, total = np.searchsorted(model.classes_, y), 0.0
    for rows in np.array_split(np.arange(len(y)), len(y) // 1000 + 1):
        total += model.predict_log_proba(X[rows])[np.arange(len(rows)), places[rows]].sum()
    return float(np.exp(-total / len(y)))


def seconds_to_fit(model: Any, X: Any, y: np.ndarray) -> float:
    start = time.process_time()
    model.fit(X, y)
    return time.process_time() - start


def seconds_a_sweep(model: Any, X: Any, y: np.ndarray) -> float:
    """From two short fits that differ only in their number of sweeps, so that setting up cancels out."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        one, three = (seconds_to_fit(clone(model).set_params(max_iter=n, tol=0), X, y) for n in (1, 3))
    return (three - one) / 2


@click.command(help=__doc__)
@click.argument("posts", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--examples", default=60_000, show_default=True, help="To train on. A third as many are held out."
)
@click.option("--vocabulary", default=5000, show_default=True)
@click.option("--l2", default=1.0, show_default=True, help="The precision of the Gaussian prior.")
@click.option("--flat", is_flag=True, help="Compare with the flat model.")
def main(posts: Path | None, examples: int, vocabulary: int, l2: float, flat: bool) -> None:
    X, y = make_examples(read_words(posts, examples + examples // 3 + 1), examples, vocabulary)
    training, held_out = (X[:examples], y[:examples]), (X[examples:], y[examples:])
    models = {"factored": FactoredClassifier(l2)} | ({"flat": MaxEntClassifier(l2)} if flat else {})
    for name, model in models.items():
        seconds = seconds_to_fit(model, *training)
        print(
            f"{name}: {len(model.classes_):,} words, perplexity {perplexity(model, *held_out):.1f}, "
            f"{seconds:.1f} s to fit, {seconds_a_sweep(model, *training):.3f} s a sweep",
            flush=True,
        )


if __name__ == "__main__":
    main()
