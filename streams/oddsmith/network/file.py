"""A sample of a file's rows."""

import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from oddsmith.files import Source
from oddsmith.settings import Settings
from oddsmith_core.batches import Rejection
from oddsmith_core.network import Sample, Table
from oddsmith_core.reading import Reader

log = logging.getLogger(__name__)


def table_of_file(
    source: Source, settings: Settings, progress: Callable[[float], None] = lambda share: None
) -> Table:
    reader, sample = Reader(replace(settings.schema(), format="json")), Sample(header=source.header)
    reader.header = source.header
    rejected = 0
    first: tuple[int, Rejection] | None = None
    for rows in source:
        events, rejections = reader.events(rows.events)
        if rejections:
            rejected += len(rejections)
            first = first or (rows.numbers[rejections[0].index], rejections[0])
            rows = rows[events.indices]
        labels = np.maximum(rows.labels, 0) if settings.unlabelled == "negative" else rows.labels
        sample.add(events.features, labels, rows.events)
        progress(sample.rows / len(source))
    if first:
        row, rejection = first
        log.warning(
            "Left out %s unreadable rows. The first is row %s: %s", f"{rejected:,}", row, rejection.detail
        )
    return sample.table(reader.names, settings.label_field)
