"""Small made-up streams whose true probabilities are known. Each has one trouble that real traffic has."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import expit

from oddsmith.setting_types import WindowSize
from oddsmith_core.batches import NO_LABEL

_HOUR, _DAY = 3600.0, 86_400.0
_ROWS = 40_000
_PLACES = np.arange(_ROWS) / _ROWS


@dataclass
class Scenario:
    columns: dict[str, np.ndarray]
    truth: np.ndarray
    labels: np.ndarray
    """As they are reported."""
    times: np.ndarray
    delays: Any = 60.0
    settings: dict[str, Any] = field(default_factory=dict)


def _clicks(random: np.random.Generator, more: Any = 0.0, span: float = _DAY, **columns: Any) -> Scenario:
    """A site and an ad matter, and `more` is added to the log-odds."""
    site, ad = random.integers(0, [[60], [15]], (2, _ROWS))
    truth = expit(random.normal(0, 0.7, 60)[site] + random.normal(0, 0.5, 15)[ad] - 2 + more)
    labels = (random.random(_ROWS) < truth).astype(np.int16)
    return Scenario({"site": _names(site), "ad": _names(ad), **columns}, truth, labels, span * _PLACES)


def _names(values: np.ndarray) -> np.ndarray:
    return np.char.add("v", values.astype(str))


def steady(random: np.random.Generator) -> Scenario:
    """Nothing but noise for a mechanism to chase."""
    return _clicks(random)


def smooth(random: np.random.Generator) -> Scenario:
    """Another model's score between 0.9 and 1, a daily rhythm, and two fields that matter together."""
    z, (left, right) = random.normal(size=_ROWS), random.integers(0, 4, (2, _ROWS))
    more = z + 0.7 * np.sin(2 * np.pi * 40 * _PLACES) + (left + right) % 2
    return _clicks(
        random, more, 40 * _DAY, score=0.9 + 0.1 * expit(z), left=_names(left), right=_names(right)
    )


def drift(random: np.random.Generator) -> Scenario:
    """Each campaign's effect swings."""
    campaign = random.integers(0, 40, _ROWS)
    return _clicks(random, 1.5 * np.sin(8 * _PLACES + campaign), campaign=_names(campaign))


def jump(random: np.random.Generator) -> Scenario:
    """The odds of all traffic grow ninefold."""
    return _clicks(random, np.log(9) * (_PLACES > 0.7) - 1, _HOUR)


def changed_value(random: np.random.Generator) -> Scenario:
    """One country's odds grow twentyfold."""
    country = random.integers(0, 6, _ROWS)
    return _clicks(random, 3 * ((country == 0) & (_PLACES > 0.6)), country=_names(country))


def new_campaigns(random: np.random.Generator) -> Scenario:
    """A fifth of the traffic goes to a campaign that is replaced twenty times."""
    campaign = np.where(random.random(_ROWS) < 0.2, 1 + 20 * _PLACES, 0).astype(int)
    return _clicks(random, np.append(0, random.normal(1, 1.5, 20))[campaign], campaign=_names(campaign))


def long_tail(random: np.random.Generator) -> Scenario:
    """Users come back less often than the window turns over."""
    user = random.integers(0, 1500, _ROWS)
    scenario = _clicks(random, random.normal(0, 1, 1500)[user], user=_names(user))
    scenario.settings = {"window": WindowSize(3000, None)}
    return scenario


def conversions(random: np.random.Generator) -> Scenario:
    """Only positives get a label, after days. The wait is most of the stream."""
    scenario = _clicks(random, span=40 * _DAY)
    scenario.labels[scenario.labels == 0] = NO_LABEL
    scenario.delays = random.exponential(4 * _DAY, _ROWS)
    scenario.settings = {"unlabelled": "negative", "wait": 30 * _DAY}
    return scenario


def unequal_delays(random: np.random.Generator) -> Scenario:
    """Positives are known within hours, and negatives after three days."""
    scenario = _clicks(random, span=12 * _DAY)
    scenario.delays = np.where(scenario.labels, random.exponential(2 * _HOUR, _ROWS), 3 * _DAY)
    return scenario


def report_burst(random: np.random.Generator, of_text: bool = False) -> Scenario:
    """From halfway, the only labels are 300 reports of one run of events that the model has missed."""
    run, content = (_PLACES >= 0.5) & (_PLACES < 0.5 + 300 / _ROWS), random.normal(size=_ROWS)
    content[run] = -1
    sender = np.where(run, 100, random.integers(0, 100, _ROWS))
    text = np.where(run, "please open the shared file now", "here are the notes from today")
    source = text if of_text else _names(sender)
    scenario = _clicks(random, 4 * content + 20 * run, content=content, source=source)
    scenario.labels[(_PLACES >= 0.5) & ~run] = NO_LABEL
    return scenario


def text_reports(random: np.random.Generator) -> Scenario:
    """The same, of messages."""
    return report_burst(random, of_text=True)


def huge_weight(random: np.random.Generator) -> Scenario:
    """One record weighs a billion times what the others do."""
    scenario = _clicks(random, weight=np.where(np.arange(_ROWS) == _ROWS // 4, 1e9, 1.0))
    scenario.settings = {"weight_field": "weight"}
    return scenario


SCENARIOS: dict[str, Callable[[np.random.Generator], Scenario]] = {
    each.__name__: each
    for each in (
        *(steady, smooth, drift, jump, changed_value, new_campaigns, long_tail),
        *(conversions, unequal_delays, report_burst, text_reports, huge_weight),
    )
}
