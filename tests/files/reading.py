"""A file's rows as plain values."""

import json
from typing import NamedTuple

from oddsmith.files import Rows, open_rows
from oddsmith.settings import Settings


class Row(NamedTuple):
    id: str
    time: float
    label: str | None
    label_time: float
    event: dict
    """Without its id and its time."""


def read(path=None, spam=None, ham=None, labels=None, **settings):
    with open_rows(path, Settings(**settings), spam=spam, ham=ham, labels=labels, labelled=True) as source:
        rows, classes = Rows.concatenate(list(source)), [*source.classes, None]
    events = [
        {field: value for field, value in json.loads(event).items() if field not in ("id", "time")}
        for event in rows.events.to_bytes()
    ]
    ids, labels = [each.decode() for each in rows.ids.to_bytes()], [classes[each] for each in rows.labels]
    return list(map(Row, ids, rows.times.tolist(), labels, rows.label_times.tolist(), events))
