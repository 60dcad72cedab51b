"""Scored records, set against what the demo knows of their events."""

from collections import defaultdict, deque
from dataclasses import dataclass, field

import numpy as np
import orjson

from oddsmith.demo.plan import CHANGES, FACTS, Plan
from oddsmith.kafka.records import Records
from oddsmith_core.batches import NO_LABEL
from oddsmith_core.data.metrics import Measures, Quality, measure
from oddsmith_core.kernels.ragged import Ragged

_RECENT_SECONDS = 3.0


@dataclass
class Campaign:
    """Sums over its events, for each second of traffic since the change."""

    events: dict[int, int] = field(default_factory=lambda: defaultdict(int))
    predicted: dict[int, float] = field(default_factory=lambda: defaultdict(float))
    truth: dict[int, float] = field(default_factory=lambda: defaultdict(float))

    def rates(self, first: int, last: int) -> tuple[float, float] | None:
        """The mean predicted and true probability in the seconds from `first` up to `last`."""
        events, predicted, truth = (
            sum(sums.get(second, 0) for second in range(first, last))
            for sums in (self.events, self.predicted, self.truth)
        )
        return (predicted / events, truth / events) if events else None


class Scoreboard:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._classes = plan, plan.settings.config().classes
        self.scored = 0
        self.surplus = 0
        """Scored records that match no event that still awaits one."""
        self.model: int | None = None
        self.second = 0
        """The second of traffic, counted from the change, to which scoring has come."""
        self.judged_from = plan.change_at or (plan.events or 0) // 2
        self.served, self.truth = Measures(len(self._classes)), Measures()
        """Over the events from `judged_from` on."""
        self.campaigns = {number: Campaign() for number in CHANGES} if plan.change_at else {}
        self._expected: dict[bytes, list[tuple]] = defaultdict(list)
        self._recent: deque[tuple[np.ndarray, np.ndarray]] = deque()

    def expect(self, ids: Ragged, facts: np.ndarray) -> None:
        for key, fact in zip(ids.to_bytes(), facts.tolist(), strict=True):
            self._expected[key].append(fact)

    def add(self, records: Records) -> None:
        facts, probabilities = [], []
        for key, value in zip(records.keys.to_bytes(), records.values.to_bytes(), strict=True):
            if key not in self._expected:
                self.surplus += 1
                continue
            fact, record = self._expected[key].pop(0), orjson.loads(value)
            if not self._expected[key]:
                del self._expected[key]
            self.scored += 1
            if record["model"] is not None:
                self.model, shares = record["model"], record.get("probabilities")
                facts.append(fact)
                probabilities.append(self._of_all(shares) if shares else record["probability"])
        if facts:
            self._judge(np.array(facts, FACTS), np.array(probabilities))

    def _of_all(self, shares: dict[str, float]) -> list[float]:
        """The classes that `--top-classes` left out get equal parts of the rest."""
        rest = max(1 - sum(shares.values()), 0) / max(len(self._classes) - len(shares), 1)
        return [shares.get(name, rest) for name in self._classes]

    def recent(self) -> tuple[Quality, float] | None:
        """The quality of the last few seconds' scores, and the mean of their true probabilities."""
        if not self._recent:
            return None
        facts, probabilities = map(np.concatenate, zip(*self._recent, strict=True))
        return measure(probabilities, facts["label"]), float(facts["truth"].mean())

    def _judge(self, facts: np.ndarray, probabilities: np.ndarray) -> None:
        labelled = facts["label"] != NO_LABEL
        if not labelled.any():
            return
        facts, probabilities = facts[labelled], probabilities[labelled]
        rate, numbers = self._plan.rate, facts["number"]
        self._recent.append((facts, probabilities))
        while self._recent[0][0]["number"].max() < numbers.max() - _RECENT_SECONDS * rate:
            self._recent.popleft()

        judged = numbers >= self.judged_from
        self.served.add(probabilities[judged], facts["label"][judged])
        if self.campaigns:
            self.truth.add(facts["truth"][judged], facts["label"][judged])
            seconds = ((numbers - self.judged_from) // rate).astype(np.int64)
            self.second = int(seconds.max())
            for number, campaign in self.campaigns.items():
                for second in np.unique(seconds).tolist():
                    own = (facts["campaign"] == number) & (seconds == second)
                    campaign.events[second] += int(own.sum())
                    campaign.predicted[second] += probabilities[own].sum()
                    campaign.truth[second] += facts["truth"][own].sum()
