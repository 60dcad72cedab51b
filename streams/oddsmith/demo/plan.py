"""What the demo plays, and the settings with which a service learns it in seconds."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

import numpy as np

from oddsmith.files import Rows, Source
from oddsmith.settings import Settings
from oddsmith.simulator import CAMPAIGNS, CHANGED, NEW, Simulator

_EVENTS = 200_000
_FASTEST, _SHORTEST_SECONDS = 5000, 20
_ENDLESS_CHANGE_SECONDS = 60
_CLICK_SECONDS, _LONGEST_CLICK_SECONDS, _WAIT_SECONDS = 0.5, 2.0, 4.0

FACTS = np.dtype([("number", np.int64), ("label", np.int16), ("truth", np.float64), ("campaign", np.int16)])
"""What the demo knows of an event and the service does not. Of a file's rows it knows no truth (NaN)."""

CHANGES = {
    CHANGED: f"{CAMPAIGNS[CHANGED]} (appeal jumps)",
    NEW: f"{CAMPAIGNS[NEW]} (new campaign)",
}


@dataclass(frozen=True)
class Plan:
    title: str
    settings: Settings
    batches: Iterator[tuple[Rows, np.ndarray]]
    """Rows with their `FACTS`."""
    events: int | None
    """None if there is no end."""
    rate: float
    change_at: int | None = None
    """The event at which simulated campaigns change. None for a file."""


def simulated(settings: Settings, events: int | None, rate: float | None) -> Plan:
    total = _EVENTS if events is None else events or None
    rate = rate or _rate(total)
    change_at = total // 2 if total else int(_ENDLESS_CHANGE_SECONDS * rate)
    simulator = Simulator(
        rate=rate, change_at=change_at, click_delay=_CLICK_SECONDS, longest_delay=_LONGEST_CLICK_SECONDS
    )
    batches = (
        (
            Rows(each.events, each.ids, each.times, each.labels, each.label_times, each.numbers),
            _facts(each.numbers, each.clicked, each.truth, each.campaigns),
        )
        for each in simulator.batches(total)
    )
    # The simulator's records have these fields, whatever the user's own file of settings is for.
    fixed = {name: getattr(Settings, name) for name in ("format", "id_field", "classes", "weight_field")}
    settings = _with_quick_defaults(replace(settings, **fixed, unlabelled="negative"))
    return Plan("simulated ad traffic", settings, batches, total, rate, change_at)


def of_file(source: Source, settings: Settings, events: int | None, rate: float | None) -> Plan:
    total = min(len(source), events or len(source))

    def batches() -> Iterator[tuple[Rows, np.ndarray]]:
        done = 0
        for rows in source:
            rows = rows[: total - done]
            labels = rows.outcomes(settings.unlabelled)
            yield rows, _facts(done + np.arange(len(rows)), labels, np.nan, -1)
            done += len(rows)
            if done == total:
                return

    settings = _with_quick_defaults(replace(settings, classes=tuple(source.classes)))
    return Plan(PurePath(source.name).name, settings, batches(), total, rate or _rate(total))


def _rate(events: int | None) -> float:
    return min(_FASTEST, events / _SHORTEST_SECONDS) if events else _FASTEST


def _with_quick_defaults(settings: Settings) -> Settings:
    quick: dict[str, Any] = {"retrain_every": 2.0, "partitions": 1, "shards": 1, "sketch_size": 16 << 20}
    if settings.unlabelled == "negative":
        quick["wait"] = _WAIT_SECONDS
    return replace(settings, **{name: each for name, each in quick.items() if name not in settings.given})


def _facts(*columns: Any) -> np.ndarray:
    facts = np.empty(len(columns[0]), FACTS)
    for name, column in zip(FACTS.names or (), columns, strict=True):
        facts[name] = column
    return facts
