"""The log of examples as the learner is to see it: without the labels that have been forgotten."""

from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass

from oddsmith.kafka.log import Log
from oddsmith.kafka.records import Records
from oddsmith.service.formats import Forgetting, Seeded
from oddsmith_core import wire
from oddsmith_core.batches import Examples, Selection
from oddsmith_core.data.config import Config
from oddsmith_core.training.forgetting import FoundLabels, LabelSearch, without_labels, without_predictions
from oddsmith_core.training.window import Cutoff


@dataclass(frozen=True)
class ExampleLog:
    log: Log
    config: Config
    forgotten: Iterable[Forgetting]
    seeded: Seeded | None

    @property
    def own_from(self) -> int:
        """A seed's examples have neither their ids nor their true times, so none can be selected."""
        return self.seeded.position + 1 if self.seeded else 0

    def decode(self, records: Records) -> list[tuple[Examples, int]]:
        """Each with its position."""
        decoded = []
        for position, value in records.items():
            examples = wire.decode(value, Examples)
            for each in self.forgotten if position >= self.own_from else ():
                if examples.times.min(initial=each.selection.end) <= each.selection.end:
                    examples = without_labels(examples, each.selection, self.config)
                examples = without_predictions(examples, each.misled_since, each.model)
            if len(examples):
                decoded.append((examples, position))
        return decoded

    async def read(self, start: int, end: int) -> AsyncIterator[list[tuple[Examples, int]]]:
        async for records in self.log.read(start, end):
            if decoded := self.decode(records):
                yield decoded

    async def search(self, selection: Selection, left: Cutoff, start: int, end: int) -> FoundLabels:
        search = LabelSearch(selection, self.config, left)
        async for records in self.read(max(start, self.own_from), end):
            for examples, position in records:
                search.add(examples, position)
        return search.found()
