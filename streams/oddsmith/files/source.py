"""A file, read once and checked to its end, that then gives its rows in time order as often as asked."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from oddsmith.errors import UserError
from oddsmith.files import delimited, lines, parts
from oddsmith.files.labels import Spellings
from oddsmith.files.opening import Input, not_utf8
from oddsmith.files.rows import Rows
from oddsmith.files.sorting import Sorter
from oddsmith.files.times import TimeReader
from oddsmith.settings import Settings
from oddsmith_core.batches import NO_LABEL
from oddsmith_core.classes import is_audit
from oddsmith_core.features.packed import Header

Paths = Path | Sequence[Path] | None

_UNPACK = "Unpack it, or compress it with gzip."
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or a workbook. Unpack it, or save it as CSV.",
    b"\xd0\xcf\x11\xe0": "a workbook. Save it as CSV.",
    b"\x28\xb5\x2f\xfd": f"compressed with zstd. {_UNPACK}",
    b"\xfd7zXZ": f"compressed with xz. {_UNPACK}",
    b"BZh9": f"compressed with bzip2. {_UNPACK}",
    b"ARROW1": "an Arrow file. Save it as Parquet.",
    b"Obj\x01": "an Avro file. Save it as Parquet or JSON Lines.",
}

log = logging.getLogger(__name__)


class Source:
    """Iterating gives `Rows` in stable time order."""

    def __init__(
        self,
        name: str,
        found: Iterable[parts.Part],
        settings: Settings,
        sorter: Sorter[Rows],
        verbatim: bool,
        packed: bool,
    ) -> None:
        self.name = name
        self.header: Header | None = None
        """With one, the events are packed rows and not JSON."""
        self.in_order = True
        """Whether time order is the order of the file."""
        self.unreadable_labels = 0
        self.size = 0
        """The bytes of all the events as JSON, which for packed rows is an estimate."""
        self.largest = (0, 0)
        """The bytes of the largest event with its id, and its row."""
        self.longest_delay = settings.label_delay
        """No label is known later than this after its row."""
        self._sorter, self._delay = sorter, settings.label_delay
        self._clock = TimeReader(name, settings.date_order)
        self._spellings = Spellings(name)
        self._count = self._untimed = self._early_labels = 0
        self._previous, self._earliest, self._has_label_times = -np.inf, np.inf, False
        for part in found:
            if part.header and not packed:
                part = replace(part, events=part.header.to_json(part.events), header=None)
            self.header = part.header
            sorter.add(self._rows(part))
        if not self._count:
            raise UserError(f"{name} has no rows. Give a file with events in it.")
        if self._has_label_times and not self.timed:
            raise UserError(
                f"{name} says when labels were known ({settings.label_time_field!r}) but not when its rows "
                "happened. Name that field with --time-field."
            )
        if self._early_labels:
            log.warning(
                "In %s, %s labels are timed before their own rows, and count as known at the row's time. "
                "Are the two fields in one time zone?",
                name,
                f"{self._early_labels:,}",
            )
        if verbatim:
            self.classes, self._labels = self._spellings.as_written(settings)
        else:
            self.classes, self._labels, self.unreadable_labels = self._spellings.as_classes(settings)

    def __len__(self) -> int:
        return self._count

    @property
    def timed(self) -> bool:
        """Whether any row has a time of its own."""
        return self._untimed < self._count

    def __iter__(self) -> Iterator[Rows]:
        origin = self._earliest - self._untimed - 1 if self.timed else 0.0
        for rows in self._sorter:
            times = np.where(np.isinf(rows.times), origin + rows.numbers, rows.times)
            known = np.where(np.isnan(rows.label_times), times + self._delay, rows.label_times)
            yield replace(
                rows, times=times, labels=self._labels[rows.labels], label_times=np.maximum(known, times)
            )

    def _rows(self, part: parts.Part) -> Rows:
        first = self._count + 1
        self._count += len(part.events)
        times = self._filled(self._clock.read(part.times, first, "--time-field"))
        label_times = self._clock.read(part.label_times, first, "--label-time-field")
        labels = self._spellings.encode(part.labels, first)
        self._has_label_times |= not np.isnan(label_times).all()
        self.longest_delay = np.fmax.reduce(label_times - times, initial=self.longest_delay)
        self._early_labels += int(np.count_nonzero((label_times < times) & (labels != NO_LABEL)))
        audits = part.audits.dictionary_encode()
        audited = np.array([*map(is_audit, audits.dictionary.to_pylist()), False])[
            audits.indices.fill_null(-1).to_numpy()
        ]
        numbers = np.arange(first, self._count + 1)
        ids = parts.to_ragged(part.ids)
        sizes = part.events.lengths + ids.lengths + (part.header.growth if part.header else 0)
        self.size += int(sizes.sum())
        self.largest = max(self.largest, (int(sizes.max()), first + int(sizes.argmax())))
        return Rows(part.events, ids, times, labels, label_times, numbers, audited)

    def _filled(self, times: np.ndarray) -> np.ndarray:
        """A row with no time follows the one above by a second. Until a row has one, they wait at -inf."""
        times = np.append(self._previous, times)
        places = np.arange(len(times))
        timed = np.maximum.accumulate(np.where(np.isnan(times), 0, places))
        times = times[timed] + (places - timed)
        self.in_order &= bool((times[:-1] <= times[1:]).all())
        self._previous, times = times[-1], times[1:]
        self._untimed += int(np.count_nonzero(np.isinf(times)))
        self._earliest = times.min(initial=self._earliest, where=np.isfinite(times))
        return times


@contextmanager
def open_rows(
    file: Path | None,
    settings: Settings,
    *,
    spam: Paths = None,
    ham: Paths = None,
    labelled: bool = False,
    verbatim: bool = False,
    packed: bool = False,
    progress: Callable[[float], None] = lambda share: None,
) -> Iterator[Source]:
    """Read a file (`-` is standard input), or mail as `spam` and `ham`. Any fault shows here, not later.

    `labelled` refuses a file with no label field. `verbatim` leaves the labels for a service to interpret:
    each spelling is then a class. `packed` lets a table's rows stay packed, for a `Reader` that is given
    `Source.header`. `progress` is told the share that has been read.
    """
    boxes = {label: _paths(paths) for label, paths in (("spam", spam), ("ham", ham)) if paths}
    if bool(file) == bool(boxes):
        raise UserError("Give either a FILE, or mail as --spam PATH and --ham PATH.")
    with closing(Sorter(Rows, lambda rows: (rows.times, rows.numbers))) as sorter:
        with ExitStack() as stack:
            if file:
                opened = Input(Path(file), stack)
                name, found = opened.name, _reported(_parts(opened, settings, labelled), opened, progress)
            else:
                from oddsmith.files import mail

                name = " and ".join(str(path) for paths in boxes.values() for path in paths)
                found = mail.read(boxes, settings, stack, progress)
            source = Source(name, found, settings, sorter, verbatim, packed)
        pa.default_memory_pool().release_unused()  # Only Arrow could use it again.
        yield source


def _paths(paths: Path | Sequence[Path]) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | Path) else list(map(Path, paths))


def _parts(file: Input, settings: Settings, labelled: bool) -> Iterator[parts.Part]:
    """The content decides the format, so a pipe or a misnamed file is read as what it is."""
    head = file.head(4096)
    if head.startswith(b"PAR1\x15"):
        from oddsmith.files import parquet

        return parquet.read(file, settings, labelled)
    for magic, advice in _OTHER_FORMATS.items():
        if head.startswith(magic):
            raise UserError(f"{file.name} is {advice}")
    if re.match(rb"From \S+ +\w{3} \w{3} ", head):
        raise UserError(f"{file.name} is a mailbox. Give it as --spam or --ham.")
    if settings.encoding != "utf-8":
        file.transcode(settings.encoding)
        head = file.head(4096)
    if b"\0" in head[:8]:
        raise not_utf8(file.name)
    is_json = re.match(rb"(?:\s|(?:#|//|```).*\n)*+(\{|\[\s*[{\]])", head)
    return (lines if is_json else delimited).read(file, settings, labelled)


def _reported(
    found: Iterator[parts.Part], file: Input, progress: Callable[[float], None]
) -> Iterator[parts.Part]:
    for part in found:
        progress(file.share_read)
        yield part
