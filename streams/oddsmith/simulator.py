"""Simulated ad traffic whose true click probabilities are known.

An impression's log-odds are a sum of effects: site, country, device, slot, campaign and creative, the price,
and how well the campaign suits the site's topic. The user id is noise. At one moment a running campaign
changes its appeal and a new one starts. Nothing here touches Kafka or a clock.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from scipy.special import expit, logit

from oddsmith_core.batches import NO_LABEL, Batch
from oddsmith_core.kernels.ragged import Ragged

CAMPAIGNS = (
    *("sneakers", "mortgage", "pizza", "airline", "streaming", "insurance"),
    *("phones", "garden", "charity", "hotels", "puzzles", "launch"),
)
CHANGED = CAMPAIGNS.index("sneakers")
NEW = CAMPAIGNS.index("launch")

_CHANGE = 1.5
_NEW_APPEAL = 2.0
_NEW_SHARE = 0.05
_TOPICS = ("news", "sport", "games", "travel", "food", "money")
_COUNTRIES = ("us", "uk", "de", "fr", "in", "br", "jp", "ng")
_DEVICES = ("phone", "desktop", "tablet")
_SLOTS = ((320, 50), (300, 250), (728, 90), (160, 600))
_PRICES = np.geomspace(0.2, 8, 40)
_SITES = 120
_CREATIVES = 3
_HEX = [f"{number:03x}" for number in range(4096)]


@dataclass(frozen=True)
class Traffic(Batch):
    events: Ragged
    """uint8: JSON objects, with an id and no label."""
    ids: Ragged
    """uint8: the ids as text."""
    times: np.ndarray
    labels: np.ndarray
    """int16: 1 for a click. Otherwise NO_LABEL, or 0 where the simulator reports negatives."""
    label_times: np.ndarray
    """When the label becomes known. Without a label, the event's time."""
    numbers: np.ndarray
    """int64: each event's place in the stream, from 0."""
    truth: np.ndarray
    """The probability with which each event was clicked."""
    campaigns: np.ndarray
    """Indices into CAMPAIGNS."""

    @property
    def clicked(self) -> np.ndarray:
        return self.labels == 1


class Simulator:
    """An endless stream, `rate` events a second from the time `start`. How it is cut up changes nothing.

    From event number `change_at`, campaign CHANGED is clicked more and campaign NEW runs. `click_rate` is
    that of an impression with no effect either way. Clicks follow after an exponential delay with mean
    `click_delay`, cut off at `longest_delay`. With `negatives_after`, the rest get a 0 that long afterwards.
    """

    def __init__(
        self,
        seed: int = 0,
        *,
        rate: float = 1000.0,
        start: float = 1_700_000_000.0,
        change_at: int | None = None,
        click_rate: float = 0.04,
        click_delay: float = 5.0,
        longest_delay: float = np.inf,
        negatives_after: float | None = None,
    ):
        self._rate = rate
        self._start = start
        self._change_at = np.inf if change_at is None else change_at
        self._click_delay = click_delay
        self._longest_delay = longest_delay
        self._negatives_after = negatives_after
        self._random = np.random.default_rng(seed)
        self._market = _Market(self._random, click_rate)
        self._taken = 0

    def take(self, count: int) -> Traffic:
        """The next `count` events."""
        numbers = np.arange(self._taken, self._taken + count)
        self._taken += count
        times = self._start + numbers / self._rate
        # One row of draws an event, so that the stream does not depend on the size of the batches.
        click, delay, *draws = self._random.random((count, 11)).T
        changed = numbers >= self._change_at
        shown = _Impressions.draw(draws, changed)
        truth = expit(self._market.log_odds(shown, changed))
        clicked = click < truth
        delays = -self._click_delay * np.log1p(delay * np.expm1(-self._longest_delay / self._click_delay))
        silence = NO_LABEL if self._negatives_after is None else 0
        digits = [numbers >> 24 & 4095, numbers >> 12 & 4095, numbers & 4095]
        return Traffic(
            events=_EVENT.fill(*digits, *vars(shown).values()),
            ids=_ID.fill(*digits),
            times=times,
            labels=np.where(clicked, 1, silence).astype(np.int16),
            label_times=times + np.where(clicked, delays, self._negatives_after or 0),
            numbers=numbers,
            truth=truth,
            campaigns=shown.creative // _CREATIVES,
        )

    def batches(self, events: int | None, size: int = 4096) -> Iterator[Traffic]:
        """The next `events` events, or with None no end of them, `size` at a time."""
        end = np.inf if events is None else self._taken + events
        while self._taken < end:
            yield self.take(int(min(size, end - self._taken)))


@dataclass(frozen=True)
class _Impressions:
    """Each column is an index into the values of its field, in the order of the fields in an event."""

    site: np.ndarray
    country: np.ndarray
    device: np.ndarray
    slot: np.ndarray
    creative: np.ndarray
    price: np.ndarray
    user: np.ndarray

    @classmethod
    def draw(cls, draws: list[np.ndarray], changed: np.ndarray) -> "_Impressions":
        site, country, device, slot, campaign, is_new, creative, price, user = draws
        campaigns = np.where(changed & (is_new < _NEW_SHARE), NEW, _zipf(campaign, NEW, 0.5))
        return cls(
            site=_zipf(site, _SITES, 1),
            country=_zipf(country, len(_COUNTRIES), 1),
            device=_zipf(device, len(_DEVICES), 1),
            slot=_zipf(slot, len(_SLOTS), 0.5),
            creative=campaigns * _CREATIVES + _zipf(creative, _CREATIVES, 0),
            price=_zipf(price, len(_PRICES), 0),
            user=_zipf(user, len(_HEX), 0.5),
        )


class _Market:
    """The effects that a model has to find."""

    def __init__(self, random: np.random.Generator, click_rate: float):
        def effects(spread: float, *shape: int) -> np.ndarray:
            drawn = random.normal(0, spread, shape)
            return drawn - drawn.mean()

        self._base = logit(click_rate)
        self._site = effects(0.6, _SITES)
        self._country = effects(0.3, len(_COUNTRIES))
        self._device = effects(0.3, len(_DEVICES))
        self._slot = effects(0.3, len(_SLOTS))
        self._price = 0.3 * np.log(_PRICES)
        self._creative = effects(0.2, len(CAMPAIGNS) * _CREATIVES)
        self._fit = effects(0.4, len(CAMPAIGNS), len(_TOPICS))
        self._campaign = effects(0.5, len(CAMPAIGNS))
        self._campaign[[CHANGED, NEW]] = 0, _NEW_APPEAL

    def log_odds(self, shown: _Impressions, changed: np.ndarray) -> np.ndarray:
        campaign = shown.creative // _CREATIVES
        return (
            self._base
            + self._site[shown.site]
            + self._country[shown.country]
            + self._device[shown.device]
            + self._slot[shown.slot]
            + self._price[shown.price]
            + self._creative[shown.creative]
            + self._campaign[campaign]
            + self._fit[campaign, shown.site % len(_TOPICS)]
            + _CHANGE * (changed & (campaign == CHANGED))
        )


def _zipf(draws: np.ndarray, values: int, exponent: float) -> np.ndarray:
    """Uniform draws as indices, the first of them the most common."""
    bounds = np.cumsum(np.arange(1.0, values + 1) ** -exponent)
    return np.searchsorted(bounds, draws * bounds[-1])


class _Template:
    """Texts made of one piece from each list, put together by a single gather."""

    def __init__(self, *choices: list[str]):
        self._pieces = Ragged.from_bytes([piece.encode() for pieces in choices for piece in pieces])
        self._firsts = np.array([0, *accumulate(map(len, choices[:-1]))])

    def fill(self, *columns: np.ndarray) -> Ragged:
        pieces = self._pieces[(np.column_stack(columns) + self._firsts).ravel()]
        return Ragged(pieces.starts[:: len(columns)].copy(), pieces.values)


def _site(number: int) -> str:
    topic = _TOPICS[number % len(_TOPICS)]
    return f'"site":"{topic}{number // len(_TOPICS) + 1}.example","topic":"{topic}"'


_ID = _Template([f"ad-{digits}" for digits in _HEX], _HEX, _HEX)
_EVENT = _Template(
    [f'{{"id":"ad-{digits}' for digits in _HEX],
    _HEX,
    _HEX,
    [f'",{_site(number)}' for number in range(_SITES)],
    [f',"country":"{country}"' for country in _COUNTRIES],
    [f',"device":"{device}"' for device in _DEVICES],
    [f',"slot":{{"w":{width},"h":{height}}}' for width, height in _SLOTS],
    [f',"campaign":"{name}","creative":"{name}-{n + 1}"' for name in CAMPAIGNS for n in range(_CREATIVES)],
    [f',"price":{price:.2f}' for price in _PRICES],
    [f',"user":"u{digits}"}}' for digits in _HEX],
)
