"""Examples and windows made straight from columns, for the tests of the learner's parts."""

import numpy as np

from oddsmith_core.batches import Examples
from oddsmith_core.data import evidence
from oddsmith_core.data.config import Config
from oddsmith_core.data.feature_keys import VALUE, VALUE_BITS, field_group
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.training.window import Window


def group(field):
    return field_group(field, VALUE)


def keys_for(**columns):
    """A key for each field of each row, from columns of small whole numbers."""
    keys = [np.asarray(each, np.uint64) | group(field) << VALUE_BITS for field, each in columns.items()]
    return Ragged(np.arange(len(keys[0]) + 1) * len(keys), np.column_stack(keys).ravel())


def examples_of(
    times,
    labels,
    keys=None,
    *,
    ids=None,
    label_times=np.nan,
    waiting=False,
    probabilities=np.nan,
    sampling_weights=1,
    audited=False,
):
    """A single value stands for a whole column. `probabilities` are those that were published."""
    count = len(times)
    headers = np.zeros(count, evidence.HEADER)
    headers["weight"], headers["expected"], headers["probability"] = 1, probabilities, probabilities
    headers["model"] = headers["choice"] = ~np.isnan(probabilities)
    return Examples(
        ids=np.array(np.arange(count) if ids is None else ids, np.uint64),
        revisions=np.zeros(count, np.uint8),
        times=np.array(times, np.float64),
        labels=np.full(count, labels, np.int16),
        sampling_weights=np.full(count, sampling_weights, np.float32),
        audited=np.full(count, audited, np.bool_),
        evidence=evidence.pack(headers, Ragged.blank(count, np.uint64) if keys is None else keys, None),
        label_times=np.full(count, label_times, np.float64),
        waiting=np.full(count, waiting, np.bool_),
    )


def rows_of(*columns, **named):
    window = Window(Config())
    window.add(examples_of(*columns, **named), 1)
    return window.rows
