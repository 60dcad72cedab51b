"""Rows of a file, whatever its format was."""

from dataclasses import dataclass, field

import numpy as np

from oddsmith_core.batches import Batch
from oddsmith_core.kernels.ragged import Ragged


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
    """int64: each row's place in the files, from 1."""
    audited: np.ndarray = field(default_factory=lambda: np.zeros(0, np.bool_))
    """Whether each label comes from a random sample. Left out, none does."""
    reporters: Ragged = field(default_factory=lambda: Ragged.blank(0, np.uint8))
    """uint8: who gave each label. Empty if that is not known."""
    successors: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    """int64: 0, or for a row with no label whose id comes again during its wait, how many rows later comes
    the one that waits in its place. As in the service, silence does not make such a row a negative."""

    def __post_init__(self) -> None:
        if not len(self.audited):
            object.__setattr__(self, "audited", np.zeros(len(self.times), np.bool_))
        if not len(self.reporters):
            object.__setattr__(self, "reporters", Ragged.blank(len(self.times), np.uint8))
        if not len(self.successors):
            object.__setattr__(self, "successors", np.zeros(len(self.times), np.int64))

    def outcomes(self, unlabelled: str) -> np.ndarray:
        """The labels, with what silence means under this setting of `--unlabelled`."""
        if unlabelled != "negative":
            return self.labels
        return np.where(self.successors > 0, self.labels, np.maximum(self.labels, 0))
