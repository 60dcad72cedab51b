"""What both listeners ask of the service: a verdict on a message, or to learn from a user's report."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import replace

import orjson

from oddsmith.kafka.tasks import abandonable
from oddsmith.mail import reasons
from oddsmith.mail.events import Event, event_of, user_name
from oddsmith.mail.publisher import Publisher
from oddsmith.mail.verdict import SpamVerdict
from oddsmith.service.worker import Worker
from oddsmith_core.features.mail.parts import MailTooLargeError
from oddsmith_core.features.reader import REPORTER_FIELD, Reader
from oddsmith_core.model.predict import Predictor
from oddsmith_core.model.preferences import Preferences
from oddsmith_core.scoring.scorer import Scorer

REPORT_SECONDS = 10.0
SILENT_SECONDS = 20.0
_SMALL_BYTES = 128 << 10
_REASONS = 5


class Filter:
    def __init__(self, worker: Worker, publisher: Publisher) -> None:
        self.settings, self.counts = worker.settings, publisher.counts
        self._worker, self._publisher = worker, publisher
        self._schema = worker.settings.schema()
        self._reader = Reader(self._schema)
        self._turn, self._large_turn = asyncio.Lock(), asyncio.Lock()

    async def check(self, raw: bytes, recipients: Sequence[str], explain: bool = False) -> SpamVerdict:
        """Also publishes the message as an event, without waiting for that."""
        try:
            event = await self._event(raw, recipients)
        except MailTooLargeError as error:
            return self.unscored(str(error))
        self._publisher.offer(event)
        async with self._turn:
            verdict = self._score(event, explain)
            # The stream shares the event loop, and gets a turn between any two messages.
            await asyncio.sleep(0)
        return verdict

    def unscored(self, why: str) -> SpamVerdict:
        self.counts["unscored"] += 1
        return SpamVerdict(unscored=why)

    async def report(self, raw: bytes, is_spam: bool | None, user: str) -> bool:
        """Whether Kafka has the report. None takes the user's last back. Raises `MailTooLargeError`."""
        event = await self._event(raw, [user] if user else [])
        label = None if is_spam is None else (self.settings.classes or ("ham", "spam"))[is_spam]
        fields = {self._schema.id_field: event.id, self._schema.label_field: label}
        record = orjson.dumps(fields | ({REPORTER_FIELD: user_name(user)} if user else {}))
        try:
            stored = await asyncio.wait_for(self._publisher.label(event, record), REPORT_SECONDS)
        except TimeoutError:
            stored = False
        self.counts["reported" if stored else "report_failed"] += 1
        return stored

    async def _event(self, raw: bytes, recipients: Sequence[str]) -> Event:
        if len(raw) > _SMALL_BYTES:
            async with self._large_turn:
                return await abandonable(event_of, raw, recipients, self._schema)
        async with self._turn:
            await asyncio.sleep(0)
            return event_of(raw, recipients, self._schema)

    def _score(self, event: Event, explain: bool) -> SpamVerdict:
        serving, now = self._worker.serving, time.time()
        assert serving is not None
        if now - self._worker.catalog.heard_at > SILENT_SECONDS:
            return self.unscored("Kafka is away")
        if not serving.ready.is_set():
            return self.unscored("the service is starting")
        if serving.model is None:
            return self.unscored("there is no model yet")
        scorer = Scorer(self._worker.config, serving.replica.counts, self._reader)
        scorer.predictor = serving.scorer.predictor
        try:
            record = scorer.explain(
                event.value, now, reasons.EVERY_FEATURE if explain else 0, serving.stale(now)
            )
        except ValueError:
            return self.unscored("the message cannot be read")
        found = reasons.by_field(record.get("reasons") or [], _REASONS)
        lines = tuple(f"{each['effect']:+5.1f}  {each['reason']}" for each in found if "reason" in each)
        verdict = SpamVerdict.of(record, self.settings.junk_above, lines)
        self.counts["spam" if verdict.is_spam else "ham"] += 1
        if (most := self.settings.reject_above) is not None and record["probability"] > most:
            # Rejected mail cannot be rescued, so a slip of its recipient's must not be the cause.
            assert scorer.predictor is not None
            shared = replace(scorer.predictor.model, preferences=Preferences())
            scorer.predictor = Predictor(shared, scorer.predictor.first_stage)
            record = scorer.explain(event.value, now, 0, serving.stale(now))
            verdict = replace(verdict, rejected=record["probability"] > most)
        return verdict
