"""What the whole loop learns, on streams whose true probabilities are known."""

from dataclasses import replace

import numpy as np
import pytest

from oddsmith.simulator import CHANGED, NEW, Simulator
from oddsmith_core.batches import NO_LABEL
from oddsmith_core.data.config import Schema
from oddsmith_core.data.feature_keys import VALUE, field_group
from oddsmith_core.data.metrics import measure
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.replay import Replay
from tests.core.streams import SMALL, Bench, clicks, logit, names, play, replayed, stream_of


def late(array):
    return array[len(array) // 2 :]


def regret(scored, stream):
    """By how many points of gain the second half falls short of the truth."""
    labels = late(stream.labels)
    return measure(late(stream.truth), labels).gain - measure(late(scored.probabilities), labels).gain


def crosses(replay):
    return [set(cross["groups"]) for cross in replay.verdicts[-1].figures["crosses"]]


def groups(*fields):
    return {field_group(field, VALUE) for field in fields}


def test_probabilities_come_close_to_the_truth():
    stream = clicks(20_000)
    scored, _ = replayed(stream)
    assert regret(scored, stream) < 0.6
    assert late(scored.probabilities).mean() == pytest.approx(late(stream.truth).mean(), rel=0.03)


def test_steady_traffic_seldom_gets_a_second_stage():
    verdicts = late(replayed(clicks(20_000))[1].verdicts)
    assert np.mean([verdict.figures["second_stage"] for verdict in verdicts]) < 0.2


def test_unknown_and_missing_values_are_scored_as_ordinary():
    stream = clicks(20_000, base=-3.0)
    odd = stream_of({"site": ["new"], "ad": ["new"], "colour": ["new"]}, np.zeros(1))
    at_once = Bench().add(stream)
    at_once.retrain()
    _, replay = replayed(stream)
    for scored in (at_once.score(odd), play(replay, replace(odd, times=odd.times + 20_000))):
        assert logit(scored.probabilities[0]) == pytest.approx(logit(stream.truth.mean()), abs=0.3)


def test_cutting_the_rows_up_differently_changes_no_score():
    stream = clicks(4000)
    whole, pieces = replayed(stream)[0], replayed(stream, size=137)[0]
    np.testing.assert_array_equal(whole.probabilities, pieces.probabilities)


@pytest.mark.parametrize("row", [30, 700, 2500])
def test_a_label_changes_no_score_before_it_is_known(row):
    stream = clicks(4000)
    labels = stream.labels.copy()
    labels[row:] = 1 - labels[row:]
    before, after = replayed(stream)[0], replayed(replace(stream, labels=labels))[0]
    unknown = stream.times <= stream.label_times[row]
    np.testing.assert_array_equal(before.probabilities[unknown], after.probabilities[unknown])
    assert (before.probabilities[~unknown] != after.probabilities[~unknown]).any()


def test_random_labels_and_unique_values_give_an_auc_of_a_half():
    count = 10_000
    noise = np.random.default_rng(1).integers(0, 300, count)
    stream = stream_of({"visit": names(np.arange(count)), "noise": names(noise)}, np.zeros(count))
    scored, replay = replayed(replace(stream, label_times=stream.times))
    quality = measure(late(scored.probabilities), late(stream.labels))
    assert quality.auc == pytest.approx(0.5, abs=0.025)
    assert quality.gain > -0.2
    assert replay.verdicts[-1].figures["gain"] < 0.2


def test_a_pair_that_matters_only_together_is_found_among_many_fields():
    values = np.random.default_rng(2).integers(0, 4, (12, 12_000))
    log_odds = np.where((values[3] + values[8]) % 2, 1.5, -1.5)
    stream = stream_of({f"f{i}": names(column) for i, column in enumerate(values)}, log_odds)
    scored, replay = replayed(stream)
    assert crosses(replay)[0] == groups("f3", "f8")
    assert regret(scored, stream) < 1


def test_a_named_cross_is_used_even_between_lists():
    left, right = np.random.default_rng(3).integers(0, 2, (2, 3000))
    tags = [[f"t{each}", "a", "b", "c"] for each in left]
    stream = stream_of({"tags": tags, "side": names(right)}, np.where(left == right, 2.0, -2.0))
    assert groups("tags", "side") not in crosses(replayed(stream)[1])
    scored, replay = replayed(stream, crosses=(("tags", "side"),))
    assert crosses(replay)[0] == groups("tags", "side")
    assert regret(scored, stream) < 2


def test_numbers_that_never_repeat_are_learned_by_their_size():
    price = np.exp(np.random.default_rng(4).normal(0, 2, 6000))
    stream = stream_of({"price": price}, 0.7 * np.log(price))
    assert regret(replayed(stream)[0], stream) < 1.5


def test_text_that_says_nothing_does_no_harm():
    random = np.random.default_rng(5)
    site = random.integers(0, 20, 10_000)
    titles = [" ".join(row) for row in names(random.integers(0, 2000, (10_000, 6)))]
    stream = stream_of({"site": names(site), "title": titles}, np.linspace(-2.5, 0.5, 20)[site])
    assert regret(replayed(stream)[0], stream) < 1
    fresh = Bench().add(stream[:8000])
    fresh.retrain()
    assert regret(fresh.score(stream[6000:]), stream[6000:]) < 1


def test_old_examples_fade_where_effects_drift_and_not_where_they_stay():
    random = np.random.default_rng(6)
    site = random.integers(0, 50, 30_000)
    phases = random.uniform(0, 2 * np.pi, 50)[site]
    drifting = stream_of({"site": names(site)}, 2 * np.sin(phases + np.arange(30_000) / 4000))
    scored, replay = replayed(drifting)
    assert replay.verdicts[-1].figures["half_life"] < 10_000
    assert regret(scored, drifting) < 5
    assert replayed(clicks(30_000))[1].verdicts[-1].figures["half_life"] is None


def test_updates_between_sweeps_of_a_large_window_lose_little():
    random = np.random.default_rng(7)
    values, effects = random.integers(0, 60, (40, 60_000)), random.normal(0, 0.25, (40, 60))
    log_odds = np.take_along_axis(effects, values, axis=1).sum(axis=0)
    stream = stream_of({f"f{i}": names(column) for i, column in enumerate(values)}, log_odds)
    stepwise = Bench().add(stream[:30_000])
    stepwise.retrain()
    for first in range(30_000, 50_000, 2500):
        assert (
            not stepwise.add(stream[first : first + 2500]).retrain(sweep=False).figures["swept_whole_window"]
        )
    at_once = Bench().add(stream[:50_000])
    at_once.retrain()
    unseen = stream[40_000:]
    assert regret(stepwise.score(unseen), unseen) < regret(at_once.score(unseen), unseen) + 0.4


def test_many_classes_are_told_apart_and_their_shares_add_up():
    random = np.random.default_rng(8)
    kind = random.integers(0, 4, 4000)
    labels = np.where(random.random(4000) < 0.8, kind, random.integers(0, 4, 4000)).astype(np.int16)
    stream = replace(stream_of({"kind": names(kind)}, np.zeros(4000)), labels=labels)
    shares = late(replayed(stream, classes=tuple("abcd"))[0].probabilities)
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    assert (shares.argmax(axis=1) == late(kind)).all()
    assert shares.max(axis=1).mean() == pytest.approx(0.85, abs=0.03)


@pytest.mark.parametrize("scale", [1e-3, 1e6])
def test_weights_count_by_their_ratios(scale):
    stream = stream_of({"site": names(np.arange(12_000) % 3)}, np.zeros(12_000))
    columns = {"site": names(np.arange(12_000) % 3), "w": scale * np.where(stream.labels, 3, 1)}
    scored, _ = replayed(stream_of(columns, np.zeros(12_000)), Schema(weight_field="w"))
    assert late(scored.probabilities).mean() == pytest.approx(0.75, abs=0.02)


def test_a_log_that_weighs_its_few_negatives_loses_little():
    whole = clicks(150_000, base=-5.5)
    kept = whole[(whole.labels == 1) | (np.random.default_rng(12).random(len(whole)) < 0.01)]
    weights = np.where(kept.labels, 1, 100)
    pairs = zip(kept.events.to_bytes(), weights, strict=True)
    events = Ragged.from_bytes([event[:-1] + b',"w":%d}' % weight for event, weight in pairs])
    scored, _ = replayed(replace(kept, events=events), Schema(weight_field="w"))
    ours, best = (
        measure(late(each), late(kept.labels), late(weights)).gain
        for each in (scored.probabilities, kept.truth)
    )
    assert ours > 0.8 * best


def test_keeping_few_negatives_leaves_probabilities_unbiased():
    stream = Simulator(1, rate=20, click_rate=0.0023, negatives_after=30).take(800_000)
    scored, replay = replayed(stream, keep_negatives=0.025)
    assert stream.truth.mean() == pytest.approx(0.005, rel=0.25)
    assert len(replay.trainer.window.rows) < 25_000
    assert late(scored.probabilities).mean() == pytest.approx(late(stream.truth).mean(), rel=0.05)


def test_late_clicks_and_silent_negatives_give_the_true_rate():
    stream = Simulator(2, rate=20, click_delay=200, longest_delay=1700).take(400_000)
    scored, _ = replayed(stream, unlabelled="negative", wait=1800.0)
    assert stream.clicked.sum() > 20_000
    assert late(scored.probabilities).mean() == pytest.approx(late(stream.truth).mean(), rel=0.03)


def test_scores_are_near_the_true_rate_while_most_labels_have_yet_to_come():
    """One stream says little of the labels that are still to come, so the median of several is judged."""
    ratios = []
    for seed in range(5):
        stream = Simulator(seed, rate=100, click_delay=400, longest_delay=3000).take(40_000)
        scored, _ = replayed(stream, unlabelled="negative", wait=3600.0)
        assert (stream.label_times[stream.clicked] < stream.times[-1]).mean() < 0.45
        ratios.append(scored.probabilities[30_000:].mean() / stream.truth[30_000:].mean())
    assert np.median(ratios) == pytest.approx(1, abs=0.25)


def test_two_hours_of_false_clicks_are_not_learned_as_an_effect_of_the_hour():
    hours = np.arange(100_000) / 1000
    stream = replace(clicks(len(hours), base=-3.0), times=3600 * hours, label_times=3600 * hours + 60)
    false = (hours >= 60) & (hours < 62) & (np.random.default_rng(0).random(len(hours)) < 0.3)
    scored, _ = replayed(replace(stream, labels=stream.labels | false))
    next_day = (hours >= 84) & (hours < 86)
    assert scored.probabilities[next_day].mean() == pytest.approx(stream.truth[next_day].mean(), rel=0.15)


@pytest.mark.parametrize(("reports", "copies"), [(250, True), (250, False), (8, False)])
def test_a_burst_of_reports_raises_its_own_kind_of_event_and_no_other(reports, copies):
    rows = np.arange(7000)
    site, ad = np.random.default_rng(0).integers(0, [[30], [10]], (2, len(rows)))
    reported, later = (rows >= 5000) & (rows < 5000 + reports), rows >= 6000
    run = reported | (later & (rows % 100 == 0))
    site[run], ad[run] = 99, 3 if copies else ad[run]
    stream = stream_of({"site": names(site), "ad": names(ad)}, np.sin(site) + np.cos(ad) / 2 - 2.5)
    labels = np.where(reported, 1, np.where(rows < 5000, stream.labels, NO_LABEL))
    probabilities, others = replayed(replace(stream, labels=labels))[0].probabilities, later & ~run
    assert probabilities[others].mean() == pytest.approx(stream.truth[others].mean(), rel=0.2)
    assert probabilities[later & run].mean() > (0.7 if reports > 100 else 0.15)


@pytest.mark.parametrize("uploaded", [0, 1])
def test_one_class_that_is_uploaded_daily_gives_no_daily_rhythm(uploaded):
    stream, days = clicks(8000, base=-2.0), np.arange(8000) / 500
    label_times = np.where(stream.labels == uploaded, (days // 1 + 1) * 86400 + 600, days * 86400 + 60)
    probabilities = replayed(replace(stream, times=days * 86400, label_times=label_times))[0].probabilities
    for quarter in range(4):
        own = (days > 11) & (days % 1 * 4 // 1 == quarter)
        assert probabilities[own].mean() == pytest.approx(stream.truth[own].mean(), rel=0.15)


@pytest.mark.parametrize("shift", [5, 20])
def test_a_jump_to_nearly_all_positives_is_no_burst(shift):
    rows = np.arange(5000)
    site = np.random.default_rng(0).integers(0, 30, len(rows))
    stream = stream_of(
        {"site": names(site), "day": names(rows // 1000), "region": names(rows % 5 * (rows < 4000))},
        np.sin(site) - 2 + shift * (rows >= 4000),
    )
    assert replayed(stream)[0].probabilities[4200:].mean() == pytest.approx(
        stream.truth[4200:].mean(), abs=0.05
    )


@pytest.mark.parametrize(("together", "tick", "delays"), [(100, 1, (2.5, 0.5)), (200, 60, (20, 5))])
def test_events_of_one_time_whose_labels_come_class_by_class_are_no_swing(together, tick, delays):
    stream = clicks(10_000)
    times = np.arange(10_000.0) // together * tick
    scored, _ = replayed(replace(stream, times=times, label_times=times + np.take(delays, stream.labels)))
    assert late(scored.probabilities).mean() == pytest.approx(late(stream.truth).mean(), rel=0.06)


def test_probabilities_do_not_sink_while_the_label_feed_is_down():
    stream = Simulator(3, rate=20, click_delay=20, longest_delay=250).take(120_000)
    stops, resumes = stream.times[80_000], stream.times[80_000] + 900
    held_up = (stream.label_times > stops) & (stream.label_times < resumes)
    stream = replace(stream, label_times=np.where(held_up, resumes, stream.label_times))
    scored, _ = replayed(stream, unlabelled="negative", wait=300.0)
    for part in np.split(np.arange(80_000, 120_000), 8):
        assert scored.probabilities[part].mean() == pytest.approx(stream.truth[part].mean(), rel=0.12)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("unlabelled", ["skip", "negative"])
def test_a_new_campaign_moves_scores_within_seconds(unlabelled, seed):
    negatives_after = 1.0 if unlabelled == "skip" else None
    simulator = Simulator(
        seed, rate=200, change_at=40_000, click_delay=1, longest_delay=5, negatives_after=negatives_after
    )
    replay = Replay(Schema(), replace(SMALL, unlabelled=unlabelled, wait=10.0))
    play(replay, simulator.take(40_000))
    stream = simulator.take(20_000)
    scored = play(replay, stream)
    new = stream.campaigns == NEW
    fiftieth = np.sort(stream.label_times[new & (stream.labels != NO_LABEL)])[49]
    gaps = logit(stream.truth) - logit(scored.probabilities)
    at_first = gaps[new][:10].mean()
    after = gaps[new & (stream.times > fiftieth + 4) & (stream.times < fiftieth + 6)].mean()
    assert any("surprise" in verdict.figures["trigger"] for verdict in replay.verdicts[-10:])
    assert at_first > 1.5
    assert abs(after) < at_first / 2
    assert abs(gaps[~new & (stream.campaigns != CHANGED)].mean()) < 0.35


def test_a_sudden_change_in_a_large_window_is_learned_within_a_few_retrains():
    stream = Simulator(0, rate=100, change_at=100_000, negatives_after=10).take(170_000)
    scored, _ = replayed(stream)
    changed = (stream.campaigns == CHANGED) & (stream.numbers > 150_000)
    assert scored.probabilities[changed].mean() == pytest.approx(stream.truth[changed].mean(), rel=0.15)
    for part in np.split(np.arange(120_000, 170_000), 5):
        assert scored.probabilities[part].mean() == pytest.approx(stream.truth[part].mean(), rel=0.1)


@pytest.mark.parametrize("count", [6000, 60_000])
def test_a_value_whose_effect_jumps_is_followed_at_once_and_through_later_sweeps(count):
    country, device = np.random.default_rng(13).integers(0, [[6], [3]], (2, count))
    changed = (country == 0) & (np.arange(count) > 0.6 * count)
    stream = stream_of({"country": names(country), "device": names(device)}, 0.8 * device - 2 + 3 * changed)
    scored, _ = replayed(stream)
    later = np.arange(count) > 0.7 * count
    for rows in (later & changed, later & ~changed):
        assert scored.probabilities[rows].mean() == pytest.approx(stream.truth[rows].mean(), rel=0.12)


def test_audit_labels_calibrate_where_users_report_mostly_mistakes():
    count, random = 200_000, np.random.default_rng(9)
    stream = clicks(count, base=-0.5)
    replay, probabilities = Replay(Schema(), SMALL), []
    for first in range(0, count, 2000):
        part = stream[first : first + 2000]
        replay.scorer.predictor = replay.trainer.predictor
        verdicts = (
            replay.scorer.score(replay.reader.events(part.events)[0], part.times[0]).probabilities > 0.5
        )
        audited = random.random(len(part)) < 0.01
        reported = random.random(len(part)) < np.where(verdicts != part.labels, 0.9, 0.02)
        part = replace(part, labels=np.where(audited | reported, part.labels, NO_LABEL), audited=audited)
        probabilities.append(play(replay, part).probabilities)
    quality = measure(late(np.concatenate(probabilities)), late(stream.labels))
    assert replay.verdicts[-1].figures["calibrated_by_audits"]
    assert quality.predicted_over_observed == pytest.approx(1, abs=0.06)
    assert quality.calibration_error < 0.04
    assert quality.gain > 0.7 * measure(late(stream.truth), late(stream.labels)).gain


@pytest.mark.parametrize("base", [-1.0, 0.0])
def test_reports_of_another_filters_mistakes_do_not_undo_what_the_audits_teach(base):
    stream, random = clicks(40_000, base=base), np.random.default_rng(1)
    audited = random.random(len(stream)) < 0.02
    reported = random.random(len(stream)) < np.where((stream.truth > 0.5) != stream.labels, 0.9, 0.02)
    (alone, _), (mixed, replay) = (
        replayed(replace(stream, labels=np.where(known, stream.labels, NO_LABEL), audited=audited))
        for known in (audited, audited | reported)
    )
    assert replay.verdicts[-1].figures["trained_on_audits_alone"]
    assert regret(mixed, stream) < regret(alone, stream) + 1.5


def test_flags_and_percentiles_mean_the_same_across_retrains():
    price = np.exp(np.random.default_rng(10).normal(0, 1, 60_000))
    site = np.random.default_rng(11).integers(0, 200, 60_000)
    stream = stream_of({"price": price, "site": names(site)}, np.log(price) + np.linspace(-2, 1, 200)[site])
    scored, _ = replayed(stream, false_positive_rate=0.02)
    assert len(set(late(scored.models))) > 10
    for part in np.split(np.arange(30_000, 60_000), 3):
        assert scored.flags[part][stream.labels[part] == 0].mean() == pytest.approx(0.02, abs=0.006)
        assert (scored.percentiles[part] > 90).mean() == pytest.approx(0.1, abs=0.015)


@pytest.mark.parametrize(
    ("spread", "base", "factor", "delay"),
    [(0.7, -4, 9, 60), (0, -4, 9, 2), (0.7, -6, 60, 20), (0.7, -1, 1 / 9, 20)],
)
def test_a_jump_of_the_base_rate_is_followed_within_500_labels(spread, base, factor, delay):
    random, times = np.random.default_rng(1), np.arange(40_000) / 100
    site = random.integers(0, 50, len(times))
    log_odds = random.normal(0, spread, 50)[site] + base + np.log(factor) * (times >= 300)
    stream = replace(stream_of({"site": names(site)}, log_odds), times=times, label_times=times + delay)
    scored, replay = replayed(stream)
    after = (times > 305 + delay) & (times < 325 + delay)
    assert scored.probabilities[after].mean() == pytest.approx(
        stream.truth[after].mean(), rel=0.2 if factor < 10 else 0.3
    )
    assert all(verdict.passed for verdict in replay.verdicts[-8:])


def test_a_jump_of_the_base_rate_is_not_learned_as_an_effect_of_counts_that_grow_with_time():
    random, times = np.random.default_rng(2), np.arange(60_000) / 100
    site = random.integers(0, 50, len(times))
    log_odds = random.normal(0, 0.7, 50)[site] - 4 + np.log(9) * (times >= 300)
    stream = replace(stream_of({"site": names(site)}, log_odds, 1), times=times, label_times=times + 60)
    scored, _ = replayed(stream)
    for part in np.split(np.arange(36_500, 60_000), 5):
        assert scored.probabilities[part].mean() == pytest.approx(stream.truth[part].mean(), rel=0.35)


def test_a_jump_of_one_value_under_slow_labels_is_not_answered_twice():
    country = np.random.default_rng(14).integers(0, 7, 20_000)
    changed = (country == 0) & (np.arange(20_000) > 12_000)
    stream = stream_of({"country": names(country)}, 2.8 * changed - 1.4)
    scored, _ = replayed(replace(stream, label_times=stream.times + 3600))
    for part in np.split(np.arange(17_000, 20_000), 3):
        assert scored.probabilities[part][changed[part]].mean() == pytest.approx(0.8, abs=0.08)


def test_an_ad_that_a_user_has_seen_before_is_found_to_be_worth_less():
    random = np.random.default_rng(15)
    user = np.repeat(random.integers(0, 10**6, 4000), 10)
    ad = (user * 31 + random.integers(0, 12, len(user))) % 300
    again = np.ones(len(user), bool)
    again[np.unique(user * 300 + ad, return_index=True)[1]] = False
    stream = stream_of({"user": names(user), "ad": names(ad)}, -0.5 - 1.5 * again)
    scored, replay = replayed(stream, sketch_bytes=32 << 20)
    assert [set(pair) for pair in replay.trainer.state.pairs] == [groups("user", "ad")]
    assert groups("user", "ad") in crosses(replay)
    assert regret(scored, stream) < 1


def test_three_numbers_that_matter_only_together_are_learned_and_a_missing_one_is_ordinary():
    a, b, c = np.random.default_rng(16).normal(0, 1, (3, 30_000))
    stream = stream_of({"a": a, "b": b, "c": c}, np.where((a > 0) & (b > 0) & (c > -0.5), 1.5, -2.0))
    scored, replay = replayed(stream)
    assert len(replay.trainer.live.stacker.forest.steps)
    assert regret(scored, stream) < 2.5
    without = stream_of({"a": a[:2000] + 3, "b": b[:2000] + 3}, np.zeros(2000))
    assert play(replay, replace(without, times=without.times + 30_000)).probabilities[:50].mean() > 0.5


def test_a_replay_lets_labels_count_soon_where_scores_follow_the_counts():
    random, rows = np.random.default_rng(12), np.arange(30_000)
    visitor = rows // 20
    stream = stream_of({"visitor": names(visitor)}, random.normal(0, 2, 1500)[visitor])
    scored, replay = replayed(replace(stream, times=rows * 10.0, label_times=rows * 10.0 + 1))
    assert replay.verdicts[-1].figures["second_stage_gain"] > 5
    # A visit is over within 200 seconds, so steps of 300 would show few of its labels to its own rows.
    assert measure(late(scored.probabilities), late(stream.labels)).gain > 20
