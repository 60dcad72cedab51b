"""What is wrong with a process, and what to do about it, judged from its status alone.

Each fault is also an alert in `deploy/prometheus/alerts.yml`, which fires once the fault has lasted.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from oddsmith.text import rough_duration, share_text

_BEHIND_SECONDS = 60
_OLD_MODEL_SECONDS = 6 * 3600
_REFUSALS = 3
_DEAD_SHARE = 0.01
_FEWEST_LABELS = 100
_SKETCH_ERROR = 20
_SILENT_SECONDS, _SILENT_GAPS = 30, 20
_LABEL_SILENCE_SECONDS = 2 * 3600
_NO_MODEL_SECONDS = 3 * 3600
_WORSE = 1.05
_MISCALIBRATION, _STANDARD_ERRORS = 0.1, 4
_BLOCKED_SECONDS = 30
_RECURRENCES, _RECURRING_SECONDS = 3, 300
_ENOUGH_EXAMPLES = 1000
_NAMED = 5
_WITHOUT = {"scorer": "no event is scored", "joiner": "no label joins", "trainer": "no model is trained"}

STOPPAGES = (
    "topic_missing",
    "interrupted",
    "open_transaction",
    "no_leader",
    "role_vacant",
    "joining_stuck",
    "untrainable",
    "labels_orphaned",
)
"""The kinds of fault under which events go unscored, labels cannot join or no model can be trained."""


@dataclass(frozen=True)
class Problem:
    kind: str
    what: str
    remedy: str
    severity: Literal["fault", "notice"] = "fault"
    """A process is healthy while it has only notices."""


def problems(status: dict[str, Any]) -> Iterator[Problem]:
    for check in (_process, _stoppages, _input, _events, _labels, _model, _quality, _slices):
        yield from check(status)


def _process(status: dict[str, Any]) -> Iterator[Problem]:
    if not status["ready"]:
        remedy = "A start or a rebalance passes by itself. If this lasts, check Kafka and this process's log."
        yield Problem("unready", f"Not ready: {status['unready']}.", remedy)
    for role, seconds in status["behind"].items():
        if seconds > _BEHIND_SECONDS:
            more = "Give it more CPU, or lower --keep-negatives." if role == "trainer" else f"Add a {role}."
            yield Problem(
                "lag",
                f"The {role} has been behind for {rough_duration(seconds)}, with {status['lag'][role]:,} "
                "records to read.",
                f"Nothing is lost, and a backlog passes. Is the lag still growing? {more}",
            )
    if status["untrimmed"]:
        causes = ", ".join(f"{topic} ({cause})" for topic, cause in status["trim_failures"].items())
        what = f"These topics grow, since the last attempt to trim them failed: {causes}."
        yield Problem("untrimmed", what, "Check that the service may Delete, and that their leaders are up.")
    if few := status["few_replicas"]:
        what = f"{', '.join(few)}: only {min(few.values())} of Kafka's brokers holds a copy."
        yield Problem("few_replicas", what, "Add replicas with kafka-reassign-partitions.", "notice")
    counted = any(model["live"] and model["figures"].get("second_stage") for model in status["models"])
    if counted and (error := status["sketch_error"] or 0) >= _SKETCH_ERROR:
        yield Problem(
            "sketch_full",
            f"The sketch is so full that a new value seems to have come {error:,.0f} times, which blurs the "
            "live counts of rare ones, and the model reads those.",
            "Leave out fields that are unique to each event with --ignore, or begin a new service under "
            "another --name with a larger --sketch-size.",
            "notice",
        )


def _stoppages(status: dict[str, Any]) -> Iterator[Problem]:
    now = status["time"]
    if status["missing_topics"]:
        what = f"Kafka no longer has the topic {', '.join(status['missing_topics'])}."
        yield Problem("topic_missing", what, "Create it again, or restart a worker, which does.")
    for role, failures in status["interruptions"].items():
        recent = [cause for at, cause in failures if now - at < _RECURRING_SECONDS]
        if len(recent) >= _RECURRENCES and now - failures[-1][0] < _BEHIND_SECONDS:
            what = f"The {role}'s work keeps failing, last on {recent[-1]}."
            yield Problem(
                "interrupted", what, "It is tried again, and nothing is lost. See the brokers' logs."
            )
    if blocked := _partitions_since(status, "blocked_since", _BLOCKED_SECONDS):
        what = f"A producer's transaction stays open on {blocked}, and nothing behind it can be read."
        remedy = (
            "Have that producer commit or abort. `kafka-transactions find-hanging` finds one that is gone."
        )
        yield Problem("open_transaction", what, remedy)
    if silent := _partitions_since(status, "answered_at", _BEHIND_SECONDS):
        what = f"No broker has answered for {silent}."
        yield Problem("no_leader", what, "Check that these partitions have a leader that can be reached.")
    for role, since in status["vacant_roles"].items():
        if now - since > _BLOCKED_SECONDS:
            what = f"No process runs the {role}, so {_WITHOUT[role]}."
            yield Problem("role_vacant", what, f"Start one with `oddsmith run --role {role}`.")
    if (still := now - (status["clock_moved_at"] or now)) > 2 * _BEHIND_SECONDS:
        what = (
            f"No label has been able to join for {rough_duration(still)}: some input partition is not read."
        )
        yield Problem("joining_stuck", what, "The status of the scorers names the partition and the cause.")
    if (trainer := status["trainer"]) and trainer["missing"] and trainer["examples"] >= _ENOUGH_EXAMPLES:
        what = f"No model can be trained from the {trainer['examples']:,} examples in the window."
        yield Problem("untrainable", what, trainer["missing"])
    recent = status["last_hour"]
    if recent["early"] > max(_FEWEST_LABELS, recent["matched"]):
        what = f"In the last hour {recent['early']:,.0f} labels came for events that have not been seen."
        yield Problem("labels_orphaned", what, "Check that labels carry their events' ids, spelled the same.")


def _partitions_since(status: dict[str, Any], key: str, seconds: float) -> str:
    """Names those whose time under `key` is longer ago than that."""
    late = [each for each in status["partitions"] if each[key] and each["fetched_at"] - each[key] > seconds]
    names = [f"{each['topic']}[{each['partition']}]" for each in late]
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED} more" if len(names) > _NAMED else "")


def _input(status: dict[str, Any]) -> Iterator[Problem]:
    recent = status["last_hour"]
    if status["registry_trouble"]:
        what = f"Avro records wait for the schema registry: {status['registry_trouble']}."
        yield Problem("registry", what, "Check --schema-registry, its user and password, and that it runs.")
    if status["offsets_lost"]:
        what = f"Kafka deleted up to {status['offsets_lost']:,} records before they were read."
        yield Problem("input_lost", what, "Raise the input topics' retention. A restart clears this message.")
    if dead := recent["dead_letters"]:
        commonest = max(status["dead_letters"], key=status["dead_letters"].get)
        yield Problem(
            "dead_letters",
            f"Dead letters in the last hour: {dead:,.0f}. The commonest reason is {commonest}.",
            f"Read the `reason` headers in the topic {status['name']}.dead-letters, and mend the producer.",
            "fault" if dead > _DEAD_SHARE * (dead + recent["events"] + recent["labels"]) else "notice",
        )


def _events(status: dict[str, Any]) -> Iterator[Problem]:
    # A pause is reported only if it is long beside the usual gap between events.
    usual_gap = min(status["uptime"], 3600) / max(1, status["last_hour"]["events"])
    if (silence := status["silence"] or 0) > max(_SILENT_SECONDS, min(_SILENT_GAPS * usual_gap, 3600)):
        remedy = f"If some should have, check whatever publishes to the topic {status['topics']['events']}."
        yield Problem("no_events", f"No event has come for {rough_duration(silence)}.", remedy, "notice")
    for each in status["missing_fields"]:
        new = f" {', '.join(each['successors'][:5])} appeared at the same time." if each["successors"] else ""
        yield Problem(
            "field_missing",
            f"No event has had the field {each['field']} for {rough_duration(each['seconds'])}, and "
            f"{each['share']:.0%} used to.{new}",
            "If a producer renamed it, give it its old name back: what was learned goes by the name. "
            + (
                "The live model relies on it." if each["relies"] else "The live model makes little use of it."
            ),
            "fault" if each["relies"] else "notice",
        )


def _labels(status: dict[str, Any]) -> Iterator[Problem]:
    recent, joiners = status["last_hour"], status["joiners"].values()
    if status["stalled"]:
        yield Problem(
            "stalled",
            "Labels have stopped coming. Learning is paused, and events are scored without the live counts.",
            "Mend whatever publishes the labels. Its backlog will be joined.",
        )
    elif any(joiner["held"] for joiner in joiners):
        what = "Labels have resumed after a stall. Learning waits for their backlog."
        yield Problem("held", what, "This passes after one --wait.", "notice")
    elif recent["events"] >= 5 * _FEWEST_LABELS and status["label_silence"] > _LABEL_SILENCE_SECONDS:
        what = f"Events are coming, and no label has for {rough_duration(status['label_silence'])}."
        yield Problem("labels_silent", what, "Check --labels-topic, and whatever publishes there.")
    elif recent["events"] >= _FEWEST_LABELS and not any(joiner["labels"] for joiner in joiners):
        remedy = "Check --labels-topic, and that labels are published there."
        yield Problem("no_labels", "Events are coming, but no label has been joined yet.", remedy, "notice")
    if recent["missed"] > max(_FEWEST_LABELS, recent["matched"]):
        yield Problem(
            "labels_missed",
            f"In the last hour {recent['missed']:,.0f} labels found no event, and "
            f"{recent['matched']:,.0f} did.",
            "Check that labels carry their events' ids, and raise --wait if they come later than that.",
        )
    if recent["crowded"]:
        what = f"{recent['crowded']:,.0f} events in the last hour found no room to wait for a label."
        yield Problem("crowded", what, "Raise --max-waiting, or shorten --wait.", "notice")
    if recent["discarded"]:
        what = f"{recent['discarded']:,.0f} events in the last hour were discarded for want of labels."
        yield Problem("discarded", what, "Check the label feed for gaps.", "notice")


def _model(status: dict[str, Any]) -> Iterator[Problem]:
    models = status["models"]
    if status["model"] is None:
        missing = status["trainer"] and status["trainer"]["missing"]
        remedy = missing or "One is trained as soon as there are labelled examples of two classes."
        overdue = status["uptime"] > _NO_MODEL_SECONDS and status["last_hour"]["events"]
        what = "There is no model yet, so every probability is null."
        yield Problem("no_model", what, remedy, "fault" if overdue else "notice")
    if status["pin"] is not None:
        what = f"Model {status['pin']} is pinned, so newer ones do not serve."
        yield Problem("pinned", what, "Run `oddsmith models unpin` when the cause is mended.", "notice")
    if len(models) >= _REFUSALS and not any(model["passed"] for model in models[:_REFUSALS]):
        yield Problem(
            "refused",
            f"The last {_REFUSALS} retrains were refused. The latest: {models[0]['reason']}",
            "The last good model still serves. Look for a change in the labels or in the events.",
        )
    elif models and status["last_hour"]["events"]:
        age = status["time"] - models[0]["time"]
        if age > _OLD_MODEL_SECONDS and status["uptime"] > _OLD_MODEL_SECONDS:
            what = f"Events are coming, and the last retrain was {rough_duration(age)} ago."
            yield Problem("old_model", what, "Check that labels arrive, and that a joiner and a trainer run.")


def _quality(status: dict[str, Any]) -> Iterator[Problem]:
    quality = status["quality"]
    predicted, observed = quality["predicted"], quality["observed"]
    if (
        max(predicted, observed) >= _FEWEST_LABELS
        and abs(predicted - observed) > _MISCALIBRATION * observed
        and quality["standard_errors"] > _STANDARD_ERRORS
    ):
        yield Problem(
            "miscalibrated",
            f"In the last hour the scores predicted {predicted:,.0f} positives, and {observed:,.0f} came.",
            "After a sudden change this passes by itself. If it lasts, look for lost or late labels. If it "
            "began with one model, go back with `oddsmith models pin N`.",
        )
    loss, base = quality["log_loss"], quality["base_log_loss"]
    if observed >= _FEWEST_LABELS and base and loss > _WORSE * base:
        yield Problem(
            "worse_than_base_rate",
            f"In the last hour the scores' log loss was {loss / base - 1:.0%} above a constant's.",
            "Look for swapped labels, or for a change in the events. If it began with one model, go back "
            "with `oddsmith models pin N`.",
        )
    if not quality["by_audits"] and any(each["varies_with_score"] for each in status["joiners"].values()):
        yield Problem(
            "unverified",
            "Labels come more often for some scores, so calibration is unverified without audit labels.",
            'Label a random sample of the events, and mark those labels with "audit": true.',
            "notice",
        )


def _slices(status: dict[str, Any]) -> Iterator[Problem]:
    if off := [each for each in status["slices"] if each["off"]]:
        first, more = off[0], f" Other slices that are off: {len(off) - 1}." if len(off) > 1 else ""
        yield Problem(
            "slice_off",
            f"Where {first['field']} is {first['value']}, the scores predicted "
            f"{share_text(first['predicted'])} and {share_text(first['observed'])} came.{more}",
            "After a sudden change this passes by itself. If it lasts, look for lost or late labels there.",
        )
    if unknown := status["unknown_slices"]:
        what = f"--slices names {', '.join(unknown)}, of which no event has had a value."
        yield Problem(
            "unknown_slices", what, "Check its spelling. A nested field has a dotted name.", "notice"
        )
