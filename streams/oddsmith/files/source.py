"""Files, read once and checked to their ends, that then give their rows in time order as often as asked."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from oddsmith.errors import UserError
from oddsmith.files import fields, mail, parts
from oddsmith.files.join import Join, find_copies
from oddsmith.files.loading import Loader
from oddsmith.files.opening import STANDARD_INPUT
from oddsmith.files.rows import Rows
from oddsmith.files.working_copy import WorkingCopy
from oddsmith.settings import Settings
from oddsmith_core.features.reader import Reader

Paths = Path | Sequence[Path] | None

log = logging.getLogger(__name__)


class Source:
    """Iterating gives `Rows` in stable time order."""

    def __init__(
        self,
        paths: Sequence[Path],
        copy: WorkingCopy,
        first_rows: dict[int, str],
        labels: tuple[tuple[str, ...], np.ndarray, int],
    ) -> None:
        self.name = _name(paths)
        self.title = _name([Path(path.name or path) for path in paths])
        """The name without folders."""
        self.header = copy.header
        """With one, the events are packed rows and not JSON."""
        self.timed = copy.timed
        """Whether any row has a time of its own."""
        self.in_order = copy.in_order
        """Whether time order is the order of the files."""
        self.size = copy.size
        """The bytes of all the events as JSON, which for packed rows is an estimate."""
        self.largest = copy.largest
        """The bytes of the largest event with its id, and its row."""
        self.longest_delay = copy.longest_delay
        """No label is known later than this after its row."""
        self.classes, self._labels, self.unreadable_labels = labels
        self._copy, self._first_rows = copy, first_rows
        self._join: Join | None = None

    def __len__(self) -> int:
        return self._copy.event_count

    def __iter__(self) -> Iterator[Rows]:
        rows = (replace(each, labels=self._labels[each.labels]) for each in self._copy.events())
        return self._join.apply(rows) if self._join else rows

    def label_records(self) -> Iterator[Rows]:
        """The labels that were kept apart, as rows with no event, by time. `NO_LABEL` withdraws one."""
        for rows in self._copy.labels():
            if len(rows := rows[~np.isin(rows.labels, self._copy.spellings.strays)]):
                yield replace(rows, labels=self._labels[rows.labels])

    def where(self, number: int) -> str:
        """The row with this number, in words: `row 7`, or among several files `row 7 of b.csv`."""
        if len(self._first_rows) < 2:
            return f"row {number:,}"
        first = max(each for each in self._first_rows if each <= number)
        return f"row {number - first + 1:,} of {self._first_rows[first]}"

    def take_copies_as_labels(self, settings: Settings) -> None:
        """As in the service, a row that copies a waiting one and adds a label is only that label."""
        reader = Reader(replace(settings.schema(), format="json"))
        reader.header, copies = self.header, np.zeros(self._copy.rows + 1, np.bool_)
        for numbers in find_copies(self, reader, settings.config().wait):
            copies[numbers] = True
        if copies.any():
            self._copy.turn_into_labels(copies)

    def join_by_id(self, settings: Settings, with_labels: bool, stack: ExitStack) -> None:
        """From here on, rows have their `successors`, and `with_labels` the labels that were kept apart."""
        labels = self.label_records() if with_labels else ()
        join = Join(self, labels, settings.config().wait, settings.label_delay, stack)
        self._check_labelled_repeats(join.repeats, settings)
        if with_labels and (unmatched := self._copy.label_count - join.matched):
            if not join.matched:
                label, event = (
                    next(rows).ids.row(0).tobytes().decode() for rows in (self._copy.labels(), iter(self))
                )
                raise UserError(
                    f"No label belongs to an event of {self.name}. The first label has the id {label!r:.60}, "
                    f"and the first event {event!r:.60}. Check --id-field, and that "
                    "both clocks are in one time zone."
                )
            log.warning(
                "Left out %s of %s labels: no event has their id, or they are timed over a wait before it.",
                *(f"{unmatched:,}", f"{self._copy.label_count:,}"),
            )
        self._join, self.longest_delay = join, max(self.longest_delay, join.longest_delay)

    def _check_labelled_repeats(self, repeats: list[tuple[int, int]], settings: Settings) -> None:
        """A row that repeats an id with a label may be a label record."""
        filled: dict[int, set[str]] = {}
        interpreted = {*parts.interpreted_fields(settings)}
        for rows in self if repeats else ():
            rows = rows[np.isin(rows.numbers, repeats)]
            for number, event in zip(rows.numbers, fields.decoded(rows.events, self.header), strict=True):
                filled[number] = {name for name, value in event.items() if value is not None} - interpreted
        bare = [(a, b) for a, b in repeats if 2 * len(filled[a] & filled[b]) < len(filled[a])]
        if 2 * len(bare) > len(repeats):
            event_row, label_row = min(bare)
            raise UserError(
                f"{self.name} holds events and their labels as separate records: {self.where(label_row)} "
                f"has a label and the id of {self.where(event_row)}, but not its fields. To join them, add "
                f"--labels {self._path_of(label_row)}"
            )

    def _path_of(self, number: int) -> str:
        """The file of the row with this number, as a command line names it."""
        file = self._first_rows[max(each for each in self._first_rows if each <= number)]
        return "-" if file == "standard input" else file


@contextmanager
def open_rows(
    files: Paths,
    settings: Settings,
    *,
    labels: Paths = None,
    spam: Paths = None,
    ham: Paths = None,
    labelled: bool = False,
    verbatim: bool = False,
    any_order: bool = False,
    packed: bool = False,
    progress: Callable[[float], None] = lambda share: None,
) -> Iterator[Source]:
    """Read files and folders (`-` is standard input), or mail. Any fault shows here, not later.

    `labelled` refuses events with no label field and no `labels`. `verbatim` leaves the labels for a service
    to interpret: each spelling is then a class, and `labels` are not joined but left in `label_records`.
    `any_order` says that it does not matter which class is positive. `packed` lets a table's rows stay
    packed, for a `Reader` that is given `Source.header`. `progress` is told the share that is read.
    """
    files, labels = _paths(files), _paths(labels)
    boxes = {label: _paths(paths) for label, paths in (("spam", spam), ("ham", ham)) if paths}
    only_labels = verbatim and labels and not files and not boxes
    if bool(files) == bool(boxes) and not only_labels:
        raise UserError("Give either a FILE, or mail as --spam PATH and --ham PATH.")
    paths = files or [path for each in boxes.values() for path in each] or labels
    name, loader = _name(paths), Loader(files, labels, settings, progress)
    with ExitStack() as stack:
        copy = WorkingCopy(_name([*dict.fromkeys(paths + labels)]), settings, packed, stack)
        loader.load_events(copy, name, labelled)
        with ExitStack() as mailboxes:
            for part in mail.read(boxes, settings, mailboxes, progress) if boxes else ():
                copy.add_events(part, name, copy.rows + 1, with_label_records=False)
        loader.load_labels(copy)
        pa.default_memory_pool().release_unused()  # Only Arrow could use it again.
        if not copy.event_count and not only_labels:
            raise UserError(f"{name} has no rows. Give a file with events in it.")
        if labels and not copy.label_count:
            raise UserError(f"--labels {_name(labels)} has no rows. Give a file with labels in it.")
        if not verbatim or copy.event_count:
            _check_label_times(copy, name, settings)

        spellings = copy.spellings
        classes = (
            (*spellings.as_written(settings), 0) if verbatim else spellings.as_classes(settings, any_order)
        )
        source = Source(paths, copy, loader.first_rows, classes)
        # A repeated id changes nothing unless some rows have a label and some have none.
        if repeats := spellings.are_partial(classes[1]) and copy.ids.any_repeats():
            source.take_copies_as_labels(settings)
        with_labels = bool(copy.label_count) and not verbatim
        if with_labels or repeats:
            source.join_by_id(settings, with_labels, stack)
        yield source


def _check_label_times(copy: WorkingCopy, name: str, settings: Settings) -> None:
    if copy.has_label_times and not copy.timed:
        raise UserError(
            f"The labels of {name} say when they were known, but its rows have no {settings.time_field!r} to "
            "say when they happened. Name that field with --time-field."
        )
    if copy.early_labels:
        log.warning(
            "In %s, %s labels are timed before their own rows, and count as known at the row's time. "
            "Are the two fields in one time zone?",
            *(name, f"{copy.early_labels:,}"),
        )


def _paths(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | Path) else list(map(Path, paths or ()))


def _name(paths: Sequence[Path]) -> str:
    names = ["standard input" if path == STANDARD_INPUT else str(path) for path in paths]
    return " and ".join(names if len(names) <= 3 else [names[0], f"{len(names) - 1:,} more"])
