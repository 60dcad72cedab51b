import gzip
import json

import numpy as np
import pytest
from click.testing import CliRunner
from sklearn.metrics import adjusted_rand_score, log_loss
from sklearn.preprocessing import OneHotEncoder

from examples import next_word
from oddsmith_core import FactoredClassifier, MaxEntClassifier
from tests.library.problems import problem


def planted(rows=12_000):
    """64 classes in 8 hidden groups. One field hints at the group, and another at the place within it."""
    random = np.random.default_rng(0)
    y = random.integers(64, size=rows)
    groups, places = np.divmod(random.permutation(64), 8)
    fields = [
        np.where(random.random(rows) < share, hint[y], random.integers(8, size=rows))
        for hint, share in ((groups, 0.9), (places, 0.3))
    ]
    return OneHotEncoder().fit_transform(np.column_stack(fields)), y, groups


def test_hidden_groups_are_found_and_predict_as_well_as_the_flat_model():
    X, y, groups = planted()
    factored, flat = (model.fit(X[::2], y[::2]) for model in (FactoredClassifier(), MaxEntClassifier()))
    assert adjusted_rand_score(groups, factored.groups_) > 0.8
    ours, theirs = (log_loss(y[1::2], model.predict_proba(X[1::2])) for model in (factored, flat))
    assert np.exp(ours - theirs) < 1.05


@pytest.mark.parametrize("groups", [1, 5])
def test_one_group_or_one_for_each_class_is_the_flat_model(groups):
    X, y = problem(5, "sparse")
    flat = MaxEntClassifier(tol=1e-12).fit(X, y).predict_proba(X)
    ours = FactoredClassifier(groups=groups, tol=1e-12).fit(X, y).predict_proba(X)
    assert ours == pytest.approx(flat, abs=1e-4)


def test_the_factors_multiply_to_a_distribution():
    X, y = problem(30)
    assert np.exp(FactoredClassifier().fit(X, y).decision_function(X)).sum(axis=1) == pytest.approx(1)


def test_with_no_features_it_gives_the_base_rates():
    y = np.repeat(range(5), range(1, 6))
    model = FactoredClassifier().fit(np.zeros((15, 2)), y)
    assert model.predict_proba([[0, 0]])[0] == pytest.approx(np.arange(1, 6) / 15)


def test_more_groups_than_classes_are_refused():
    with pytest.raises(ValueError, match="groups"):
        FactoredClassifier(groups=4).fit(*problem(3))


def test_the_example_learns_a_text_that_repeats(tmp_path):
    posts = tmp_path / "posts.jsonl.gz"
    posts.write_bytes(gzip.compress(json.dumps({"text": "one two three four five six " * 300}).encode()))
    result = CliRunner().invoke(next_word.main, [str(posts), "--examples", "1200", "--flat"])
    assert result.output.count("6 words, perplexity 1.0") == 2


@pytest.mark.real_data
def test_on_real_text_perplexity_is_within_five_percent_of_the_flat_model(shared_data):
    words = next_word.read_words(shared_data / "streams" / "newsgroups.jsonl.gz", 30_001)
    X, y = next_word.make_examples(words, 20_000, 400)
    ours, flat = (
        next_word.perplexity(model.fit(X[:20_000], y[:20_000]), X[20_000:], y[20_000:])
        for model in (FactoredClassifier(), MaxEntClassifier())
    )
    assert ours < 1.05 * flat
