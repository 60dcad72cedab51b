"""The file of scored records: one line for each row, in the order of the rows."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import IO

import numpy as np
import orjson

from oddsmith.files import Rows, parts
from oddsmith.files.sorting import Sorter
from oddsmith_core.batches import Batch, Rejection
from oddsmith_core.kernels.ragged import Ragged

_NO_FIGURES = dict.fromkeys(("probability", "percentile", "score", "model"))


@dataclass(frozen=True)
class _Lines(Batch):
    numbers: np.ndarray
    records: Ragged


class ScoreWriter:
    """With a sorter, lines wait in it until `finish`."""

    def __init__(self, output: IO[bytes], sorter: Sorter[_Lines] | None) -> None:
        self._output, self._sorter = output, sorter

    def add(self, rows: Rows, indices: np.ndarray, records: Ragged, rejections: Sequence[Rejection]) -> None:
        """`records` are those of the rows at `indices`. Any other row gets a line that says what is wrong."""
        if len(indices) < len(rows):
            unread = np.delete(np.arange(len(rows)), indices).tolist()
            details = {each.index: each.detail for each in rejections}
            errors = [
                orjson.dumps({"id": rows.ids.row(i).tobytes().decode(), **_NO_FIGURES, "error": details[i]})
                for i in unread
            ]
            records = Ragged.concatenate([records, Ragged.from_bytes(errors)])
            records = records[np.argsort(np.append(indices, unread))]
        if self._sorter:
            self._sorter.add(_Lines(rows.numbers, records))
        else:
            self._write(records)

    def finish(self) -> None:
        for lines in self._sorter or ():
            self._write(lines.records)
        self._output.flush()

    def _write(self, records: Ragged) -> None:
        self._output.write(parts.to_ragged(parts.joined(parts.to_text(records), "\n")).values.data)


@contextmanager
def writing_scores(output: IO[bytes], in_order: bool) -> Iterator[ScoreWriter]:
    """`in_order` says that the rows will come in the order of their file."""
    with closing(Sorter(_Lines, lambda lines: (lines.numbers, lines.numbers))) as sorter:
        writer = ScoreWriter(output, None if in_order else sorter)
        yield writer
        writer.finish()
