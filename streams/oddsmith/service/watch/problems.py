"""What is wrong with a process, and what to do about it, judged from its status alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from oddsmith.text import duration_text

_BEHIND_SECONDS = 60
_OLD_MODEL_SECONDS = 6 * 3600
_REFUSALS = 3
_DEAD_SHARE = 0.01
_FEWEST_LABELS = 100
_FULL_SKETCH = 0.5
_MISCALIBRATION, _STANDARD_ERRORS = 0.1, 4


@dataclass(frozen=True)
class Problem:
    kind: str
    what: str
    remedy: str
    severity: Literal["fault", "notice"] = "fault"
    """A process is healthy while it has only notices."""


def problems(status: dict[str, Any]) -> Iterator[Problem]:
    for check in (_process, _input, _labels, _model, _quality):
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
                f"The {role} has been behind for {duration_text(seconds)}, with {status['lag'][role]:,} "
                "records to read.",
                f"Nothing is lost, and a backlog passes. Is the lag still growing? {more}",
            )
    if status["untrimmed"]:
        what = f"Kafka does not let the service trim {', '.join(status['untrimmed'])}, which will grow."
        yield Problem("untrimmed", what, "Grant Delete on the service's own topics.")
    if (status["sketch_fill"] or 0) > _FULL_SKETCH:
        yield Problem(
            "sketch_full",
            f"The sketch is {status['sketch_fill']:.0%} full, so rare values are confused with others.",
            "Leave out fields that are unique to each event with --ignore, or begin a new service under "
            "another --name with a larger --sketch-size.",
            "notice",
        )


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
        yield Problem("no_model", "There is no model yet, so every probability is null.", remedy, "notice")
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
            what = f"Events are coming, and the last retrain was {duration_text(age)} ago."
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
    if not quality["by_audits"] and any(each["varies_with_score"] for each in status["joiners"].values()):
        yield Problem(
            "unverified",
            "Labels come more often for some scores, so calibration is unverified without audit labels.",
            'Label a random sample of the events, and mark those labels with "audit": true.',
            "notice",
        )
