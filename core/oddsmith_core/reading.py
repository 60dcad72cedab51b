"""Turns records into events and labels. `docs/features.md` says what becomes a feature."""

import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import TypeVar

import numpy as np

from oddsmith_core.batches import NO_LABEL, Events, Labels, Rejection
from oddsmith_core.classes import AUDIT_FIELD, Classes, is_audit
from oddsmith_core.config import Schema
from oddsmith_core.features import limits, marks
from oddsmith_core.features.mail.carriers import CARRIERS, messages_in
from oddsmith_core.features.mail.layout import MailLayout
from oddsmith_core.features.mail.mime import Raw
from oddsmith_core.features.packed import Header
from oddsmith_core.features.rows import SeenGroups, side_by_side, tidy
from oddsmith_core.features.scan import NULL, TYPE, Scan, Scanner
from oddsmith_core.keys import VALUE_BITS, field_hash
from oddsmith_core.ragged import Ragged

REJECTION_KINDS = ("bad_json", "too_large", "too_deep", "bad_mail", "bad_weight", "bad_label", "no_id")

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

    def __init__(self, schema: Schema) -> None:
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
        of_labels = [schema.id_field, schema.label_field, AUDIT_FIELD]
        read = [*of_labels, *([schema.weight_field] if schema.weight_field else [])]
        hidden = {*read, schema.time_field, schema.label_time_field, *schema.ignored}
        carriers = [name for name in CARRIERS if name not in hidden]
        self._event_scanner = Scanner([*read, *copied, *carriers], hidden, opaque=carriers)
        self._heads = marks.Heads(copied, self._event_scanner.slots)
        self._carrier_slots = {name: self._event_scanner.slots[name] for name in carriers}
        self._mail = MailLayout(schema.ignored)
        self._label_scanner = Scanner(of_labels, only_marks=True)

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

        labels, audited, unreadable = self._labels_in(scan, scanner)
        refused = {each.index: each for each in unreadable} | refused
        withdrawn = tombstones | (scan.marks[scanner.slots[self.schema.label_field], :, TYPE] == NULL)
        silent = (labels == NO_LABEL) & ~withdrawn
        labels[silent] = self._default_label
        if self._default_label == NO_LABEL:
            detail = (
                f"the record has no {self.schema.label_field!r}; if that means a click, set --default-label"
            )
            _refuse(refused, silent, "bad_label", detail)

        batch = Labels(ids, np.asarray(times, np.float64), labels, audited)
        return _without(batch, refused), [refused[index] for index in sorted(refused)]

    def describe(self, value: bytes) -> dict[int, tuple[str, str]]:
        """For each key of one event, its field and its text. Empty if the event is unreadable. Slow."""
        _, messages, refused = self._scan(Ragged.from_bytes([value]))
        if refused:
            return {}
        described = self._mail.describe(messages[0]) if messages else {}
        if self.schema.format == "rfc822" or described is None:
            return described or {}
        if self.header:
            value = self.header.to_json(Ragged.from_bytes([value])).values.tobytes()
        # The scan keeps only the hash of a name.
        fields = json.loads(value, object_pairs_hook=tuple, parse_int=str, parse_float=str)
        names = {field_hash(name) >> 40: name for name in _dotted_names(fields, "")}
        found = self._event_scanner.cells(value).texts().items()
        return described | {key: (names[key >> VALUE_BITS + 2], text) for key, (_, text) in found}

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
        features = scan.keys
        if messages:
            cells, too_large = self._mail.cells(messages, len(values))
            refused |= {each.index: each for each in too_large}
            features = side_by_side(features, cells.keys())
        features = tidy(features)

        ids, stand_ins = marks.ids(
            scan.text, scan.marks[scanner.slots[self.schema.id_field]], keys, origin, offsets
        )
        heads = self._heads.write(scan, stand_ins)
        weights = self._weights(scan, refused)
        labels, audited, unreadable = self._labels_in(scan, scanner)

        events = Events(np.arange(len(values)), ids, heads, features, weights, labels, audited)
        events = _without(events, refused)
        self._learn_names(events, values)
        rejections = {each.index: each for each in unreadable} | refused
        return events, [rejections[index] for index in sorted(rejections)]

    def _labels_in(self, scan: Scan, scanner: Scanner) -> tuple[np.ndarray, np.ndarray, list[Rejection]]:
        text, slots = scan.text, scanner.slots
        label_marks = scan.marks[slots[self.schema.label_field]]
        labels, errors = marks.choices(text, label_marks, self._classes.parse, NO_LABEL)
        audited, _ = marks.choices(text, scan.marks[slots[AUDIT_FIELD]], is_audit, 0)
        return labels, audited > 0, [Rejection(row, "bad_label", error) for row, error in errors.items()]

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
        described, names = -1, {}
        for row, group in self._seen.admit(events.features):
            if row != described:
                found = self.describe(values.row(events.indices[row]).tobytes())
                described, names = row, {key >> VALUE_BITS: name for key, (name, _) in found.items()}
            self.names[group] = names[group][: limits.NAME_CHARACTERS]


def _slices(values: Ragged) -> list[slice]:
    cuts = np.flatnonzero(np.diff(values.starts[:-1] // _SLICE_BYTES)) + 1
    return [slice(first, last) for first, last in pairwise([0, *cuts.tolist(), len(values)])]


def _refuse(refused: dict[int, Rejection], rows: np.ndarray, kind: str, detail: str) -> None:
    for row in rows.nonzero()[0].tolist():
        refused.setdefault(row, Rejection(row, kind, detail))


def _without(batch: AnyBatch, refused: dict[int, Rejection]) -> AnyBatch:
    return batch[np.delete(np.arange(len(batch)), list(refused))] if refused else batch


def _dotted_names(value: object, prefix: str) -> Iterator[str]:
    """The names in a JSON value whose objects are tuples of pairs."""
    if isinstance(value, tuple):
        for name, inner in value:
            yield prefix + name
            yield from _dotted_names(inner, f"{prefix}{name}.")
    elif isinstance(value, list):
        for item in value:
            yield from _dotted_names(item, prefix)
