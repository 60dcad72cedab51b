import subprocess
import sys
from dataclasses import replace

import numpy as np
import orjson
import pytest

from oddsmith_core import wire
from oddsmith_core.data.config import Schema
from oddsmith_core.scoring.scored import Scored
from tests.core.records import batch
from tests.core.streams import Bench, clicks, names, replayed, stream_of


@pytest.fixture(scope="module")
def replay():
    """Trained on sites that turn good and bad in bursts, which only the live counts can follow."""
    random = np.random.default_rng(0)
    site, price = random.integers(0, 5, 20_000), np.exp(random.normal(0, 1, 20_000)).round(2)
    bursts = random.normal(0, 1, (20, 5))[np.arange(20_000) // 1000, site]
    word = random.integers(0, 2, 20_000)
    text = np.where(word, "a secret offer", "a plain note")
    stream = stream_of({"site": names(site), "price": price, "text": text}, bursts + np.log(price) + 3 * word)
    _, replay = replayed(stream)
    assert replay.verdicts[-1].figures["second_stage"]
    return replay


def records(scorer, *events):
    values = batch(*events)
    read = scorer.reader.events(values)[0]
    return [orjson.loads(each) for each in scorer.records(read, scorer.score(read, 0.0), values).to_bytes()]


def test_before_the_first_model_every_figure_is_null():
    assert records(Bench(Schema(passed=("tenant",))).scorer, {"id": "a", "tenant": "x"}) == [
        {"id": "a", "tenant": "x", "probability": None, "percentile": None, "score": None, "model": None}
    ]
    (many,) = records(Bench(classes=("a", "b", "c"), reasons=2).scorer, {"id": 1})
    assert (many["probabilities"], many["class"], many["reasons"]) == (None, None, [])


def test_records_hold_the_figures_exactly_even_where_a_batch_spans_the_first_model():
    bench, stream = Bench(false_positive_rate=0.3).add(clicks(2000)), clicks(200, seed=1)
    before = bench.score(stream[:50])
    bench.retrain()
    scored = Scored.concatenate([before, bench.score(stream[50:])])
    events = bench.scorer.reader.events(stream.events)[0]
    found = [orjson.loads(each) for each in bench.scorer.records(events, scored, stream.events).to_bytes()]
    assert [each["model"] for each in found] == [None] * 50 + [1] * 150
    assert [each["probability"] for each in found[50:]] == scored.probabilities[50:].tolist()
    assert [each["score"] for each in found[50:]] == scored.scores[50:].tolist()
    assert [each["flag"] for each in found] == [None] * 50 + scored.flags[50:].tolist()
    assert 0 < scored.flags.sum() < 150


def test_with_many_classes_a_record_names_the_likeliest():
    classes, kind = ('say "a"', "b,]", "ç"), np.arange(600) % 3
    bench = Bench(classes=classes)
    bench.add(
        replace(stream_of({"kind": names(kind)}, np.zeros(600)), labels=kind.astype(np.int16))
    ).retrain()
    bench.scorer.predictor = bench.trainer.predictor
    for name, record in zip(
        classes, records(bench.scorer, *[{"kind": f"v{i}"} for i in range(3)]), strict=True
    ):
        assert record["class"] == name
        assert tuple(record["probabilities"]) == classes
        assert record["probability"] == record["probabilities"][name] > 0.9


@pytest.mark.parametrize("top", [1, 3, 9])
def test_a_record_can_give_the_likeliest_classes_alone(top):
    bench, kind = Bench(classes=tuple("abcde")), np.arange(1000) % 5
    labels = np.where(np.arange(1000) % 7, kind, np.arange(1000) % 3).astype(np.int16)
    bench.add(replace(stream_of({"kind": names(kind)}, np.zeros(1000)), labels=labels)).retrain()
    bench.scorer.predictor, events = bench.trainer.predictor, [{"kind": f"v{i}"} for i in range(6)]
    whole = records(bench.scorer, *events)
    bench.scorer.config = replace(bench.scorer.config, top_classes=top)
    for full, short in zip(whole, records(bench.scorer, *events), strict=True):
        ranked = sorted(full.pop("probabilities").items(), key=lambda each: -each[1])
        assert list(short.pop("probabilities").items()) == ranked[:top]
        assert short == full


def test_probability_keeps_the_order_of_the_score_with_stale_counts_too(replay):
    events = [{"site": f"v{i % 5}", "price": 1.3**i, "text": "a plain note"} for i in range(-20, 20)]
    read = replay.reader.events(batch(*events))[0]
    fresh, stale = (replay.scorer.score(read, 20_000.0, stale) for stale in (False, True))
    both = Scored.concatenate([fresh, stale])
    order = both.scores.argsort()
    assert (fresh.probabilities != stale.probabilities).all()
    assert (np.sign(np.diff(both.probabilities[order])) == np.sign(np.diff(both.scores[order]))).all()


def test_an_event_scores_the_same_alone_as_among_others(replay):
    events = [{"site": f"v{i}", "price": i + 0.5, "text": "a secret note"} for i in range(7)] + [{}]
    together = [each["probability"] for each in records(replay.scorer, *events)]
    assert together == [records(replay.scorer, event)[0]["probability"] for event in events]


def test_reasons_name_the_features_that_moved_the_score_most(replay):
    event = orjson.dumps({"site": "v1", "price": 0.12, "text": "a secret offer", "unknown": "x"})
    reasons = replay.scorer.explain(event, 20_000.0, 50)["reasons"]
    assert (reasons[0]["field"], reasons[0]["value"]) == ("price", "0.12") and reasons[0]["effect"] < -1
    assert next(each["effect"] for each in reasons if each["value"] == "secret") > 0
    sizes = [abs(each["effect"]) for each in reasons]
    assert sizes == sorted(sizes, reverse=True)
    assert len(replay.scorer.explain(event, 20_000.0, 2)["reasons"]) == 2
    with pytest.raises(ValueError, match="JSON"):
        replay.scorer.explain(b"{", 0.0, 2)


def test_a_model_holds_no_text_and_scores_the_same_in_another_process(replay, tmp_path):
    stored = wire.encode(replay.trainer.live)
    assert b"secret" not in stored and b"price" not in stored
    (tmp_path / "model").write_bytes(stored)
    event = {"site": "v1", "price": 2, "text": "a secret offer"}
    program = f"""
import sys
import numpy as np
from oddsmith_core import wire
from oddsmith_core.data.config import Schema
from oddsmith_core.features.reader import Reader
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.model.model import Model
from oddsmith_core.model.predict import Predictor
loaded = Predictor(wire.decode(open(sys.argv[1], "rb").read(), Model))
events, _ = Reader(Schema()).events(Ragged.from_bytes([{orjson.dumps(event)}]))
print(loaded.predict(events.features, np.zeros(1), None).probabilities.item())
"""
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path / "model"])
    here = replay.scorer.score(replay.reader.events(batch(event))[0], 0.0, stale=True).probabilities
    assert float(printed) == here.item()
