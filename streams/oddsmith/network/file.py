"""A sample of a file's rows, and which fields matter to a model of them."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace

from oddsmith.backtest.period import Period
from oddsmith.files import Rows, Source
from oddsmith.settings import Settings
from oddsmith_core.batches import NO_LABEL, Events, Rejection
from oddsmith_core.features.reader import Reader
from oddsmith_core.importance import Sample, Table
from oddsmith_core.importance.ablation import Ranking
from oddsmith_core.importance.table import MOST_CLASSES

log = logging.getLogger(__name__)

Progress = Callable[[float], None]

_REPLAYED_BYTES = 8 << 20
"""A larger file gets no routine retrains. They are most of a backtest's time, and only the last is wanted."""


def study_file(source: Source, settings: Settings, progress: Progress) -> tuple[Table, Ranking | None]:
    """Labelled rows are replayed as by a backtest, so that the two agree on the fields."""
    if len(source.classes) > MOST_CLASSES or all((rows.labels == NO_LABEL).all() for rows in source):
        reader = Reader(replace(settings.schema(), format="json"))
        reader.header = source.header
        return _table(source, settings, reader, lambda rows: reader.events(rows.events), progress), None

    from oddsmith.backtest.replaying import play, ranking_of, replaying

    if large := source.size > _REPLAYED_BYTES:
        settings = replace(settings, retrain_every=math.inf)
    with replaying(source, settings) as replay:

        def read(rows: Rows) -> tuple[Events, list[Rejection]]:
            played = play(replay, rows)
            return played.events, played.rejections

        table = _table(source, settings, replay.reader, read, progress)
        if large or replay.trainer.live is None:
            replay.finish()
        return table, ranking_of(replay)


def _table(
    source: Source,
    settings: Settings,
    reader: Reader,
    read: Callable[[Rows], tuple[Events, list[Rejection]]],
    progress: Progress,
) -> Table:
    sample, period = Sample(header=source.header), Period.of(source, settings)
    done = rejected = 0
    first: tuple[int, Rejection] | None = None
    for rows in source:
        events, rejections = read(rows)
        places, done = done + events.indices, done + len(rows)
        if rejections:
            rejected += len(rejections)
            first = first or (rows.numbers[rejections[0].index], rejections[0])
            rows = rows[events.indices]
        sample.add(events.features, period.outcomes(rows, places, settings), rows.events)
        progress(done / len(source))
    if first:
        row, rejection = first
        log.warning(
            "Left out %s unreadable rows. The first is %s: %s",
            f"{rejected:,}",
            source.where(row),
            rejection.detail,
        )
    return sample.table(reader.names, settings.label_field)
