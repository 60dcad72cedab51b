"""The geometry of a plot. `plots.html` draws it as SVG."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from oddsmith.text import share_text
from oddsmith_core.data.metrics import Reliability


@dataclass(frozen=True)
class Axis:
    """Runs from the first tick to the last."""

    title: str
    ticks: np.ndarray
    text: Callable[[float], str] = "{:g}".format
    logarithmic: bool = False

    @classmethod
    def reaching(cls, title: str, values: np.ndarray, text: Callable[[float], str] = "{:g}".format) -> "Axis":
        """Round ticks that hold 0 and every finite value."""
        finite = values[np.isfinite(values)]
        least, most = float(finite.min(initial=0)), float(finite.max(initial=1e-9))
        steps = 10 ** np.floor(np.log10((most - least) / 5)) * np.array([1, 2, 2.5, 5, 10])
        step = steps[np.argmax(steps * 5 >= most - least)]
        return cls(title, step * np.arange(np.floor(least / step), np.ceil(most / step - 1e-9) + 1), text)

    def shares(self, values: np.ndarray) -> np.ndarray:
        """How far along the axis each value lies. One beyond an end lies on it."""
        inside, ends = np.clip(values, self.ticks[0], self.ticks[-1]), self.ticks[[0, -1]]
        if self.logarithmic:
            inside, ends = np.log(inside), np.log(ends)
        return (inside - ends[0]) / (ends[1] - ends[0])

    def marks(self) -> list[tuple[float, str]]:
        return list(zip(self.shares(self.ticks).tolist(), map(self.text, self.ticks.tolist()), strict=True))


@dataclass(frozen=True)
class Series:
    name: str
    x: np.ndarray
    y: np.ndarray
    style: Literal["main", "other", "reference"] = "main"
    dots: bool = False
    spread: np.ndarray | None = None
    """Half the length of each dot's error bar."""


@dataclass(frozen=True)
class Plot:
    title: str
    caption: str
    x: Axis
    y: Axis
    series: Sequence[Series]

    def points(self, series: Series) -> list[tuple[float, float, float, float, str]]:
        """Of each finite point: its shares of x and y, those of its bar's two ends, and its text."""
        kept = np.isfinite(series.y)
        x, y = series.x[kept], series.y[kept]
        spread = 0 if series.spread is None else series.spread[kept]
        shares = (self.x.shares(x), *(self.y.shares(each) for each in (y, y - spread, y + spread)))
        texts = [
            f"{self.x.title}: {self.x.text(a)}, {self.y.title}: {self.y.text(b)}"
            for a, b in zip(x, y, strict=True)
        ]
        return list(zip(*shares, texts, strict=True))


def reliability(groups: Reliability, binary: bool) -> Plot:
    reach = np.minimum(np.append(groups.predicted, groups.observed + 2 * groups.noise), 1)
    x, y = (Axis.reaching(title, reach, share_text) for title in ("Predicted", "Observed"))
    subject = "probability" if binary else "the likeliest class's probability"
    return Plot(
        "Reliability",
        f"Groups by {subject}. Bars are two standard errors, and should meet the diagonal.",
        x,
        y,
        [
            Series("", x.ticks, x.ticks, "reference"),
            Series("", groups.predicted, groups.observed, dots=True, spread=2 * groups.noise),
        ],
    )
