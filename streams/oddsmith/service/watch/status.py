"""What a process says of itself, ready for JSON. It holds no secret, and of events only the `--slices`."""

import time
from dataclasses import asdict
from importlib.metadata import version
from statistics import median
from typing import Any

from oddsmith.service.state import Flow
from oddsmith.service.watch.problems import problems
from oddsmith.service.worker import Worker

VERSION = version("oddsmith")
_SILENT_SECONDS, _LATELY_SECONDS = 20.0, 60.0
_PRESENT_SECONDS = 10
_PROBES = 15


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
                causes = [cause for at, cause in group.interruptions if at > time.time() - _LATELY_SECONDS]
                return f"taking up {topic}[{number}]" + (
                    f", after a failure on {causes[-1]}" if causes else ""
                )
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
        "topics": {
            name: getattr(worker.settings, f"{name}_topic") for name in ("events", "labels", "scored")
        },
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
        "sketch_error": sketch_error(worker),
        "missing_fields": missing_fields(worker),
        "registry_trouble": worker.registry.trouble if worker.registry else None,
        "rates": Flow(*state.present.rate(_PRESENT_SECONDS, now).tolist())._asdict(),
        "silence": state.event_at and now - state.event_at,
        "label_silence": now - state.label_at,
        "last_hour": state.recent_flow(now)._asdict(),
        "quality": {
            **asdict(judged),
            "log_loss": judged.log_loss,
            "base_log_loss": judged.base_log_loss,
            "predicted_over_observed": judged.predicted_over_observed,
            "standard_errors": judged.standard_errors,
            "by_audits": catalog.calibrated_by_audits,
        },
        "sliced_by": worker.settings.slices,
        "unknown_slices": worker.presence.never_seen(worker.settings.slices),
        "slices": slices(worker),
        "partitions": [
            {"topic": topic, "partition": number, **reading._asdict(), "lag": reading.lag}
            for (topic, number), reading in sorted(state.reading.items())
        ],
        "untrimmed": sorted(state.untrimmed),
        "trim_failures": state.untrimmed,
        "missing_topics": state.missing_topics,
        "few_replicas": state.few_replicas,
        "vacant_roles": state.vacant_roles,
        "interruptions": {role: list(group.interruptions) for role, group in worker.groups.items()},
        "clock_moved_at": min((state.clock_moved_at[number] for number in state.joiners), default=None),
        "joiners": {str(number): joiners[number] for number in sorted(joiners)},
        "trainer": state.trainer() if state.trainer else None,
        "models": catalog.summaries(),
    }
    found = list(problems(facts))
    healthy = all(problem.severity == "notice" for problem in found)
    return {"healthy": healthy, "problems": [asdict(problem) for problem in found], **facts}


def slices(worker: Worker) -> list[dict[str, Any]]:
    return worker.state.slices.ranked(worker.catalog.values, time.time()) if worker.state.slices else []


def missing_fields(worker: Worker) -> list[dict[str, Any]]:
    """Each says whether the live model `relies` on it."""
    missing = worker.presence.missing(time.time())
    helping = {each.name for each in worker.catalog.ranking(worker.catalog.live).fields} if missing else set()
    return [{**each, "relies": each["field"] in helping} for each in missing]


def sketch_error(worker: Worker) -> float | None:
    """How often the sketch takes a value to have been seen that never was: the median of a few."""
    if not worker.serving:
        return None
    counts, now = worker.serving.replica.counts, time.time()
    return median(counts.lookup(key, now)["seen"] for key in range(1, _PROBES + 1))


def model_number(worker: Worker) -> int | None:
    """The model that this process scores with, or if it is no scorer the one that scorers should use."""
    if worker.serving:
        return worker.serving.model
    return worker.catalog.live.number if worker.catalog.live else None
