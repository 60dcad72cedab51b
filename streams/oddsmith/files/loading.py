"""Reads a command's files, one after another, into a working copy, and checks that they belong together."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from oddsmith.errors import UserError
from oddsmith.files import fields, formats, parts
from oddsmith.files.folders import Partition, files_in
from oddsmith.files.opening import Input
from oddsmith.files.working_copy import WorkingCopy
from oddsmith.settings import DECLARATIONS, Settings


class Loader:
    def __init__(
        self,
        files: Sequence[Path],
        labels: Sequence[Path],
        settings: Settings,
        progress: Callable[[float], None],
    ) -> None:
        self.first_rows: dict[int, str] = {}
        """The name of each file of events, by the number that its first row has among them all."""
        self._present: dict[str, None] = {}
        """The fields that the events were seen to have."""
        self._settings, self._progress = settings, progress
        self._labels = files_in(labels)
        self._of_labels = {path.resolve() for path in self._labels}
        # A file of labels may lie in a folder of events. One that is named as both holds both.
        self._events = {
            path: partition
            for path, partition in files_in(files).items()
            if path in files or path.resolve() not in self._of_labels
        }
        both = {path.resolve() for path in self._events}
        self._labels = {path: each for path, each in self._labels.items() if path.resolve() not in both}
        self._sizes = {
            path: path.stat().st_size if path.is_file() else 1 for path in self._events | self._labels
        }
        self._done, self._total = 0, max(1, sum(self._sizes.values()))

    def load_events(self, copy: WorkingCopy, name: str, labelled: bool) -> None:
        settings, apart = self._settings, bool(self._of_labels)
        by_timed: dict[bool, str] = {}
        for path, partition in self._events.items():
            present: Sequence[str] | None = None
            for part, file, row in self._parts(path, settings, copy.rows + 1, partition):
                if row == 1:
                    self.first_rows[copy.rows + 1] = file
                    # A table has all its fields at once. JSON may leave out the label of a whole day's rows.
                    if part.header and part.fields:
                        fields.check_events(file, settings, part.fields, labelled, apart)
                    if part.times.null_count == len(part.times) and part.fields and False not in by_timed:
                        fields.check_untimed_events(file, part, settings)
                copy.add_events(part, file, row, with_label_records=path.resolve() in self._of_labels)
                present = part.fields
            if present is not None:
                self._check_alike(file, present)
                by_timed.setdefault(fields.has(present, settings.time_field), file)
            if len(by_timed) > 1:
                raise UserError(
                    f"{by_timed[False]} has no field {settings.time_field!r}, so it cannot be merged by time "
                    f"with {by_timed[True]}. Give it one, or leave it out."
                )
        if self._present:
            fields.check_events(name, settings, list(self._present), labelled, apart)
            fields.warn_of_absent(name, settings, list(self._present))

    def load_labels(self, copy: WorkingCopy) -> None:
        settings = replace(self._settings, columns=())
        for path, partition in self._labels.items():
            for part, file, row in self._parts(path, settings, 1, partition):
                if row == 1:
                    _check_labels(file, part, settings)
                copy.add_labels(part, file, row)

    def _parts(
        self, path: Path, settings: Settings, first_number: int, partition: Partition
    ) -> Iterator[tuple[parts.Part, str, int]]:
        """Each with the name of its file, and its first row there."""
        size, row = self._sizes[path], 1
        with ExitStack() as stack:
            file = Input(path, stack, lambda share: self._progress((self._done + share * size) / self._total))
            for part in formats.read(file, settings, first_number, partition):
                file.report_progress()
                yield part, file.name, row
                row += len(part.events)
        self._done += size

    def _check_alike(self, file: str, present: Sequence[str]) -> None:
        if self._present and present and self._present.keys().isdisjoint(present):
            raise UserError(
                f"{file} has none of the fields of the files before it: it has {parts.listed(present, 4)}. "
                "Leave it out, or if the files have no header, name their columns with --columns."
            )
        self._present |= dict.fromkeys(present)


def _check_labels(file: str, part: parts.Part, settings: Settings) -> None:
    if part.fields is None:
        raise UserError(f"--labels {file} is mail. Give it as --spam or --ham.")
    fields.require(file, settings, part.fields, "id_field", ", which holds for the events too")
    if not any(fields.has(part.fields, each) for each in (settings.time_field, settings.label_time_field)):
        if settings.label_time_field != DECLARATIONS["label_time_field"].default:
            fields.require(file, settings, part.fields, "label_time_field")
        for field, _ in fields.time_like_fields(part, settings):
            raise UserError(
                f"{file} has no field {settings.time_field!r} or {settings.label_time_field!r}. If {field!r} "
                f"says when each label became known, set --label-time-field {field}, and if not, "
                f"--ignore {field}."
            )
