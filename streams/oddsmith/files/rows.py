"""Rows of a file, whatever its format was."""

from dataclasses import dataclass, field

import numpy as np

from oddsmith_core.batches import Batch
from oddsmith_core.ragged import Ragged


@dataclass(frozen=True)
class Rows(Batch):
    events: Ragged
    """uint8: JSON objects, each with its id and without its label. Or packed rows: see `Source.header`."""
    ids: Ragged
    """uint8: the text of each id."""
    times: np.ndarray
    labels: np.ndarray
    """int16 indices into the classes, or `NO_LABEL`."""
    label_times: np.ndarray
    """When each label became known, which is never before its row."""
    numbers: np.ndarray
    """int64: each row's place in the file, from 1."""
    audited: np.ndarray = field(default_factory=lambda: np.zeros(0, np.bool_))
    """Whether each label comes from a random sample. Left out, none does."""

    def __post_init__(self) -> None:
        if not len(self.audited):
            object.__setattr__(self, "audited", np.zeros(len(self.times), np.bool_))
