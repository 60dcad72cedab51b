"""Real data as matrices and as lists of keys, from a folder of streams."""

import gzip
import re
from pathlib import Path
from typing import Any

import click
import numpy as np
import orjson
from pyarrow import csv
from sklearn import datasets
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import OneHotEncoder, StandardScaler

TEXTS = ("sms", "newsgroups")
TABLES = ("criteo", "avazu", "criteo_attribution", "installs")
BUNDLED = {"breast_cancer": datasets.load_breast_cancer, "digits": datasets.load_digits}

folder_argument = click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))


def texts(folder: Path, name: str) -> tuple[list[str], np.ndarray]:
    with gzip.open(folder / f"{name}.jsonl.gz") as lines:
        rows = [orjson.loads(line) for line in lines]
    return [row["text"] for row in rows], np.array([row["label"] for row in rows])


def table(folder: Path, name: str) -> tuple[dict[str, list[str]], np.ndarray]:
    columns = csv.read_csv(folder / f"{name}.csv.gz").to_pydict()
    labels = np.array(columns.pop("label"))
    return {field: list(map(str, values)) for field, values in columns.items() if "time" not in field}, labels


def matrix(folder: Path, name: str) -> tuple[Any, np.ndarray]:
    """TF-IDF for text, one column for each value of a table, and scikit-learn's own sets standardised."""
    if name in BUNDLED:
        inputs, labels = BUNDLED[name](return_X_y=True)
        return StandardScaler().fit_transform(inputs), labels
    if name in TEXTS:
        documents, labels = texts(folder, name)
        return TfidfVectorizer(min_df=2).fit_transform(documents), labels
    columns, labels = table(folder, name)
    return OneHotEncoder().fit_transform(np.array(list(columns.values())).T), labels


def keys(folder: Path, name: str) -> list[str]:
    """Every word of a text, or every `field=value` of a table, in order."""
    if name in TEXTS:
        return re.findall(r"\w+", " ".join(texts(folder, name)[0]).lower())
    columns, _ = table(folder, name)
    rows = zip(*columns.values(), strict=True)
    return [f"{field}={value}" for row in rows for field, value in zip(columns, row, strict=True)]
