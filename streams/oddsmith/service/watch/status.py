"""What a process says of itself, ready for JSON. It holds no secret, and no content of any event."""

import time
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from oddsmith.service.watch.problems import problems
from oddsmith.service.worker import Worker

VERSION = version("oddsmith")
_SILENT_SECONDS = 20.0


def unready(worker: Worker) -> str | None:
    """Why this process is not at work on all that it has been given, or None if it is."""
    if not worker.state.compiled:
        return "compiling kernels"
    if (silence := time.time() - worker.catalog.heard_at) > _SILENT_SECONDS:
        return f"Kafka has not answered for {silence:.0f} s"
    if worker.serving and not worker.serving.ready.is_set():
        return "loading the counts and the model"
    for role in worker.roles:
        group = worker.groups[role]
        if group.assigned is None:
            return f"joining the group {group.name}"
        for topic, number in sorted(group.assigned - worker.state.reading.keys()):
            if topic != worker.layout.counts:
                return f"taking up {topic}[{number}]"
    return None


def status(worker: Worker) -> dict[str, Any]:
    state, serving, catalog = worker.state, worker.serving, worker.catalog
    now, reason = time.time(), unready(worker)
    joiners = {number: report.status for number, report in serving.replica.reports.items()} if serving else {}
    joiners |= state.joiners
    judged = state.recent_quality(now)
    facts = {
        "name": worker.settings.name,
        "version": VERSION,
        "roles": worker.roles,
        "brokers": worker.settings.brokers,
        "time": now,
        "uptime": now - state.started,
        "ready": reason is None,
        "unready": reason,
        "kernels": state.kernels,
        "model": model_number(worker),
        "pin": catalog.pin.number if catalog.pin else None,
        "stale": serving.stale(now) if serving else None,
        "stalled": any(joiner["stalled"] for joiner in joiners.values()),
        "events_scored": state.events_scored,
        "events_stale": state.events_stale,
        "tombstones": state.tombstones,
        "offsets_lost": state.offsets_lost,
        "labels_read": state.labels_read,
        "dead_letters": dict(state.dead_letters),
        "labels": dict(state.labels),
        "departures": dict(state.departures),
        "examples": state.examples,
        "retrains": dict(state.retrains),
        "waiting": sum(joiner["waiting"] for joiner in joiners.values()),
        "lag": {role: state.lag(role) for role in worker.roles},
        "behind": {role: state.behind(role, now) for role in worker.roles},
        "sketch_fill": serving.replica.counts.fill if serving else None,
        "registry_trouble": worker.registry.trouble if worker.registry else None,
        "last_hour": state.recent_flow(now)._asdict(),
        "quality": {
            **asdict(judged),
            "log_loss": judged.log_loss,
            "base_log_loss": judged.base_log_loss,
            "predicted_over_observed": judged.predicted_over_observed,
            "standard_errors": judged.standard_errors,
            "by_audits": catalog.calibrated_by_audits,
        },
        "partitions": [
            {"topic": topic, "partition": number, **vars(reading), "lag": reading.lag}
            for (topic, number), reading in sorted(state.reading.items())
        ],
        "untrimmed": sorted(state.untrimmed),
        "joiners": {str(number): joiners[number] for number in sorted(joiners)},
        "trainer": state.trainer,
        "models": catalog.summaries(),
    }
    found = list(problems(facts))
    healthy = all(problem.severity == "notice" for problem in found)
    return {"healthy": healthy, "problems": [asdict(problem) for problem in found], **facts}


def model_number(worker: Worker) -> int | None:
    """The model that this process scores with, or if it is no scorer the one that scorers should use."""
    if worker.serving:
        return worker.serving.model
    return worker.catalog.live.number if worker.catalog.live else None
