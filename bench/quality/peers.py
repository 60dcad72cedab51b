"""The peers. Each gives the probabilities of a stream's second half, from the labels known by then."""

import base64
import math
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import mmh3
import numpy as np

from bench.quality.pipeline import pipeline
from bench.quality.rspamd import BAYES, rspamd
from bench.quality.stream import Stream, as_number

Contender = Callable[[Stream], np.ndarray]

VOWPAL_WABBIT_SETTINGS = (
    "",
    "-l 0.1",
    "--coin",
    "--ftrl --ftrl_alpha 0.1 --ftrl_beta 1 --l2 1",
    "--ftrl --ftrl_alpha 0.02 --ftrl_beta 1 -q ::",
    "-l 0.05 -q ::",
)
# Vowpal Wabbit tells namespaces apart by their first character alone.
_NAMESPACES = [chr(code) for code in range(33, 127) if chr(code) not in "|:"]


def peers_for(stream: Stream) -> dict[str, Contender]:
    if stream.silent:
        return {}
    if stream.kind == "mail":
        return {"bogofilter": bogofilter, "Rspamd's Bayes": rspamd_bayes}
    if stream.kind == "text":
        return {
            "TF-IDF logistic regression, default": tf_idf,
            "TF-IDF logistic regression, sublinear, C=100": partial(tf_idf, sublinear=True, c=100),
        }
    wabbits: dict[str, Contender] = {
        f"Vowpal Wabbit, {options or 'default'}": partial(vowpal_wabbit, options=options)
        for options in VOWPAL_WABBIT_SETTINGS
    }
    forests: dict[str, Contender] = {
        "LightGBM": lightgbm,
        "LightGBM, numbers as categories": partial(lightgbm, numeric=False),
    }
    if stream.classes > 2:
        return forests
    return {**wabbits, **forests, "Trees over linear models and counts": pipeline}


def vowpal_wabbit(stream: Stream, options: str) -> np.ndarray:
    """Each field has a namespace, and a number also gets a bucket for its size."""
    from vowpalwabbit import Workspace

    spaces = dict(zip(stream.fields, _NAMESPACES, strict=False))
    lines = [
        " ".join(f"|{spaces[f]} {_tokens(value)}" for f, value in event.items()) for event in stream.events
    ]
    signs = ["1 " if label == 1 else "-1 " for label in stream.labels.tolist()]
    learner = Workspace(f"--loss_function logistic --link logistic -b 22 --quiet {options}")
    probabilities = []
    for row, lessons in stream.lessons():
        for lesson in lessons:
            learner.learn(signs[lesson] + lines[lesson])
        if row >= stream.half:
            probabilities.append(learner.predict(lines[row]))
    learner.finish()
    return np.array(probabilities)


def lightgbm(stream: Stream, numeric: bool = True) -> np.ndarray:
    """Native categories, rate 0.05, and the rounds chosen on the newest tenth."""
    import lightgbm as lgb

    columns = [_column(stream, field, numeric) for field in stream.fields]
    table = np.column_stack([column for column, _ in columns])
    categories = [index for index, (_, is_category) in enumerate(columns) if is_category]
    many = {"objective": "multiclass", "num_class": stream.classes}
    options = {"learning_rate": 0.05, "num_threads": 1, "verbose": -1, "seed": 0}
    options |= {"objective": "binary"} if stream.classes == 2 else many

    def data(rows: np.ndarray, reference: lgb.Dataset | None = None) -> lgb.Dataset:
        return lgb.Dataset(table[rows], stream.labels[rows], reference, categorical_feature=categories)

    blocks = []
    for known, block in stream.refits():
        older, newest = np.split(known, [len(known) * 9 // 10])
        training, stop = data(older), lgb.early_stopping(30, verbose=False)
        trial = lgb.train(options, training, 2000, [data(newest, training)], callbacks=[stop])
        blocks.append(lgb.train(options, data(known), trial.best_iteration).predict(table[block]))
    return np.concatenate(blocks)


def tf_idf(stream: Stream, sublinear: bool = False, c: float = 1.0) -> np.ndarray:
    """The vocabulary, too, comes only from the rows that are learned from."""
    from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    counts = CountVectorizer().fit_transform([event.get("text", "") for event in stream.events])
    blocks = []
    for known, block in stream.refits():
        seen = counts[:, np.flatnonzero(counts[known].getnnz(axis=0))]
        model = make_pipeline(
            TfidfTransformer(sublinear_tf=sublinear), LogisticRegression(C=c, max_iter=1000)
        )
        blocks.append(model.fit(seen[known], stream.labels[known]).predict_proba(seen[block]))
    return np.concatenate(blocks)


def bogofilter(stream: Stream) -> np.ndarray:
    """Default settings, and taught every message."""
    messages = _messages(stream)
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{row}.eml") for row in range(len(messages))]
        for path, message in zip(paths, messages, strict=True):
            path.write_bytes(message)

        def run(flag: str, rows: list[int]) -> list[str]:
            command = ["bogofilter", "-C", "-d", folder, flag, "-B", *(str(paths[row]) for row in rows)]
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
            if done.returncode not in (0, 1, 2):  # Spam, ham and unsure.
                raise RuntimeError(f"bogofilter failed: {done.stderr}")
            return done.stdout.splitlines()

        probabilities, untaught = [], []
        for row, lessons in stream.lessons():
            untaught += lessons
            if row >= stream.half:
                for label, flag in enumerate(("-n", "-s")):
                    if rows := [each for each in untaught if stream.labels[each] == label]:
                        run(flag, rows)
                untaught = []
                probabilities.append(float(run("-TT", [row])[0].split()[-1]))
    return _squeezed(probabilities)


def rspamd_bayes(stream: Stream) -> np.ndarray:
    """Its classifier alone, taught every message. It gives no answer near even odds."""
    messages, probabilities = _messages(stream), []
    with rspamd(BAYES) as post:
        for row, lessons in stream.lessons():
            for lesson in lessons:
                post("/learnspam" if stream.labels[lesson] else "/learnham", messages[lesson])
            if row >= stream.half:
                symbols = post("/checkv2", messages[row])["symbols"]
                found = symbols.get("BAYES_SPAM") or symbols.get("BAYES_HAM") or {"options": ["50%"]}
                sure = float(found["options"][0].rstrip("%")) / 100
                probabilities.append(1 - sure if "BAYES_HAM" in symbols else sure)
    return _squeezed(probabilities)


def _messages(stream: Stream) -> list[bytes]:
    return [
        event["mail"].encode() if "mail" in event else base64.b64decode(event["mail_base64"])
        for event in stream.events
    ]


def _squeezed(probabilities: list[float]) -> np.ndarray:
    """A filter often answers exactly 0 or 1, and one such mistake would decide its whole log loss.

    A squeeze, unlike a clip, keeps the order.
    """
    return 1e-6 + (1 - 2e-6) * np.array(probabilities)


def _tokens(value: Any) -> str:
    name, number = f"v{mmh3.hash(str(value), signed=False):x}", as_number(value)
    if math.isnan(number):
        return name
    return f"{name} s{math.copysign(int(2 * math.log2(1 + abs(number))), number):.0f}"


def _column(stream: Stream, field: str, numeric: bool) -> tuple[np.ndarray, bool]:
    """Numbers if they are wanted and every value is one, and else codes of categories."""
    if numeric and (numbers := stream.numbers_of(field)) is not None:
        return numbers, False
    codes = stream.codes(field)
    return np.where(codes, codes - 1, np.nan), True
