"""When to retrain, how, and why: a pure function of where the trainer stands."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from oddsmith_core.features.changes import ChangePoint
from oddsmith_core.training.surprise import Surprise
from oddsmith_core.training.tuning import Tuning

_CHEAP_CLASSES = 6
_FEWEST_POSITIVES = 50
_ROWS_PER_NAT, _MOST_NATS = 25_000, 8.0
"""A retrain costs more in a large window, so it takes more of a surprise."""


@dataclass(frozen=True)
class Retrain:
    sweep: bool
    reason: str
    change: ChangePoint | None = None
    """A change point to add."""
    surprised: bool = False
    follows: bool = False
    learns: bool = True
    """If not, the live model only gets its users' latest preferences."""


@dataclass(frozen=True)
class Situation:
    rows: int
    swept: int
    """How many of them the last sweep had. 0 if the next retrain cannot be an update."""
    fresh: int
    """Examples that came, or changed, since the last retrain."""
    revised: int
    """Corrections and withdrawals since the last sweep."""
    full: bool
    """Whether examples have left the window, so that it grows no more."""
    overfull: bool
    waited: float
    """Seconds since the last retrain."""
    threshold: float = 1.0
    """A factor on the evidence that a surprise needs."""
    follow_up: float = math.inf
    """After a surprise, so many fresh examples are worth another retrain."""
    classes: int = 2
    drift: float = 0.0
    """How far the level has moved since the last sweep."""
    immature: float = 0.0
    """The share of the last sweep's rows whose labels were likely to be on their way."""
    positives: int = 0
    """Waiting events that have got a label since the last retrain."""
    positive_share: float = 1.0
    """Of the last sweep's rows."""

    @property
    def news(self) -> int:
        """Positives also tell of the waiting events that got none, which matters if they come in batches."""
        enough = self.positives >= _FEWEST_POSITIVES
        return max(self.fresh, int(self.positives / self.positive_share) * enough)


def next_retrain(
    now: Situation, surprise: Callable[[], Surprise], gap: float, patience: float, tuning: Tuning
) -> Retrain | None:
    """`gap` is the shortest time between retrains, and after `patience` any change is worth one."""
    if not now.news:
        return None
    # Retrains of a small window are cheap and have much to learn, so they come at smaller shares.
    (least, most), size = (
        tuning.sweep_shares,
        now.rows * max(now.classes / _CHEAP_CLASSES, 1) / tuning.small_window,
    )
    small, fewest = size <= 1, max(tuning.fewest_for_update, now.classes)
    if now.overfull and now.news >= tuning.update_shares[1] * now.rows:
        return Retrain(True, "The window is full.")
    if now.drift > tuning.large_drift:
        most = tuning.drifted_share
    elif now.full:
        most = 1.0
    elif now.immature > tuning.immature_share:
        # An update cannot take back the weight that a wrong guess at a delay gave to waiting events.
        most = tuning.immature_sweep_share
    sweep = not now.swept or now.rows - now.swept >= min(max(least * size, least), most) * now.swept
    update_share = min(
        max(tuning.update_shares[0] * size / 4, tuning.update_shares[0]), tuning.update_shares[1]
    )
    sweep |= now.revised >= tuning.revised_share * now.rows
    if now.waited < gap * tuning.surprise_gap:
        return None
    found = surprise()
    if now.waited >= gap:
        if now.news >= least * now.rows:
            return Retrain(sweep or small, "Enough of the window is new.", found.change)
        if now.swept and not small and now.news >= max(update_share * now.rows, fewest):
            return Retrain(sweep, "Enough of the window is new.", found.change)
        if now.waited >= patience and math.isfinite(patience):
            return Retrain(True, "Some of the window has been new for long.", found.change)
    if found.nats > now.threshold * (tuning.surprise_nats + min(now.rows / _ROWS_PER_NAT, _MOST_NATS)):
        return Retrain(sweep or small, "New labels were a surprise.", found.change, surprised=True)
    if now.news >= now.follow_up:
        return Retrain(sweep or small, "More labels have come since a surprise.", follows=True)
    return None


def next_threshold(threshold: float, done: Retrain, saved: float, tuning: Tuning) -> float:
    """It doubles with each surprise whose retrain `saved` next to nothing, and otherwise halves."""
    return 2 * threshold if done.surprised and saved < 2 * tuning.surprise_nats else max(threshold / 2, 1.0)


def next_follow_up(follow_up: float, done: Retrain, saved: float, tuning: Tuning) -> float:
    """A retrain after a surprise rests on few labels, so it is repeated each time that they double."""
    if done.surprised and saved >= 2 * tuning.surprise_nats:
        return tuning.fewest_for_update
    return 2 * follow_up if done.follows or done.surprised else math.inf
