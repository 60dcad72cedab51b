"""Turns records into events and labels. `docs/features.md` says what becomes a feature."""

from dataclasses import replace
from itertools import groupby, pairwise
from operator import itemgetter
from typing import TypeVar

import numpy as np

from oddsmith_core.batches import NO_LABEL, Events, Labels, Rejection
from oddsmith_core.data.config import Schema
from oddsmith_core.data.feature_keys import VALUE_BITS
from oddsmith_core.data.labels import AUDIT_FIELD, Classes, is_audit, reporter_hash
from oddsmith_core.features import limits, marks
from oddsmith_core.features.cells import CUT, FIELD, IGNORED
from oddsmith_core.features.heads import Heads
from oddsmith_core.features.json_scanner import Scan, Scanner
from oddsmith_core.features.json_walker import NULL, TYPE
from oddsmith_core.features.mail.carriers import CARRIERS, RECIPIENTS, messages_in, recipients_in
from oddsmith_core.features.mail.layout import MailLayout
from oddsmith_core.features.mail.parts import Raw
from oddsmith_core.features.packed import Header
from oddsmith_core.features.rows import SeenGroups, distinct_by_group, side_by_side
from oddsmith_core.kernels.ragged import Ragged

REJECTION_KINDS = ("bad_json", "too_large", "too_deep", "bad_mail", "bad_weight", "bad_label", "no_id")
REPORTER_FIELD = "reporter"
"""Who gave a label."""

AnyBatch = TypeVar("AnyBatch", Events, Labels)

_MOST_WEIGHT = 1e12
_SLICE_BYTES = 4 << 20
"""Records are read this much at a time, which bounds the working memory."""


class Reader:
    """Reads records by a schema. For one thread.

    >>> events, rejections = Reader(Schema()).events(Ragged.from_bytes([b'{"id": 7, "price": 1.4}', b"[]"]))
    >>> events.heads.to_bytes(), len(events.features.row(0)), rejections[0].kind
    ([b'{"id":7'], 2, 'bad_json')
    """

    def __init__(self, schema: Schema, derives: bool = True) -> None:
        """Unless it `derives`, events have only the fields that release 0.2.0 gave them."""
        self.schema = schema
        self.names: dict[int, str] = {}
        """The dotted name of each group that was met, up to `limits.NAMES` of them."""
        self.header: Header | None = None
        """Assign a table's, and events are read as its packed rows."""
        self._classes = Classes(schema.classes)
        self.classes = self._classes.names
        self._default_label = self._classes.parse(schema.default_label)
        self._seen = SeenGroups()
        copied = [schema.id_field, *(name for name in dict.fromkeys(schema.passed) if name != "id")]
        of_labels = [schema.id_field, schema.label_field, AUDIT_FIELD, REPORTER_FIELD]
        read = [*of_labels, *([schema.weight_field] if schema.weight_field else [])]
        reserved = {*read, schema.time_field, schema.label_time_field}
        hidden = {*reserved, *schema.ignored, RECIPIENTS}
        carriers = [name for name in CARRIERS if name not in hidden]
        self._event_scanner = Scanner(
            [*read, *copied, *carriers, RECIPIENTS],
            hidden,
            opaque=carriers,
            any_case=reserved,
            derives=derives,
        )
        self._heads = Heads(copied, self._event_scanner.slots)
        self._carrier_slots = {name: self._event_scanner.slots[name] for name in carriers}
        self._mail = MailLayout(schema.ignored)
        self._label_scanner = Scanner(of_labels, only_marks=True, any_case=reserved)

    def events(
        self, values: Ragged, keys: Ragged | None = None, origin: str = "", offsets: np.ndarray | None = None
    ) -> tuple[Events, list[Rejection]]:
        """Read events. One with no id takes its key, or with an empty key `origin:offset`.

        With a row of numbers for each offset, such as a partition and an offset, colons part them all.
        An event whose own label is unreadable is in both results.
        """
        if len(values.values) <= _SLICE_BYTES:
            return self._events(values, keys, origin, offsets)
        offsets = np.arange(len(values)) if offsets is None else offsets
        parts, rejections = [], []
        for rows in _slices(values):
            part, refused = self._events(values[rows], keys and keys[rows], origin, offsets[rows])
            parts.append(replace(part, indices=part.indices + rows.start))
            rejections += [replace(each, index=each.index + rows.start) for each in refused]
        return Events.concatenate(parts), rejections

    def labels(
        self, values: Ragged, keys: Ragged | None, times: np.ndarray
    ) -> tuple[Labels, list[Rejection]]:
        """Read label records. An empty value, like a `null` label, withdraws the label of its id."""
        scanner = self._label_scanner
        scan = scanner.scan(values)
        tombstones = values.lengths == 0
        refused = {each.index: each for each in scan.rejections if not tombstones[each.index]}

        id_marks = scan.marks[scanner.slots[self.schema.id_field]]
        ids, stand_ins = marks.ids(scan.text, id_marks, keys, "", None)
        if stand_ins is not None:
            unnamed = ~marks.present(id_marks) & (True if keys is None else keys.lengths == 0)
            _refuse(refused, unnamed, "no_id", f"the label has no {self.schema.id_field!r} field and no key")

        labels, audited, reporters, unreadable = self._labels_in(scan, scanner)
        refused = {each.index: each for each in unreadable} | refused
        withdrawn = tombstones | (scan.marks[scanner.slots[self.schema.label_field], :, TYPE] == NULL)
        silent = (labels == NO_LABEL) & ~withdrawn
        labels[silent] = self._default_label
        if self._default_label == NO_LABEL:
            detail = (
                f"the record has no {self.schema.label_field!r}; if that means a click, set --default-label"
            )
            _refuse(refused, silent, "bad_label", detail)

        batch = Labels(ids, np.asarray(times, np.float64), labels, audited, reporters)
        return _without(batch, refused), [refused[index] for index in sorted(refused)]

    def describe(self, value: bytes) -> dict[int, tuple[str, str]]:
        """For each key of one event, its field and its text. Empty if the event is unreadable. Slow."""
        scan, messages, refused = self._scan(Ragged.from_bytes([value]))
        if refused:
            return {}
        described = self._mail.describe(messages[0]) if messages else {}
        if self.schema.format == "rfc822" or described is None:
            return described or {}
        found = scan.cells.texts()
        names = {cell: scan.field_name(cell) for cell in {cell for cell, _ in found.values()}}
        return described | {key: (names[cell], text) for key, (cell, text) in found.items()}

    def _scan(self, values: Ragged) -> tuple[Scan, dict[int, Raw], dict[int, Rejection]]:
        """The fields, and by row the raw messages and the refusals."""
        if self.schema.format == "rfc822":
            no_fields = self._event_scanner.scan(Ragged.from_bytes([b"{}"] * len(values)))
            whole, spans = values.values.data, enumerate(pairwise(values.starts.tolist()))
            return no_fields, {row: whole[start:end] for row, (start, end) in spans}, {}
        scan = self._event_scanner.scan(values, self.header)
        messages, unreadable = messages_in(scan, self._carrier_slots)
        return scan, messages, {each.index: each for each in (*unreadable, *scan.rejections)}

    def _events(
        self, values: Ragged, keys: Ragged | None, origin: str, offsets: np.ndarray | None
    ) -> tuple[Events, list[Rejection]]:
        scanner = self._event_scanner
        scan, messages, refused = self._scan(values)
        features, addressed = scan.keys, dict[int, str]()
        if messages:
            cells, addressed, too_large = self._mail.cells(messages, len(values))
            refused |= {each.index: each for each in too_large}
            features = side_by_side(features, cells.keys())
        features = distinct_by_group(features)

        ids, stand_ins = marks.ids(
            scan.text, scan.marks[scanner.slots[self.schema.id_field]], keys, origin, offsets
        )
        heads, unwritable = self._heads.write(scan, stand_ins)
        refused = {each.index: each for each in unwritable} | refused
        weights = self._weights(scan, refused)
        labels, audited, reporters, unreadable = self._labels_in(scan, scanner)
        people = reporters, recipients_in(scan, scanner.slots[RECIPIENTS], addressed)

        events = Events(np.arange(len(values)), ids, heads, features, weights, labels, audited, *people)
        events = _without(events, refused)
        self._learn_names(events, values)
        rejections = {each.index: each for each in unreadable} | refused
        return events, [rejections[index] for index in sorted(rejections)]

    def _labels_in(
        self, scan: Scan, scanner: Scanner
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[Rejection]]:
        text, slots = scan.text, scanner.slots
        label_marks = scan.marks[slots[self.schema.label_field]]
        labels, errors = marks.choices(text, label_marks, self._classes.parse, NO_LABEL)
        audited, _ = marks.choices(text, scan.marks[slots[AUDIT_FIELD]], is_audit, 0)
        reporters, _ = marks.choices(text, scan.marks[slots[REPORTER_FIELD]], reporter_hash, 0, np.uint64)
        unreadable = [Rejection(row, "bad_label", error) for row, error in errors.items()]
        return labels, audited > 0, reporters, unreadable

    def _weights(self, scan: Scan, refused: dict[int, Rejection]) -> np.ndarray:
        weights = np.ones(len(scan.keys), np.float32)
        if name := self.schema.weight_field:
            found = scan.marks[self._event_scanner.slots[name]]
            numbers = marks.numbers(scan.text, found)
            usable = (numbers >= 0) & (numbers <= _MOST_WEIGHT)
            weights[usable] = numbers[usable]
            for row in np.flatnonzero(marks.present(found) & ~usable).tolist():
                given = marks.raw(scan.text, found[row])[:60].decode(errors="replace")
                detail = f"the weight {given} in {name!r} is not a number from 0 to {_MOST_WEIGHT:g}"
                refused.setdefault(row, Rejection(row, "bad_weight", detail))
        return weights

    def _learn_names(self, events: Events, values: Ragged) -> None:
        for row, admitted in groupby(self._seen.admit(events.features), itemgetter(0)):
            value = values.row(events.indices[row]).tobytes()
            names = self._names_in(value, [group for _, group in admitted])
            self.names |= {group: name[: limits.NAME_CHARACTERS] for group, name in names.items()}

    def _names_in(self, value: bytes, groups: list[int]) -> dict[int, str]:
        """The names of some of one event's groups."""
        scan, messages, _ = self._scan(Ragged.from_bytes([value]))
        described = self._mail.describe(messages[0]) if messages else None
        of_mail = {key >> VALUE_BITS: name for key, (name, _) in (described or {}).items()}
        cells = np.flatnonzero(scan.cells.table[:, CUT] < IGNORED)[::-1]
        fields = scan.cells.table[cells, FIELD] >> 40 & 0xFFFFFF
        first_cells = dict(zip(fields.tolist(), cells.tolist(), strict=True))
        return {group: of_mail.get(group) or scan.field_name(first_cells[group >> 2]) for group in groups}


def _slices(values: Ragged) -> list[slice]:
    cuts = np.flatnonzero(np.diff(values.starts[:-1] // _SLICE_BYTES)) + 1
    return [slice(first, last) for first, last in pairwise([0, *cuts.tolist(), len(values)])]


def _refuse(refused: dict[int, Rejection], rows: np.ndarray, kind: str, detail: str) -> None:
    for row in rows.nonzero()[0].tolist():
        refused.setdefault(row, Rejection(row, kind, detail))


def _without(batch: AnyBatch, refused: dict[int, Rejection]) -> AnyBatch:
    return batch[np.delete(np.arange(len(batch)), list(refused))] if refused else batch
