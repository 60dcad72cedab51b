"""What a process scores with: the live model, its copy of the counts, and whether those can be trusted."""

import asyncio
import logging
import math
from collections import deque

from aiokafka.errors import OffsetOutOfRangeError

from oddsmith.kafka.tasks import together
from oddsmith.service.creation import Deployment
from oddsmith.service.formats import Published
from oddsmith.service.replica import Replica
from oddsmith.service.stored_models import ModelReader
from oddsmith_core.data.feature_keys import EVERY_EVENT
from oddsmith_core.features.reader import Reader
from oddsmith_core.model.predict import Predictor
from oddsmith_core.scoring.scorer import Scorer
from oddsmith_core.wire import WireError

logger = logging.getLogger(__name__)

STALE_SECONDS = 60.0
_FEW_EVENTS = 1000


class Serving:
    def __init__(self, deployment: Deployment) -> None:
        self._settings, self._catalog, self._joiners = (
            deployment.settings,
            deployment.catalog,
            deployment.definition.joiners,
        )
        self._models = ModelReader(deployment.settings)
        config = deployment.settings.config()
        self.reader = Reader(deployment.settings.schema())
        self.replica = Replica(deployment.settings, config, deployment.catalog)
        self.scorer = Scorer(config, self.replica.counts, self.reader)
        self.ready = asyncio.Event()
        """Set once the counts and the live model are loaded."""
        self._tried: int | None = None
        self._loading = asyncio.Lock()
        self._uncounted: deque[tuple[float, int]] = deque()
        self._seen = 0.0, 0.0
        """A time, and how many events the counts held then."""

    @property
    def model(self) -> int | None:
        return self.scorer.predictor.model.number if self.scorer.predictor else None

    @property
    def counted_until(self) -> float:
        """The counts hold all that happened before this time."""
        reports = self.replica.reports
        clock = min(each.clock for each in reports.values()) if len(reports) >= self._joiners else -math.inf
        seeded = self._catalog.seeded
        return seeded.time if seeded and clock == -math.inf else clock

    def stale(self, time: float, events: int = 0) -> bool:
        """Whether the counts are too far behind for an event at `time`. The stream notes its `events` here.

        They are if they lag by a minute, or if most of all the events so far are still on their way to them.
        """
        if events:
            self._uncounted.append((time, events))
        counted_until = self.counted_until
        while self._uncounted and self._uncounted[0][0] <= max(counted_until, time - STALE_SECONDS):
            self._uncounted.popleft()
        if self.replica.stalled or time - counted_until > STALE_SECONDS:
            return True
        uncounted = sum(count for _, count in self._uncounted)
        seen_at, seen = self._seen
        # The total seen decays slowly, so it is looked up again only if it is old or may be too small.
        if uncounted > _FEW_EVENTS and (uncounted > seen or abs(time - seen_at) > STALE_SECONDS):
            self._seen = time, self.replica.counts.lookup(int(EVERY_EVENT), time)["seen"]
        return uncounted > max(_FEW_EVENTS, self._seen[1])

    async def run(self) -> None:
        if self._settings.seed and not self._catalog.newest:
            logger.info("Scoring waits until a trainer with --seed has stored it.")
            await self._catalog.until(lambda: self._catalog.newest is not None)
        await self.replica.read()
        await self.load_live_model()
        self.ready.set()
        async with together() as tasks:
            tasks.create_task(self.replica.follow())
            while True:
                await self._catalog.until(lambda: self._untried() is not None)
                await self.load_live_model()

    async def load_live_model(self) -> None:
        """Scoring goes on with the last model meanwhile."""
        async with self._loading:
            while live := self._untried():
                try:
                    model = await self._models.load(live)
                    self.scorer.predictor = await asyncio.to_thread(Predictor, model)
                    logger.info("Scoring with model %d.", live.number)
                except (OffsetOutOfRangeError, WireError) as error:
                    logger.error(
                        "Cannot load model %d. Pin another, or await the next: %s", live.number, error
                    )
                self._tried = live.number

    def _untried(self) -> Published | None:
        live = self._catalog.live
        return live if live and live.number != self._tried else None
