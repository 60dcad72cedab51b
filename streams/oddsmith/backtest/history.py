"""Plays a file's rows to their end, and gathers what a service needs to go on from there."""

import math
from collections.abc import Callable
from dataclasses import replace

from oddsmith.backtest.replaying import in_steps, play
from oddsmith.errors import UserError
from oddsmith.exported import Export
from oddsmith.files import Source
from oddsmith.setting_types import epoch_seconds
from oddsmith.settings import Settings
from oddsmith_core.batches import NO_LABEL
from oddsmith_core.replay import Replay
from oddsmith_core.training.seed import Seed

_PLAUSIBLE_DELAY = 0.01
"""Of the wait. Labels that are assumed to come sooner may in truth take far longer."""
_SLOW_SHARE = 0.6
"""Of a history's length. If a tenth of the labels take longer, how many are still to come is a guess."""


class History:
    """Call `play`, and then `export`."""

    def __init__(self, source: Source, settings: Settings, replay: Replay, labels_until: str | None) -> None:
        self._source, self._settings, self._replay = source, settings, replay
        self._until = None if labels_until is None else epoch_seconds(labels_until, "--labels-until")
        self._last_event = self._last_label = -math.inf
        self.examples = self.unfinished = self.rejected = 0
        self.why = ""
        """Why the first of those rows was rejected."""
        self.too_short = False
        """It ends while its oldest events are still getting labels."""
        trainer, config = replay.trainer, replay.trainer.config
        self._timed_labels = source.longest_delay > settings.label_delay
        implausibly_short = settings.label_delay < _PLAUSIBLE_DELAY * config.wait
        self.unknown_delays = config.unlabelled == "negative" and implausibly_short and not self._timed_labels
        """The counts would have labels far sooner than the service's do, and mislead a second stage."""
        trainer.tuning = replace(trainer.tuning, stacker=not self.unknown_delays)

    def play(self, progress: Callable[[int], None]) -> None:
        played = 0
        for rows in in_steps(self._source):
            if rejections := play(self._replay, rows).rejections:
                where = self._source.where(rows.numbers[rejections[0].index])
                self.why = self.why or f"The first is {where}: {rejections[0].detail}"
                self.rejected += len(rejections)
            self._last_event = float(rows.times[-1])
            self._last_label = rows.label_times.max(initial=self._last_label, where=rows.labels != NO_LABEL)
            progress(played := played + len(rows))

    def export(self) -> Export:
        replay, source, settings = self._replay, self._source, self._settings
        trainer, config = replay.trainer, replay.trainer.config
        # Counts with labels but no new events would look like a burst to the service's first events.
        replay.join(math.nextafter(self._last_event, math.inf))
        shards = [replay.counts.snapshot(shard) for shard in range(config.shards)]
        end = max(self._last_event, self._last_label if self._until is None else self._until)
        # Rows with no times have no end that their labels could have missed.
        replay.join(math.nextafter(end, math.inf) if source.timed else math.inf)
        replay.retrain(end)
        if trainer.live is None:
            raise UserError(f"No model can be trained from {source.name}. {replay.verdicts[-1].reason}")

        figures = next(verdict.figures for verdict in reversed(replay.verdicts) if verdict.passed)
        status = trainer.status()
        self.examples, self.unfinished = status["remembered"] + status["examples"], status["waiting"]
        seed = Seed.of(trainer, figures["level"], self._timed_labels)
        if config.unlabelled == "negative" and self._timed_labels and self.unfinished:
            length = end - trainer.window.rows.times.min()
            (slow,) = seed.state.censoring.quantiles([0.9])
            self.too_short = length < config.wait and slow > _SLOW_SHARE * length
        schema = replace(replay.reader.schema, format=settings.format)
        schema = replace(schema, classes=settings.classes or schema.classes)
        described = replay.reader.names, figures
        return Export(schema, config, trainer.live, shards, self._last_event, False, *described, seed)
