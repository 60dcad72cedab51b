"""The status page, which loads nothing from elsewhere and updates itself in place."""

import asyncio
import shlex
from collections.abc import Iterator
from typing import Any

import numpy as np

from oddsmith.plots import Axis, Plot, Series, reliability
from oddsmith.service.state import RECENT_SECONDS, Flow, WorkerState
from oddsmith.service.watch import quality
from oddsmith.service.watch.status import status
from oddsmith.service.worker import Worker
from oddsmith.settings import DECLARATIONS, Settings
from oddsmith.templates import script_of, templates
from oddsmith.text import rough_duration, share_text

_TRAFFIC_POINTS, _QUALITY_POINTS = 84, 30
_CLOCKS = (("Hours ago", 3600), ("Minutes ago", 60), ("Seconds ago", 1))
_SERVICE_FLAGS = ("brokers", "name")
_INPUT_FLAGS = ("brokers", "events_topic", "labels_topic", "format", "id_field", "label_field")

_pages = templates(__package__)
_pages.filters |= {
    "duration": rough_duration,
    "rate": lambda rate: f"{rate:,.0f}" if rate >= 10 else f"{rate:.2g}",
}
_SCRIPT, _DIGEST = script_of(__package__)

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    f"script-src 'sha256-{_DIGEST}'; connect-src 'self'",
    "Cache-Control": "no-store",
}


async def render(worker: Worker) -> str:
    facts, settings = status(worker), worker.settings
    plots = list(_plots(worker.state, facts, binary=len(worker.config.classes) == 2))
    flags = {"service": _flags(settings, _SERVICE_FLAGS), "input": _flags(settings, _INPUT_FLAGS)}
    page, ranking = _pages.get_template("page.html"), worker.catalog.ranking(worker.catalog.live)
    # Drawing takes some milliseconds, which scoring should not wait for.
    return await asyncio.to_thread(
        page.render, status=facts, plots=plots, ranking=ranking, flags=flags, script=_SCRIPT
    )


def _flags(settings: Settings, names: tuple[str, ...]) -> str:
    """Those of these settings that are not the default, for a command that users may paste in a shell."""
    values = ((DECLARATIONS[name], getattr(settings, name)) for name in names)
    return " ".join(
        f"{each.flag} {shlex.quote(each.render(value))}" for each, value in values if value != each.default
    )


def _plots(state: WorkerState, facts: dict[str, Any], binary: bool) -> Iterator[Plot]:
    now = facts["time"]
    times, sums, width = state.flow.series(now, _TRAFFIC_POINTS)
    if len(times) < 2 or not sums.any():
        return
    clock, unit = _clock(now - times[0])
    rates = dict(zip(Flow._fields, sums.T / width, strict=True))
    names = ("events", "labels") if "scorer" in facts["roles"] else ("examples", "matched")
    if facts["roles"] != ("trainer",):
        main, other, x = rates[names[0]], rates[names[1]], clock.ticks[-1] - (now - times) / unit
        yield Plot(
            "Traffic",
            "What this process has committed.",
            clock,
            Axis.reaching("A second", np.concatenate([main, other, [1e-3]]), "{:,g}".format),
            [Series("labels", x, other, "other"), Series(names[0], x, main)],
        )

    recent = state.quality.last(RECENT_SECONDS, now)
    if recent.any():
        yield reliability(quality.reliability(recent), binary)
    times, sums, _ = state.quality.series(now, _QUALITY_POINTS)
    kept = sums[:, 0].any(axis=1)
    if not kept.any():
        return
    x, judged = clock.ticks[-1] - (now - times[kept]) / unit, list(map(quality.QualitySums.of, sums[kept]))
    loss, base, predicted, observed = np.array(
        [(j.log_loss, j.base_log_loss, j.predicted / j.weight, j.observed / j.weight) for j in judged]
    ).T
    yield Plot(
        "Loss over time",
        "Published probabilities against the labels that came later. Lower is better.",
        clock,
        Axis.reaching("Log loss", np.append(loss, base), "{:.3g}".format),
        [Series("base rate", x, base, "other"), Series("oddsmith", x, loss, dots=True)],
    )
    yield Plot(
        "Predicted and observed over time",
        "A lasting gap means that the stream changes faster than its labels come.",
        clock,
        Axis.reaching("Positive" if binary else "Right", np.append(predicted, observed), share_text),
        [Series("observed", x, observed, "other"), Series("predicted", x, predicted, dots=True)],
    )


def _clock(seconds: float) -> tuple[Axis, int]:
    """An axis that ends now, and the seconds in its unit. It needs no time zone."""
    title, unit = next((each for each in _CLOCKS if seconds >= 2 * each[1]), _CLOCKS[-1])
    ticks = Axis.reaching(title, np.array([seconds / unit])).ticks
    return Axis(title, ticks, lambda place: f"{ticks[-1] - place:.3g}"), unit
