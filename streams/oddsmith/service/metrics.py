"""Prometheus metrics, read from a worker's state when they are scraped."""

from collections.abc import Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from oddsmith.service.status import model_number
from oddsmith.service.worker import Worker
from oddsmith_core.joiner import OUTCOMES
from oddsmith_core.reading import REJECTION_KINDS


class Metrics(Collector):
    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    def collect(self) -> Iterator[Metric]:
        state = self._worker.state
        yield CounterMetricFamily("oddsmith_events_scored", "Events scored.", state.events_scored)
        yield CounterMetricFamily("oddsmith_examples", "Examples sent to the trainer.", state.examples)
        letters = {kind: state.dead_letters[kind] for kind in REJECTION_KINDS}
        yield _counter("oddsmith_dead_letters", "Records that could not be used.", "reason", letters)
        labels = {outcome: state.labels[outcome] for outcome in OUTCOMES}
        yield _counter("oddsmith_labels", "Labels, by what became of them.", "outcome", labels)
        model = model_number(self._worker) or 0
        yield GaugeMetricFamily(
            "oddsmith_model_version", "The live model's number; 0 before the first.", model
        )


def _counter(name: str, description: str, label: str, values: Mapping[str, int]) -> Metric:
    family = CounterMetricFamily(name, description, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
