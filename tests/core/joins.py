"""Builds observations for a joiner, and keeps what it says."""

import math
from collections import Counter, defaultdict

import numpy as np

from oddsmith_core import evidence
from oddsmith_core.archive import MemoryArchive
from oddsmith_core.batches import NO_LABEL, Labels, Mark, Observations, Sightings
from oddsmith_core.columns import EVERY_EVENT, columns_for
from oddsmith_core.config import Config
from oddsmith_core.joiner import Joiner
from oddsmith_core.ragged import Ragged


def evidence_of(keys, probability=np.nan, weight=1.0):
    """Evidence for events that each have the keys of one row."""
    keys = np.asarray(keys, np.uint64)
    headers = np.zeros(len(keys), evidence.HEADER)
    headers["weight"], headers["expected"], headers["probability"] = weight, probability, probability
    return evidence.pack(headers, Ragged(np.arange(len(keys) + 1) * keys.shape[1], keys.ravel()), None)


def _columns(ids, times, labels, audited):
    kinds = (np.uint64, np.float64, np.int16, np.bool_)
    columns = np.broadcast_arrays(np.atleast_1d(ids), times, labels, audited)
    return [np.array(column, kind) for column, kind in zip(columns, kinds, strict=True)]


def events(ids, times, labels=NO_LABEL, audited=False, keys=None, probability=np.nan):
    """Each event has one key, by default its id."""
    columns = _columns(ids, times, labels, audited)
    keys = columns[0] if keys is None else np.atleast_1d(keys)
    return Sightings(*columns, evidence_of(keys[:, None], probability))


def labels(ids, times, labels=1, audited=False):
    return Labels(*_columns(ids, times, labels, audited))


def marks(time):
    return Mark("events", 0, 1, time), Mark("labels", 0, 1, time)


class Run:
    def __init__(self, archive=None, **settings):
        self.config = Config(**{"wait": 100.0, **settings})
        self.archive = archive or MemoryArchive()
        self.joiner = Joiner(self.config, self.archive)
        self.log = []
        self.examples = []
        """(key, id, label, revision, audited, boost, time), as they came."""
        self.updates = []
        self.outcomes, self.departures = Counter(), Counter()

    def send(self, sightings=None, labels=None, until=None, marked=()):
        self.observe(Observations(sightings, labels, marked if until is None else marks(until)))
        return self

    def observe(self, observations):
        self.log.append(observations)
        self.joiner.observe(observations, 2 * len(self.log))
        self.keep(self.joiner.drain())
        while self.joiner.busy:
            self.keep(self.joiner.drain())

    def play(self, sightings, labels, step, until):
        """Both feeds side by side, yielding the time after each step."""
        for time in np.arange(step, until + step, step):
            parts = [part[(part.times >= time - step) & (part.times < time)] for part in (sightings, labels)]
            self.send(*parts, until=time)
            yield time

    def finish(self):
        return self.send(until=math.inf)

    def records(self, positions):
        return [(record, 2 * n) for n, record in enumerate(self.log, 1) if 2 * n in positions]

    def keep(self, joined):
        if batch := joined.examples:
            keys = evidence.keys_of(batch.evidence).values
            columns = keys, batch.ids, batch.labels, batch.revisions, batch.audited, batch.boosts, batch.times
            self.examples += zip(*[column.tolist() for column in columns], strict=True)
        self.updates += joined.counts
        self.outcomes.update(joined.outcomes)
        self.departures.update(joined.departures)

    @property
    def window(self):
        """The label that a trainer would hold for each key."""
        held = defaultdict(list)
        for key, identity, label, revision, *_ in self.examples:
            if revision:
                held[identity].pop()
            if label != NO_LABEL:
                held[identity].append((key, label))
        return dict(pair for pairs in held.values() for pair in pairs)

    def counts(self, key=EVERY_EVENT, now=0.0, half_life=-1):
        """A key's quantities (seen, negative, positive, expected), decayed to `now`."""
        columns = columns_for(len(self.config.classes))
        total = np.zeros(len(columns.rates))
        for update in self.updates:
            amounts = update.amounts[update.keys == key].sum(axis=0)
            total += (-1 if update.withdrawn else 1) * amounts * np.exp2((update.time - now) * columns.rates)
        return total.reshape(columns.quantities, -1)[:, half_life]
