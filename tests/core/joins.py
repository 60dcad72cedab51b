"""Builds observations for a joiner, and keeps what it says."""

import math
from collections import Counter, defaultdict

import numpy as np

from oddsmith_core.batches import NO_LABEL, Labels, Observations, Sightings, Watermark
from oddsmith_core.data import evidence
from oddsmith_core.data.config import Config
from oddsmith_core.data.feature_keys import EVERY_EVENT
from oddsmith_core.joining.archive import MemoryArchive
from oddsmith_core.joining.joiner import Joiner
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.sketch.columns import columns_for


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
    """Each event has one key, by default its id, or a row of keys. It is known by the first."""
    columns = _columns(ids, times, labels, audited)
    keys = columns[0] if keys is None else np.atleast_1d(keys)
    return Sightings(*columns, evidence_of(keys if keys.ndim == 2 else keys[:, None], probability))


def labels(ids, times, labels=1, audited=False):
    return Labels(*_columns(ids, times, labels, audited))


def watermarks(time):
    return Watermark("events", 0, 1, time), Watermark("labels", 0, 1, time)


def _first_keys(examples):
    keys = evidence.keys_of(examples.evidence)
    return keys.values[keys.starts[:-1]]


class Run:
    def __init__(self, archive=None, **settings):
        self.config = Config(**{"wait": 100.0, **settings})
        self.archive = archive or MemoryArchive()
        self.joiner = Joiner(self.config, self.archive)
        self.log = []
        self.examples = []
        """(key, id, label, revision, audited, boost, time), as they came."""
        self.previews = {}
        """By key: the label, its time and the boost of each waiting event that the trainer holds."""
        self.updates = []
        self.outcomes, self.departures = Counter(), Counter()

    def send(self, sightings=None, labels=None, until=None, marked=()):
        self.observe(Observations(sightings, labels, marked if until is None else watermarks(until)))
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
        if batch := joined.previews:
            columns = (
                _first_keys(batch),
                batch.labels,
                batch.label_times,
                batch.sampling_weights,
            )
            for key, label, *rest in zip(*[column.tolist() for column in columns], strict=True):
                if label == NO_LABEL:
                    del self.previews[key]
                else:
                    self.previews[key] = label, *rest
        if batch := joined.examples:
            keys = _first_keys(batch)
            for key in keys.tolist():
                self.previews.pop(key, None)
            columns = (
                keys,
                batch.ids,
                batch.labels,
                batch.revisions,
                batch.audited,
                batch.sampling_weights,
                batch.times,
            )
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
