"""A backtest as one HTML page, which loads nothing from elsewhere and runs no script."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import PurePath

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from oddsmith.backtest.judge import Timeline
from oddsmith.backtest.plots import Axis, Plot, Series
from oddsmith.backtest.run import Backtest
from oddsmith.backtest.summary import Summary, share_text
from oddsmith.settings import DECLARATIONS
from oddsmith_core.measures import Measures
from oddsmith_core.network import Table

_CURVE_POINTS = 400
_SECTIONS_SHOWN = ("records", "learning", "output", "files")


def render(backtest: Backtest, summary: Summary, table: Table) -> str:
    """`table` is that of the backtest's sample."""
    pages = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["share"] = share_text
    settings = backtest.settings
    return pages.get_template("report.html").render(
        name=" and ".join(PurePath(path).name for path in backtest.source.name.split(" and ")),
        summary=summary,
        plots=list(_plots(backtest)),
        slices=backtest.slices.largest() if backtest.slices else [],
        flags=[
            f"{each.flag} {each.render(getattr(settings, name))}"
            for name, each in DECLARATIONS.items()
            if name in settings.given
            and each.section in _SECTIONS_SHOWN
            and getattr(settings, name) != each.default
        ],
    )


def _plots(backtest: Backtest) -> Iterator[Plot]:
    measures, timeline = backtest.judge.measures, backtest.judge.timeline()
    binary = len(backtest.source.classes) == 2
    if measures.rows:
        yield _reliability(measures, binary)
        if len((curve := measures.roc())[0]):
            yield _roc(*curve)
    if np.isfinite(timeline.loss).any():
        clock = _clock(backtest, timeline)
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


def _reliability(measures: Measures, binary: bool) -> Plot:
    groups = measures.reliability(by_doubt=True)
    reach = np.minimum(np.append(groups.predicted, groups.observed + 2 * groups.noise), 1)
    x, y = (Axis.reaching(title, reach, share_text) for title in ("Predicted", "Observed"))
    subject = "probability" if binary else "the likeliest class's probability"
    return Plot(
        "Reliability",
        f"Ten groups by {subject}. Bars are two standard errors, and should meet the diagonal.",
        x,
        y,
        [
            Series("", x.ticks, x.ticks, "reference"),
            Series("", groups.predicted, groups.observed, dots=True, spread=2 * groups.noise),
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


def _clock(backtest: Backtest, timeline: Timeline) -> Axis:
    """Rows are evenly spaced, so that one wrong date squeezes nothing."""
    ticks, known = np.linspace(0, len(backtest.source), 5), np.isfinite(timeline.times)
    starts, times = (timeline.places - timeline.places[0])[known], timeline.times[known]
    if not backtest.source.timed or len(times) < 2 or times[0] < -1e10:
        return Axis("Row", ticks, "{:,.0f}".format)
    span = times[-1] - times[0]
    style = "%Y-%m-%d" if span > 10 * 86400 else "%b %d %H:%M" if span > 3600 else "%H:%M:%S"

    def text(place: float) -> str:
        return format(datetime(1970, 1, 1) + timedelta(seconds=np.interp(place, starts, times)), style)

    return Axis("Time (UTC)", ticks, text)
