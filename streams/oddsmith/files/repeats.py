"""Whether any id comes twice, at a small part of the cost of a join."""

import tempfile

import numpy as np

from oddsmith_core.features.marks import stand_in_ids
from oddsmith_core.kernels.ragged import Ragged

_RUN = 1 << 20
_RANGE_STARTS = np.arange(256, dtype=np.uint64) << np.uint64(56)


def hashes_of(ids: Ragged) -> np.ndarray:
    """The hashes by which the service joins."""
    return stand_in_ids(np.ones(len(ids), np.bool_), ids, "", np.arange(len(ids)))[0]


class RepeatCheck:
    """Hashes go to disk in sorted runs. Memory holds one run, or one range of hashes from every run."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="oddsmith-")  # noqa: SIM115
        self._run: list[np.ndarray] = []
        self._bounds: list[np.ndarray] = []
        """For each run, where in the file each range begins, and where the last ends."""

    def close(self) -> None:
        self._file.close()

    def add(self, ids: Ragged) -> None:
        self._run.append(hashes_of(ids))
        if sum(map(len, self._run)) >= _RUN:
            self._end_run()

    def any_repeats(self) -> bool:
        """Call it after the last `add`."""
        self._end_run()
        for index in range(len(_RANGE_STARTS)):
            pieces = []
            for bounds in self._bounds:
                self._file.seek(bounds[index])
                pieces.append(self._file.read(bounds[index + 1] - bounds[index]))
            if not np.diff(np.sort(np.frombuffer(b"".join(pieces), np.uint64))).all():
                return True
        return False

    def _end_run(self) -> None:
        if self._run:
            run, self._run = np.sort(np.concatenate(self._run)), []
            self._bounds.append(self._file.tell() + 8 * np.append(run.searchsorted(_RANGE_STARTS), len(run)))
            self._file.write(run.data)
