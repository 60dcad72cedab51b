"""What a report of mail counts for: little for others until several users agree, and in full for its user.

A *report* is a named label that is no audit, or any label that contradicts the model that scored its message.
A reporter who gave nearly all of the oldest labels, as an archive did, is a *labeller* and no user. So
nobody becomes one by reporting much.

A model with a thousand features a message learns an example by heart at almost any weight. So a user who
stands alone against the model gets a tiny one, which moves the log-odds of that message by well under one.
"""

from dataclasses import dataclass, replace

import numpy as np

from oddsmith_core.batches import NO_LABEL, Examples
from oddsmith_core.calibration.quantiles import Calibration
from oddsmith_core.calibration.selection_bias import among_mistakes
from oddsmith_core.data.config import Config
from oddsmith_core.data.evidence import keys_of
from oddsmith_core.data.feature_keys import WORD, field_group, groups_of
from oddsmith_core.data.logits import logit
from oddsmith_core.features.mail.likeness import alike, are_mail, fingerprints
from oddsmith_core.kernels.hash_table import ABSENT, KeyTable
from oddsmith_core.kernels.jit import kernel
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.model.model import Model
from oddsmith_core.model.predict import Predictor
from oddsmith_core.model.preferences import Preferences
from oddsmith_core.training.priors import Priors
from oddsmith_core.training.window import WindowRows

_QUORUM = 3
"""A label has its full weight once this many more users are for it than against it."""
_MOST_VOICES = 5
"""All the reports of one kind of message count as no more examples than this."""
_LONE_WEIGHT = 0.15
"""The weight of a report without a quorum, as a multiple of the precision of the words' prior."""
_OF_DELIVERY = [
    field_group(f"mail.{name}", WORD)
    for name in ("to", "relays", "sender", "authentication", "layout", "headers")
]
_LONE_KINDS = 10
"""Past so many kinds of message, one user's lone reports share their weight."""
_OLDEST, _OF_A_LABELLER = 100, 90
"""A labeller is a reporter who gave 90 of the window's 100 oldest labels of one class."""
_NEIGHBOURS = 1000
"""A report is compared with so many before it and after it."""
_MARGIN = 4.0
"""How far past the verdict's border a reported message is moved for its user, in scores."""
_MOST_OF_A_USER, _MOST_PREFERENCES = 200, 50_000
_THRESHOLD_DRIFT = 1.0
"""In log-odds: how much higher the flag's threshold may have been under an earlier model."""
_OF_EACH_CLASS = 100
_DOUBT = 0.005
"""A label that was published as surer than this is no report of a mistake."""
_LATEST = 5
_SURVEYED = 200


@dataclass(frozen=True)
class ReportWeights:
    """For each row of a window."""

    factors: np.ndarray
    """The factor on its weight."""
    chosen: np.ndarray
    """Whether a user chose to report it, so that it is of no fair sample."""
    current: bool = False
    """Whether users report by name, or the latest labels are reports.

    The live counts are then left out of the score, since they know nothing of reporters and copies.
    """

    @classmethod
    def of(cls, rows: WindowRows, config: Config, live: Model | None, priors: Priors) -> "ReportWeights":
        factors, chosen = np.ones(len(rows), np.float32), np.zeros(len(rows), np.bool_)
        if not _takes_reports(rows, config):
            return cls(factors, chosen)
        present, scored = rows.labels != NO_LABEL, rows.served["model"] > 0
        contrary = present & scored & ((rows.served["expected"] > 0.5) != (rows.labels == 1))
        by_user = _by_users(rows, present)
        order = rows.in_time_order(present & scored & ~rows.audited & are_mail(rows.keys))
        chosen[order] = by_user[order] | among_mistakes(_mistaken(rows, config, live)[order])
        found = order[(chosen | contrary)[order]]
        keys, users = rows.keys[found], rows.reporters[found] * by_user[found]
        people = np.unique(np.append(np.uint64(0), users), return_inverse=True)[1][1:]
        copies, voices, against, doubted = _poll(
            *fingerprints(keys), people, rows.labels[found], contrary[found]
        )
        shares = np.minimum(_MOST_VOICES / voices, 1) / copies
        # Between users who differ, the benefit of the doubt goes to delivery.
        disputed = (against > 0) & (rows.labels[found] == 1)
        lone = (people > 0) & (voices - against < _QUORUM) & ((doubted > 0) | disputed)
        kinds = np.bincount(people, shares * lone)
        bounds = (
            min(_LONE_WEIGHT * np.exp(priors.levels[1]), 1)
            * _LONE_KINDS
            / np.maximum(kinds, _LONE_KINDS)[people]
        )
        # The bound protects what the other labels teach, so it lifts where users' reports are all there is.
        others = np.count_nonzero(present) - np.count_nonzero(people)
        bounds **= others / (others + np.minimum(kinds, _LONE_KINDS).sum() + 1e-9)
        factors[found] = shares * np.where(lone, bounds, 1)
        return cls(factors, chosen, bool(people.any() or chosen[order[-_LATEST:]].sum() == _LATEST))

    def stripped(self, rows: WindowRows) -> WindowRows:
        """The rows without the features of delivery that many reports have, and next to no ham.

        Reports are nearly all of spam, so they would teach that the server's own headers are signs of it.
        """
        if not self.current:
            return rows
        reported = rows.keys[self.chosen].values
        keys, counts = np.unique(reported[np.isin(groups_of(reported), _OF_DELIVERY)], return_counts=True)
        common = counts > max(np.count_nonzero(self.chosen) / 4, 1)
        if not common.any():
            return rows
        starts, numbers = rows.keys.starts, KeyTable.of(keys[common]).find(rows.keys.values)
        places = np.flatnonzero(numbers != ABSENT)
        in_ham = np.bincount(numbers[places], rows.labels[starts.searchsorted(places, "right") - 1] == 0)
        lost = places[(in_ham < _QUORUM)[numbers[places]]]
        return replace(
            rows, keys=Ragged(starts - lost.searchsorted(starts), np.delete(rows.keys.values, lost))
        )


def preferences_of(rows: WindowRows, predictor: Predictor, config: Config) -> Preferences:
    """For each of the newest named labels, the shift that takes its message clearly to its side."""
    if not _takes_reports(rows, config):
        return Preferences()
    named = np.flatnonzero((rows.reporters != 0) & (rows.labels != NO_LABEL))
    named = named[np.lexsort((-named, -rows.label_times[named], rows.reporters[named]))]
    ages = np.arange(len(named)) - rows.reporters[named].searchsorted(rows.reporters[named])
    kept = np.flatnonzero(ages < _MOST_OF_A_USER)
    reports = rows[named[np.sort(kept[ages[kept].argsort(kind="stable")[:_MOST_PREFERENCES]])]]
    if not (reports := reports[are_mail(reports.keys)]):
        return Preferences()
    scores = predictor.predict(reports.keys, reports.times, reports.count_features).scores[:, 0]
    borders = _borders(predictor.model.informed, config)
    raised, lowered = max(borders) + _MARGIN - scores, min(borders) - _MARGIN - scores
    shifts = np.where(reports.labels == 1, np.maximum(raised, _MARGIN), np.minimum(lowered, -_MARGIN))
    return Preferences(reports.reporters, *fingerprints(reports.keys), shifts.astype(np.float64))


def may_be_reports(examples: Examples, served: np.ndarray) -> bool:
    """Whether any is a label of mail that the published probability did not foresee, or a withdrawal."""
    doubted = (np.abs(examples.labels - served["probability"]) > _DOUBT) & ~examples.waiting
    return bool(
        doubted.any() and are_mail(keys_of(examples.evidence[doubted.nonzero()[0][:_SURVEYED]])).any()
    )


def _takes_reports(rows: WindowRows, config: Config) -> bool:
    """Only mail with two classes does, and not where silence is a negative: there all labels count."""
    if len(config.classes) != 2 or config.unlabelled == "negative" or not len(rows):
        return False
    return bool(are_mail(rows.keys[rows.spaced(_SURVEYED)]).any())


def _by_users(rows: WindowRows, present: np.ndarray) -> np.ndarray:
    people = np.unique(rows.reporters, return_inverse=True)[1]
    labellers = np.bincount(people, present) == np.count_nonzero(present)
    for label in (0, 1):
        oldest = people[rows.labels == label][:_OLDEST]
        labellers |= np.bincount(oldest, minlength=len(labellers)) >= _OF_A_LABELLER
    return present & (rows.reporters != 0) & ~labellers[people]


def _mistaken(rows: WindowRows, config: Config, live: Model | None) -> np.ndarray:
    """Whether each label contradicts its event's verdict, whose threshold was about the live model's."""
    log_odds, border = logit(rows.served["probability"]), 0.0
    if live and config.false_positive_rate is not None:
        threshold = np.array([live.informed.threshold(config.false_positive_rate)])
        border = live.informed.normalizer.log_odds(threshold)[0] + _THRESHOLD_DRIFT
    # A model that has yet to see much of either class errs on any sample.
    settled = np.minimum((rows.labels == 0).cumsum(), (rows.labels == 1).cumsum()) >= _OF_EACH_CLASS
    return settled & np.where(rows.labels == 1, log_odds < max(border, 0), log_odds > 0)


def _borders(calibration: Calibration, config: Config) -> list[float]:
    """The scores of even odds, and of the flag."""
    even, rate = float(calibration.normalizer.scores(np.zeros(1))[0]), config.false_positive_rate
    # A model that knows next to nothing may give even odds to no score that occurs.
    even = float(np.clip(even, calibration.quantiles[0], calibration.quantiles[-1]))
    return [even] if rate is None else [even, calibration.threshold(rate)]


@kernel
def _poll(
    senders: np.ndarray, sketches: np.ndarray, people: np.ndarray, labels: np.ndarray, contrary: np.ndarray
) -> np.ndarray:
    """Four counts among the reports that are like each one. Each report of person 0 is a voice of its own.

    They are its reporter's own with its label, the voices for its label, the other users against it, and its
    reporter's own that are `contrary` to the model.
    """
    counts, heard = np.zeros((4, len(people))), np.full((len(people) + 1, 2), -1)
    for i in range(len(people)):
        for j in range(max(i - _NEIGHBOURS, 0), min(i + _NEIGHBOURS + 1, len(people))):
            if i == j or alike(senders[i], sketches[i], senders[j], sketches[j]):
                own = i == j or (people[i] == people[j] and people[i] > 0)
                new = people[j] == 0 or heard[people[j], labels[j]] != i
                heard[people[j], labels[j]] = i
                if labels[i] == labels[j]:
                    counts[0, i] += own
                    counts[1, i] += new
                    counts[3, i] += own and contrary[j]
                else:
                    counts[2, i] += new and people[j] > 0 and not own
    return counts
