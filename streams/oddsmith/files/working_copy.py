"""The rows of all the files, on disk and sorted by time: the events, and apart from them label records."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from oddsmith.errors import UserError
from oddsmith.files import parts
from oddsmith.files.labels import Spellings
from oddsmith.files.large_mail import with_mail_abridged
from oddsmith.files.repeats import RepeatCheck
from oddsmith.files.rows import Rows
from oddsmith.files.sorting import Sorter
from oddsmith.files.times import TimeReader
from oddsmith.settings import Settings
from oddsmith_core.batches import NO_LABEL
from oddsmith_core.data.labels import is_audit
from oddsmith_core.features.packed import Header
from oddsmith_core.kernels.ragged import Ragged


class WorkingCopy:
    """Takes parts, each with its file's name and its first row there. Labels are codes of `spellings`."""

    def __init__(self, name: str, settings: Settings, packed: bool, stack: ExitStack) -> None:
        self.spellings = Spellings(name)
        self.ids = stack.enter_context(closing(RepeatCheck()))
        self.header: Header | None = None
        self.in_order = True
        self.rows = 0
        """How many rows of the files of events have been numbered."""
        self.event_count = self.label_count = self.early_labels = 0
        self.size = 0
        self.largest = (0, 0)
        self.longest_delay = settings.label_delay
        self.has_label_times = False
        self._settings, self._packed, self._stack = settings, packed, stack
        self._events, self._labels = self._sorter(), self._sorter()
        self._clock = TimeReader(settings)
        self._untimed = 0
        self._previous, self._earliest = -np.inf, np.inf

    @property
    def timed(self) -> bool:
        return self._earliest < np.inf

    def events(self) -> Iterator[Rows]:
        for rows in self._events:
            times = self._times_of(rows)
            known = np.where(np.isnan(rows.label_times), times + self._settings.label_delay, rows.label_times)
            yield replace(rows, times=times, label_times=np.maximum(known, times))

    def labels(self) -> Iterator[Rows]:
        """Rows with no event. One with no time has an infinite one, and `NO_LABEL` withdraws a label."""
        return iter(self._labels)

    def add_events(self, part: parts.Part, file: str, first_row: int, with_label_records: bool) -> None:
        """`with_label_records` says that the rows which have a label are labels."""
        part = self._in_common_form(part)
        if part.fields and not part.header:
            part = replace(part, events=with_mail_abridged(part.events, self._settings))
        rows = self._rows(part, file, first_row, self.rows + 1)
        self.rows += len(rows)
        if with_label_records:
            self._add_labels(rows[rows.labels != NO_LABEL])
            if not len(rows := rows[rows.labels == NO_LABEL]):
                return
        rows = replace(rows, times=self._filled(rows.times))
        self.event_count += len(rows)
        self.has_label_times |= not np.isnan(rows.label_times).all()
        self.longest_delay = np.fmax.reduce(rows.label_times - rows.times, initial=self.longest_delay)
        self.early_labels += int(
            np.count_nonzero((rows.label_times < rows.times) & (rows.labels != NO_LABEL))
        )
        sizes = rows.events.lengths + rows.ids.lengths + (part.header.growth if part.header else 0)
        self.size += int(sizes.sum())
        self.largest = max(self.largest, (int(sizes.max()), int(rows.numbers[sizes.argmax()])))
        self._events.add(rows)
        if not part.nameless.all():
            self.ids.add(rows.ids)

    def add_labels(self, part: parts.Part, file: str, first_row: int) -> None:
        """As in the service, a record that names no label has `--default-label`, and `null` withdraws one."""
        if part.nameless.any():
            raise UserError(
                f"Row {first_row + part.nameless.argmax():,} of {file} has no {self._settings.id_field!r}, "
                "so its label belongs to no event. Mend or remove it."
            )
        if (silent := ~part.has_label).any():
            if (default := self._settings.default_label) is None:
                raise UserError(
                    f"Row {first_row + silent.argmax():,} of {file} has no {self._settings.label_field!r}. "
                    "If that means a click, set --default-label click. Or name the field with --label-field."
                )
            part = replace(part, labels=pc.if_else(silent, parts.text(default), part.labels))
        self._add_labels(self._rows(part, file, first_row, first_row, "--label-time-field"))

    def turn_into_labels(self, chosen: np.ndarray) -> None:
        """Make label records of the rows of events that are `chosen`, which is a mask by their numbers."""
        with closing(self._events) as events:
            self._events = self._sorter()
            for rows in events:
                labels = rows[chosen[rows.numbers]]
                known = np.fmax(labels.label_times, self._times_of(labels))
                self._add_labels(replace(labels, label_times=known))
                self._events.add(rows[~chosen[rows.numbers]])
                self.event_count -= len(labels)

    def _times_of(self, rows: Rows) -> np.ndarray:
        origin = self._earliest - self._untimed - 1 if self.timed else 0.0
        return np.where(np.isinf(rows.times), origin + rows.numbers, rows.times)

    def _add_labels(self, rows: Rows) -> None:
        times = np.where(np.isnan(rows.label_times), rows.times, rows.label_times)
        self.has_label_times |= not np.isnan(times).all()
        times = np.where(np.isnan(times), np.inf, times)
        numbers = self.label_count + 1 + np.arange(len(rows))
        self.label_count += len(rows)
        blank = Ragged.blank(len(rows), np.uint8)
        self._labels.add(replace(rows, events=blank, times=times, label_times=times, numbers=numbers))

    def _rows(
        self, part: parts.Part, file: str, first_row: int, first_number: int, time_flag: str = "--time-field"
    ) -> Rows:
        audits = part.audits.dictionary_encode()
        audited = np.array([*map(is_audit, audits.dictionary.to_pylist()), False])
        return Rows(
            part.events,
            parts.to_ragged(part.ids),
            self._clock.read(part.times, file, first_row, time_flag),
            self.spellings.encode(part.labels, file, first_row),
            self._clock.read(part.label_times, file, first_row, "--label-time-field"),
            first_number + np.arange(len(part.events)),
            audited[audits.indices.fill_null(-1).to_numpy()],
            parts.to_ragged(part.reporters),
        )

    def _in_common_form(self, part: parts.Part) -> parts.Part:
        """Rows stay packed only while all files are tables with the same columns."""
        if self._packed and not self.rows:
            self.header = part.header
        if self.header and part.header and np.array_equal(self.header.fields, part.header.fields):
            self.header.readable &= part.header.readable
            return part
        if self.header:
            with closing(self._events) as packed:
                self._events = self._sorter()
                for rows in packed:
                    self._events.add(replace(rows, events=self.header.to_json(rows.events)))
            self.header = None
        return replace(part, events=part.header.to_json(part.events), header=None) if part.header else part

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

    def _sorter(self) -> Sorter[Rows]:
        return self._stack.enter_context(closing(Sorter(Rows, lambda rows: (rows.times, rows.numbers))))
