"""Real clicks and real mail through the running service, with labels on their own topic."""

import csv
import gzip
import json

import pytest
from sklearn.metrics import roc_auc_score

from tests.service.workers import Service

pytestmark = [pytest.mark.kafka, pytest.mark.real_data]


def rows_of(file):
    with gzip.open(file, "rt", encoding="utf-8") as lines:
        rows = csv.DictReader(lines) if ".csv" in file.suffixes else map(json.loads, lines)
        return [row | {"id": number} for number, row in enumerate(rows)]


@pytest.mark.parametrize(
    ("name", "least"), [("criteo_attribution.csv.gz", 0.64), ("spamassassin.jsonl.gz", 0.97)]
)
def test_a_model_of_the_first_half_ranks_the_second(kafka, shared_data, tmp_path, name, least):
    rows = rows_of(shared_data / "streams" / name)
    half = len(rows) // 2
    for part, chosen in (("first", rows[:half]), ("second", rows[half:])):
        (tmp_path / f"{part}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in chosen))

    with Service(kafka.address, tmp_path, partitions=None, shards=None, sketch_size=None) as service:
        worker = service.start().ready()
        service.command("send", tmp_path / "first.jsonl")
        status = worker.until(lambda s: s["model"] and s["models"][0]["figures"]["examples"] >= 0.95 * half)
        first = next(model["number"] for model in status["models"] if model["passed"])
        service.command("models", "pin", first)
        worker.until(lambda status: status["model"] == first)
        service.command("send", tmp_path / "second.jsonl")
        worker.until(lambda status: status["events_scored"] >= len(rows))
        records = sorted(service.scores(len(rows)), key=lambda record: int(record["id"]))

    assert [int(record["id"]) for record in records] == list(range(len(rows)))
    truth = [row["label"] in ("1", "spam") for row in rows[half:]]
    auc = roc_auc_score(truth, [record["probability"] for record in records[half:]])
    print(f"{name}: AUC {auc:.4f}")
    assert auc >= least
