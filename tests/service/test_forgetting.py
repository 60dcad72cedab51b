"""`oddsmith forget`, and how near it comes to a service that never had the labels."""

import json
import random
import time
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest

from oddsmith.service.retraining import Relearning
from oddsmith_core.batches import NO_LABEL, Examples, Selection
from oddsmith_core.data.config import Config, Schema
from oddsmith_core.data.evidence import HEADER, pack
from oddsmith_core.data.labels import reporter_hash
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.replay import Replay
from oddsmith_core.training.forgetting import (
    Forecasts,
    LabelSearch,
    Recount,
    without_labels,
    without_predictions,
)
from oddsmith_core.training.window import Cutoff
from tests.core import streams
from tests.core.joins import evidence_of
from tests.core.records import READER, batch
from tests.service.clients import until
from tests.service.workers import altered, labelled_clicks, settled, trained_on

EVENTS, FAULT = 24_000, Selection(18_060, 20_059.5)


def traffic(kind):
    """With some more events to probe with. Campaigns come and go, or the effects of sites wander."""
    random_, rows = np.random.default_rng(0), np.arange(EVENTS + 300)
    sites, ads = random_.integers(20, size=len(rows)) + rows // 300 * (kind == "campaigns"), rows * 5 % 8
    log_odds = random_.normal(size=200)[sites] + np.cos(ads) / 2 - 1.5
    if kind == "wandering":
        log_odds += random_.normal(0, 0.003, (len(rows), 20)).cumsum(axis=0)[rows, sites]
    return streams.stream_of({"site": streams.names(sites), "ad": streams.names(ads)}, log_odds)


def played(stream, config):
    """A replay of the stream, its log of examples, and a state from before the fault with its position."""
    replay, log, states = Replay(Schema(), config), [], []
    add = replay.trainer.add

    def logged(examples, _):
        if replay.joiner.clock < FAULT.start - 500:
            states.append((replay.trainer.state, len(log)))
        log.append((examples, len(log)))
        add(*log[-1])

    replay.trainer.add = logged
    streams.play(replay, stream)
    replay.join(stream.times[-1] + 1)
    replay.retrain(stream.times[-1])
    return replay, log, *states[-1]


@pytest.mark.parametrize(
    ("kind", "unlabelled", "window"),
    [
        ("steady", "skip", 8000),
        ("steady", "negative", 8000),
        ("campaigns", "negative", 10**6),
        ("wandering", "skip", 10**6),
    ],
)
def test_scores_are_those_of_a_service_that_never_had_the_labels(kind, unlabelled, window):
    config = replace(streams.SMALL, unlabelled=unlabelled, wait=300.0, window_examples=window)
    config, whole = replace(config, retrain_every=1000.0), traffic(kind)
    stream = whole[:EVENTS]
    fault = (stream.label_times >= FAULT.start) & (stream.label_times <= FAULT.end)

    def with_labels(during):
        labels = np.where(fault, during, stream.labels).astype(np.int16)
        return replace(stream, labels=np.where((labels == 0) & (unlabelled == "negative"), NO_LABEL, labels))

    def probed(replay):
        return replay.scorer.score(replay.reader.events(whole[EVENTS:].events)[0], EVENTS).probabilities

    never = probed(played(with_labels(NO_LABEL), config)[0])
    replay, log, state, first = played(with_labels(1 - stream.labels), config)
    misled, search = probed(replay), LabelSearch(FAULT, config, Cutoff())
    for record in log:
        search.add(*record)
    found, number = search.found(), len(replay.verdicts) + 1
    forecasts = Forecasts(found.misled_since)
    relearning = Relearning(config, state, range(first, len(log)), forecasts)
    mended = [(without_labels(examples, FAULT, config), position) for examples, position in log]
    relearning.add(
        [(without_predictions(each, found.misled_since, number), at) for each, at in mended if each]
    )
    assert relearning.finish(number).passed
    replay.scorer.predictor = relearning.trainer.predictor
    for updates in Recount(FAULT, found, config, forecasts).updates(log):
        replay.counts.apply(updates)
    # Two second stages differ by more where some values are young.
    bound = 0.05 if kind == "campaigns" else 0.03
    assert abs(probed(replay) / never - 1).mean() < bound < abs(misled / never - 1).mean()


def test_only_labels_that_still_stand_are_found_and_an_earlier_one_comes_back():
    ann, bob = 1, 2
    ids, reporters = np.array([[7, 7, 8, 8, 9], [ann, bob, bob, ann, bob]], np.uint64)
    evidence = pack(np.zeros(5, HEADER), Ragged.blank(5, np.uint64), None)
    revisions, labels = np.array([0, 1, 0, 1, 0], np.uint8), np.array([0, 1, 1, 0, 1], np.int16)
    columns = np.zeros(5), labels, np.ones(5, np.float32), np.zeros(5, np.bool_), evidence
    examples = Examples(ids, revisions, *columns, reporters=reporters)
    selection = Selection(-np.inf, 1.0, np.array([bob], np.uint64))
    search = LabelSearch(selection, Config(), Cutoff())
    search.add(examples, 0)
    assert search.found().places.tolist() == [1, 4]
    assert without_labels(examples, selection, Config()).reporters.tolist() == [ann, ann]


def test_a_report_of_mail_is_found_although_another_users_followed():
    ann, bob = reporter_hash("ann"), reporter_hash("bob")
    keys = READER.events(batch({"mail": "Subject: hello\n\nthere"}))[0].features.values
    ids, reporters = np.array([[7, 7, 8, 8, 9, 9], [ann, bob, ann, ann, ann, 0]], np.uint64)
    revisions, labels = np.uint8([0, 1] * 3), np.int16([1, 0, 1, NO_LABEL, 1, 0])
    columns = np.zeros(6), labels, np.ones(6, np.float32), np.zeros(6, np.bool_), evidence_of([keys] * 6)
    search = LabelSearch(Selection(-np.inf, 1.0, np.uint64([ann])), Config(), Cutoff())
    search.add(Examples(ids, revisions, *columns, reporters=reporters), 0)
    assert search.found().labels.tolist() == [1] and not len(search.found().places)


@pytest.mark.kafka
def test_a_reporters_labels_leave_the_memory_and_the_counts_through_a_crash(service):
    def probability():
        return json.loads(worker.post("/score", {"site": "s0", "slot": {"w": 300}}))["probability"]

    def learned(count):
        worker.until(
            lambda status: (own := status["trainer"]) and own["examples"] + own["remembered"] >= count
        )

    def positives():
        return service.json("counts", "site=s0")["classes"]["1"]

    crashing = """
        import os
        from oddsmith.service import forgetting
        recount = forgetting._recount
        async def recount_and_die(*arguments):
            await recount(*arguments)
            os._exit(9)
        forgetting._recount = recount_and_die
    """
    settings = {"window": 600, "wait": "2s"}
    worker = service.start(program=altered(crashing), **settings).ready()
    good, bad = labelled_clicks(0, 3000), {"site": "s0", "slot": {"w": 300}, "label": 1}
    service.send(good[:1000])
    learned(1000)
    for half in (0, 1):
        mixed = good[1000 * half + 1000 :][:1000]
        mixed += [bad | {"id": f"bad{half}.{n}", "reporter": f"r{n % 20}"} for n in range(100)]
        service.send(random.Random(half).sample(mixed, len(mixed)))
    learned(3200)
    worker.until(lambda status: status["trainer"]["remembered"] > 2000)
    honest = sum(each["label"] for each in good if each["site"] == "s0")
    # The truth is 0.05, and a window this small leaves the level noisy. The false labels give 0.6.
    mended = 0.15
    until(lambda: probability() > 2 * mended, explain=probability)

    assert "no labels" in service.command("forget", "--id=nobody", status=2)
    assert service.json("forget", "--id=bad0.7", "--dry-run")["labels"] == 1
    assert "removes 200 labels by 20" in service.command("forget", *(f"--reporter=R{n}" for n in range(20)))
    assert worker.process.wait(60) == 9
    assert "yet to forget" in service.command("models", "list")
    worker = service.start(**settings).ready()
    worker.until(lambda status: any(each["figures"].get("forgotten") == 200 for each in status["models"]))
    until(lambda: probability() < mended, explain=probability)
    assert positives() == pytest.approx(honest, abs=1)

    # A restart reads the log again, and must not take the labels up.
    worker.stop()
    worker = service.start(**settings, forget_reach="1s").ready()
    service.send(labelled_clicks(3000, 400))
    status = worker.until(lambda status: "forgotten" not in status["models"][0]["figures"])
    learned(3400)
    assert status["trainer"]["examples"] + status["trainer"]["remembered"] <= 3400 and probability() < mended
    assert "past --forget-reach" in service.command("forget", f"--from={time.time() - 3600}", status=2)
    until(lambda: service.client.offsets(f"{service.name}.examples")[0] > 0)


@pytest.mark.kafka
def test_labels_that_are_sent_again_after_forgetting_count_once(service):
    def positives():
        return service.json("counts", "site=s0")["classes"]["1"]

    worker, good = service.start(wait="1h").ready(), labelled_clicks(0, 600)
    honest = sum(each["label"] for each in good if each["site"] == "s0")
    service.send(good + [{"id": f"x{n}", "site": "s0", "label": 1, "reporter": "feed"} for n in range(20)])
    worker.until(trained_on(620))
    service.command("forget", "--reporter=feed")
    worker.until(lambda status: status["models"][0]["figures"].get("forgotten") == 20)
    service.send([], [{"id": f"x{n}", "label": int(n < 8), "reporter": "feed"} for n in range(20)])
    worker.until(lambda status: status["trainer"]["examples"] == 620)
    until(lambda: positives() == pytest.approx(honest + 8, abs=0.5), explain=positives)


@pytest.mark.kafka
def test_a_range_of_false_clicks_is_forgotten_after_its_wait(service):
    def probability():
        return json.loads(worker.post("/score", {"site": "s0", "slot": {"w": 300}}))["probability"]

    def send(events, total):
        service.send([event | {"label": event["label"] or None} for event in events])
        worker.until(settled(total))

    worker = service.start(unlabelled="negative", wait="2s").ready()
    send(labelled_clicks(0, 2000), 2000)
    since = time.time()
    send([event | {"label": 1} for event in labelled_clicks(2000, 1000)], 3000)
    until(lambda: probability() > 0.25, explain=probability)
    found = service.json("forget", f"--from={since}", f"--to={datetime.now(UTC).isoformat()}")
    assert found["classes"] == {"1": 1000}
    status = worker.until(lambda status: "forgotten" in status["models"][0]["figures"])
    assert status["models"][0]["figures"]["examples"] == 2000
    until(lambda: probability() < 0.1, explain=probability)
    assert "forgot 1,000 labels" in " ".join(service.command("models", "list").split())
