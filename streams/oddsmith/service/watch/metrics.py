"""Every metric, declared once. The endpoint and the reference page derive from here."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from prometheus_client import core
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from oddsmith.mail import verdict as mail
from oddsmith.service import screening
from oddsmith.service.avro.records import REJECTION_KIND
from oddsmith.service.http.scores import STATUSES
from oddsmith.service.watch.history import Histogram
from oddsmith.service.watch.problems import STOPPAGES
from oddsmith.service.watch.quality import QualitySums
from oddsmith.service.watch.slices import SHOWN
from oddsmith.service.watch.status import (
    VERSION,
    missing_fields,
    model_number,
    sketch_error,
    slices,
    status,
    unready,
)
from oddsmith.service.worker import ROLES, Worker
from oddsmith_core.features.reader import REJECTION_KINDS
from oddsmith_core.joining.joiner import DEPARTURES, OUTCOMES


@dataclass(frozen=True)
class Metric:
    kind: Literal["counter", "gauge", "histogram"]
    name: str
    help: str
    read: Callable[[Worker], Any]
    """A number, a `Histogram`, or with a label a mapping to numbers. None leaves the series out."""
    label: str | None = None
    values: Sequence[str] = ()
    """All that the label can be."""
    labels: Sequence[str] = ()
    """In place of `label`, where their values are not known beforehand. Keys are then tuples."""


_counter, _gauge = partial(Metric, "counter"), partial(Metric, "gauge")
_histogram = partial(Metric, "histogram")


def _by_role(read: Callable[[Worker, str], float]) -> Callable[[Worker], dict[str, float | None]]:
    return lambda w: {role: read(w, role) if role in w.roles else None for role in ROLES}


def _of_joiners(key: str, combine: Callable[..., Any] = sum) -> Callable[[Worker], Any]:
    return lambda w: combine(each[key] for each in w.state.joiners.values()) if w.state.joiners else None


def _of_trainer(key: str) -> Callable[[Worker], Any]:
    return lambda w: w.state.trainer and w.state.trainer()[key]


def _judged(worker: Worker) -> QualitySums:
    return QualitySums.of(worker.state.quality.total)


def _recent(worker: Worker) -> QualitySums:
    return worker.state.recent_quality(time.time())


def _stoppages(worker: Worker) -> dict[str, bool]:
    kinds = {problem["kind"] for problem in status(worker)["problems"]}
    return {kind: kind in kinds for kind in STOPPAGES}


def _of_slices(key: str) -> Callable[[Worker], Any]:
    return lambda w: {(each["field"], each["value"]): each[key] for each in slices(w)}


def _slices_off(worker: Worker) -> dict[tuple[str], int]:
    off = [each["field"] for each in slices(worker) if each["off"]]
    return {(field,): off.count(field) for field in worker.settings.slices if "joiner" in worker.roles}


def _model_age(worker: Worker) -> float | None:
    verdict = worker.catalog.verdicts.get(model_number(worker) or 0)
    return time.time() - verdict.time if verdict else None


SECTIONS: dict[str, list[Metric]] = {
    "Every process": [
        _gauge("oddsmith_build_info", "Always 1.", lambda w: {VERSION: 1}, "version", [VERSION]),
        _gauge("oddsmith_ready", "1 while /readyz says ok.", lambda w: unready(w) is None),
        _gauge(
            "oddsmith_lag_records",
            "Offsets still to be read. A joiner's or trainer's record is a whole batch.",
            _by_role(lambda w, role: w.state.lag(role)),
            *("role", ROLES),
        ),
        _gauge(
            "oddsmith_behind_seconds",
            "For how long some partition has had a backlog without a break.",
            _by_role(lambda w, role: w.state.behind(role, time.time())),
            *("role", ROLES),
        ),
        _gauge(
            "oddsmith_model_version",
            "The live model's number; 0 before the first.",
            lambda w: model_number(w) or 0,
        ),
        _gauge("oddsmith_model_age_seconds", "Time since the live model was trained.", _model_age),
        _gauge("oddsmith_model_pinned", "1 while a model is pinned.", lambda w: w.catalog.pin is not None),
        _gauge(
            "oddsmith_stoppage",
            "1 while the status has this kind of fault, which stops scoring, joining or training.",
            _stoppages,
            *("cause", STOPPAGES),
        ),
        _gauge(
            "oddsmith_untrimmed_topics",
            "Internal topics that grow because the last attempt to trim them failed.",
            lambda w: len(w.state.untrimmed),
        ),
    ],
    "Scorer": [
        _counter("oddsmith_events_scored_total", "Scored records written.", lambda w: w.state.events_scored),
        _counter(
            "oddsmith_events_stale_total",
            "Events scored without the live counts, during a backlog or a stall.",
            lambda w: w.state.events_stale,
        ),
        _histogram(
            "oddsmith_event_latency_seconds",
            "From an event's timestamp to the commit of its scored record.",
            lambda w: w.state.latencies,
        ),
        _counter("oddsmith_labels_read_total", "Readable label records.", lambda w: w.state.labels_read),
        _counter(
            "oddsmith_dead_letters_total",
            "Records that could not be used.",
            lambda w: w.state.dead_letters,
            *("reason", (*REJECTION_KINDS, REJECTION_KIND, screening.REJECTION_KIND)),
        ),
        _counter("oddsmith_tombstones_total", "Events with a null value.", lambda w: w.state.tombstones),
        _counter(
            "oddsmith_offsets_lost_total",
            "Offsets of the input that Kafka deleted before they were read.",
            lambda w: w.state.offsets_lost,
        ),
        _gauge(
            "oddsmith_sketch_fill_ratio",
            "The share of the sketch's cells that are in use.",
            lambda w: w.serving and w.serving.replica.counts.fill,
        ),
        _gauge(
            "oddsmith_sketch_error_events", "How often a value that never came seems to have.", sketch_error
        ),
        _gauge(
            "oddsmith_missing_fields",
            "Fields that help the live model, and that events have stopped carrying.",
            lambda w: sum(each["relies"] for each in missing_fields(w)),
        ),
        _gauge(
            "oddsmith_schema_registry_failing",
            "1 while records wait for a schema that cannot be fetched.",
            lambda w: bool(w.registry and w.registry.trouble),
        ),
        _counter(
            "oddsmith_mail_total",
            "The mail listeners' verdicts, rejections and reports, the records that they had to drop, "
            "and the callers that they turned away.",
            lambda w: w.state.mail,
            "outcome",
            mail.OUTCOMES,
        ),
        _counter(
            "oddsmith_http_score_requests_total",
            "Calls of POST /score, by the status of the answer.",
            lambda w: w.state.requests,
            *("code", [str(status) for status in STATUSES]),
        ),
        _histogram(
            "oddsmith_http_score_duration_seconds",
            "From a call's headers until its answer is ready.",
            lambda w: w.state.request_seconds,
        ),
    ],
    "Joiner": [
        _counter(
            "oddsmith_labels_total",
            "Labels, by what became of them.",
            lambda w: w.state.labels,
            *("outcome", OUTCOMES),
        ),
        _histogram(
            "oddsmith_label_delay_seconds", "From an event to its label's joining.", lambda w: w.state.delays
        ),
        _gauge("oddsmith_waiting_events", "Events that wait for a label.", _of_joiners("waiting")),
        _counter(
            "oddsmith_departures_total",
            "Events that stopped waiting, by how.",
            lambda w: w.state.departures,
            *("outcome", DEPARTURES),
        ),
        _counter("oddsmith_examples_total", "Examples sent to the trainer.", lambda w: w.state.examples),
        _gauge(
            "oddsmith_label_feed_stalled",
            "1 while labels are overdue and learning is paused.",
            _of_joiners("stalled", any),
        ),
    ],
    "Live quality, from the joiner": [
        _counter(
            "oddsmith_judged_examples_total",
            "The weight of the examples that a model had scored.",
            lambda w: _judged(w).weight,
        ),
        _counter(
            "oddsmith_judged_predicted_total",
            "The positives predicted of them.",
            lambda w: _judged(w).predicted,
        ),
        _counter(
            "oddsmith_judged_observed_total", "The positives among them.", lambda w: _judged(w).observed
        ),
        _counter(
            "oddsmith_judged_log_loss_total", "Their summed log loss, in nats.", lambda w: _judged(w).loss
        ),
        _counter(
            "oddsmith_judged_variance_total",
            "The variance that chance gives observed less predicted.",
            lambda w: _judged(w).variance,
        ),
        _gauge(
            "oddsmith_live_log_loss", "The mean log loss of the last hour.", lambda w: _recent(w).log_loss
        ),
        _gauge(
            "oddsmith_live_base_log_loss",
            "The log loss of always answering with that hour's base rate.",
            lambda w: _recent(w).base_log_loss,
        ),
        _gauge(
            "oddsmith_live_predicted_over_observed_ratio",
            "Predicted over observed positives in the last hour. 1 is calibrated.",
            lambda w: _recent(w).predicted_over_observed,
        ),
    ],
    "Slices, from the joiner": [
        _gauge(
            "oddsmith_slices_off",
            f"Of the {SHOWN} furthest, those off by over 10% and by more than chance explains.",
            _slices_off,
            labels=("field",),
        ),
        *(
            _gauge(name, meaning, _of_slices(key), labels=("field", "value"))
            for name, key, meaning in (
                (
                    "oddsmith_slice_predicted_ratio",
                    "predicted",
                    f"The mean probability, for the {SHOWN} furthest off.",
                ),
                ("oddsmith_slice_observed_ratio", "observed", "The share of positives in those."),
                (
                    "oddsmith_slice_standard_errors",
                    "standard_errors",
                    "By how many the first is above the second.",
                ),
            )
        ),
    ],
    "Trainer": [
        _counter(
            "oddsmith_retrains_total",
            "Retrains, by the gate's verdict.",
            lambda w: w.state.retrains,
            *("outcome", ("passed", "refused")),
        ),
        _histogram(
            "oddsmith_retrain_duration_seconds", "The time a retrain took.", lambda w: w.state.retrain_seconds
        ),
        _gauge("oddsmith_window_examples", "Examples in the training window.", _of_trainer("examples")),
        _gauge("oddsmith_window_bytes", "What the window counts against its memory.", _of_trainer("bytes")),
    ],
}
METRICS = [metric for section in SECTIONS.values() for metric in section]


class Metrics(Collector):
    """Reads a worker's state when it is scraped."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    def collect(self) -> Iterator[core.Metric]:
        for metric in METRICS:
            if (value := metric.read(self._worker)) is not None:
                yield _family(metric, value)


def _family(metric: Metric, value: Any) -> core.Metric:
    if isinstance(value, Histogram):
        buckets = zip(map(floatToGoString, value.bounds), value.counts.cumsum().tolist(), strict=True)
        return core.HistogramMetricFamily(metric.name, metric.help, list(buckets), value.sum)
    kind = core.CounterMetricFamily if metric.kind == "counter" else core.GaugeMetricFamily
    if metric.labels:
        family = kind(metric.name, metric.help, labels=metric.labels)
        for labels, number in value.items():
            family.add_metric(labels, number)
        return family
    if metric.label is None:
        return kind(metric.name, metric.help, float(value))
    family = kind(metric.name, metric.help, labels=[metric.label])
    for each in metric.values:
        if value[each] is not None:
            family.add_metric([each], value[each])
    return family
