"""A backtest as one HTML page, which loads nothing from elsewhere and runs no script."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from oddsmith.backtest.run import Backtest
from oddsmith.backtest.summary import Summary
from oddsmith.network.forms import describe, to_svg
from oddsmith.plots import Axis, Plot, Series, reliability
from oddsmith.settings import DECLARATIONS
from oddsmith.templates import templates
from oddsmith.text import printable, share_text, time_text
from oddsmith_core.importance import FEWEST_ROWS, Table, learn
from oddsmith_core.importance.ablation import Ranking

_CURVE_POINTS = 400
_MOST_FIELDS_DRAWN = 50
"""A wider network would hold the report up, and be too small to read on its page."""
_SECTIONS_SHOWN = ("records", "learning", "output", "files")


def render(backtest: Backtest, summary: Summary, table: Table) -> str:
    """`table` is that of the backtest's sample."""
    pages = templates(__package__)
    settings = backtest.settings
    return pages.get_template("report.html").render(
        name=backtest.source.title,
        summary=summary,
        network=_network(table, summary.ranking),
        plots=list(_plots(backtest)),
        difference=summary.comparison and _difference(backtest, summary.figures["baseline"]),
        flags=[
            f"{each.flag} {each.render(getattr(settings, name))}"
            for name, each in DECLARATIONS.items()
            if name in settings.given
            and each.section in _SECTIONS_SHOWN
            and getattr(settings, name) != each.default
        ],
    )


def _network(table: Table, ranking: Ranking) -> dict[str, object] | None:
    if len(table.typical) < FEWEST_ROWS or not 0 < len(table.fields) <= _MOST_FIELDS_DRAWN:
        return None
    network = learn(table, ranking)
    return {
        "picture": to_svg(network, "the backtest's sample"),
        "description": describe(network),
        # Leaks head the page already, and that a field adds nothing is for the larger sample to say.
        "advice": [printable(each.message) for each in network.advice if each.kind == "duplicate"],
    }


def _plots(backtest: Backtest) -> Iterator[Plot]:
    measures, timeline = backtest.judge.measures, backtest.judge.timeline()
    binary = len(backtest.source.classes) == 2
    if measures.rows:
        yield reliability(measures.reliability(by_doubt=True), binary)
        if len((curve := measures.roc())[0]):
            yield _roc(*curve)
    if np.isfinite(timeline.loss).any():
        clock = _clock(backtest, backtest.judge.ticks)
        yield Plot(
            "Loss over time",
            "Lower is better. The base rate always answers with the file's own shares of the classes.",
            clock,
            Axis.reaching("Log loss", np.append(timeline.loss, timeline.base_loss), "{:.3g}".format),
            [
                Series("base rate", timeline.places, timeline.base_loss, "other"),
                Series("oddsmith", timeline.places, timeline.loss, dots=True),
            ],
        )
        yield Plot(
            "Predicted and observed over time",
            "A lasting gap means that the stream changes faster than its labels come.",
            clock,
            Axis.reaching(
                "Positive" if binary else "Right",
                np.append(timeline.predicted, timeline.observed),
                share_text,
            ),
            [
                Series("observed", timeline.places, timeline.observed, "other"),
                Series("predicted", timeline.places, timeline.predicted, dots=True),
            ],
        )


def _roc(false: np.ndarray, true: np.ndarray) -> Plot:
    quarters = np.linspace(0, 1, 5)
    x = Axis("Negatives flagged", quarters, share_text)
    if np.trapezoid(true, false) > 0.95:  # All that there is to see would lie on the left edge.
        lowest = np.clip(np.floor(np.log10(false[false > 0][0])), -5, -2)
        x = Axis(x.title, 10 ** np.arange(lowest, 1), share_text, logarithmic=True)
    along = x.shares(false) + true
    kept = np.unique(np.searchsorted(along, np.linspace(0, along[-1], _CURVE_POINTS)))
    chance = np.geomspace(x.ticks[0], 1) if x.logarithmic else quarters
    return Plot(
        "ROC",
        "What each threshold catches, and at what cost. The dashed line is chance.",
        x,
        Axis("Positives flagged", quarters, share_text),
        [Series("", chance, chance, "reference"), Series("", false[kept], true[kept])],
    )


def _difference(backtest: Backtest, baseline: dict[str, Any]) -> Plot:
    judge, clock = backtest.judge, _clock(backtest, backtest.judge.period_ticks)
    starts, differences = np.array(
        [(each["row"] - 1, each["difference"]) for each in baseline["over_time"]]
    ).T
    middles = starts + (judge.period.stop - judge.period.first) / len(judge.block_starts) / 2
    return Plot(
        "Difference over time",
        "Above the dashed line, this run is better. The stretches' scatter gives the standard error.",
        clock,
        Axis.reaching("Points of gain", differences, "{:.3g}".format),
        [
            Series("", clock.ticks, np.zeros(len(clock.ticks)), "reference"),
            Series("overall", clock.ticks, np.full(len(clock.ticks), baseline["difference"]), "other"),
            Series("stretch", middles, differences, dots=True),
        ],
    )


def _clock(backtest: Backtest, places: np.ndarray) -> Axis:
    """Rows are evenly spaced, so that one wrong date squeezes nothing."""
    time_at = backtest.judge.clock.time_at
    ticks = np.union1d(places, places[0] + 1 if places[0] == places[-1] else places[0])
    if not backtest.source.timed:
        return Axis("Row", ticks, lambda place: f"{place + 1:,.0f}")
    span = time_at(ticks[-1]) - time_at(ticks[0])
    style = "%Y-%m-%d" if span > 10 * 86400 else "%b %d %H:%M" if span > 3600 else "%H:%M:%S"
    return Axis("Time (UTC)", ticks, lambda place: time_text(time_at(place), style))
