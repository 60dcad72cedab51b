"""The demo from start to end. To the service it is a client like any other."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from aiokafka import TopicPartition

from oddsmith.demo.display import Display, displayed
from oddsmith.demo.programme import Programme
from oddsmith.demo.scoreboard import Scoreboard
from oddsmith.demo.summary import summarise
from oddsmith.errors import UserError
from oddsmith.files import Rows
from oddsmith.kafka.connection import connect
from oddsmith.kafka.log import Log
from oddsmith.kafka.tasks import run_until_stopped, together
from oddsmith.kafka.topics import Topic, ensure_topics
from oddsmith.publishing import Sent, publish
from oddsmith.settings import Settings

if TYPE_CHECKING:
    from oddsmith.demo.stage import Stage

_FRAME_SECONDS = 0.5
_PATIENCE_SECONDS = 120.0


def play(programme: Programme, traffic_only: bool) -> None:
    """Prints the summary also when it is cut short, once anything has been sent."""
    settings, stage = programme.settings, None
    if not traffic_only:
        from oddsmith.demo.stage import prepare, staged  # Needs the embedded Kafka to be installed.

        settings = prepare(settings)
    show, finished = None, False
    try:
        with displayed(programme) as display, ExitStack() as stack:
            if not traffic_only:
                stage = stack.enter_context(staged(settings, display.say))
            show = _Show(programme, stage.settings if stage else settings, display, stage)
            run_until_stopped(show.run())
            finished = True
    finally:
        if show and show.sent.events:
            summarise(programme, show.board, show.sent.events, show.status, finished)


class _Show:
    def __init__(
        self, programme: Programme, settings: Settings, display: Display, stage: "Stage | None"
    ) -> None:
        self._programme, self._settings, self._display, self._stage = programme, settings, display, stage
        self.board, self.sent = Scoreboard(programme), Sent()
        self.status: dict[str, Any] | None = None

    async def run(self) -> None:
        settings = self._settings
        if self._stage:
            await self._await_service(self._stage)
        self._answered_at = time.monotonic()
        async with connect(settings) as admin, together() as tasks:
            topic = settings.scored_topic
            count = (await ensure_topics(admin, [Topic(topic, settings.partitions)]))[topic]
            readers = []
            for partition in (TopicPartition(topic, number) for number in range(count)):
                async with Log(settings, partition) as log:
                    readers.append(tasks.create_task(self._read(partition, await log.end_offset())))
            sending = tasks.create_task(self._send())
            while not (sending.done() and self._all_answered()):
                await asyncio.sleep(_FRAME_SECONDS)
                self.status = (self._stage and await self._stage.status()) or self.status
                self._display.figures(self.board, self.status)
                self._require_answers()
            for reader in readers:
                reader.cancel()

    async def _await_service(self, stage: "Stage") -> None:
        started = time.monotonic()
        while not ((status := await stage.status()) and status["ready"]):
            if status and status["kernels"]:
                seconds = time.monotonic() - started
                self._display.say("Compiling kernels, once", f": {status['kernels']} in {seconds:.0f} s")
            await asyncio.sleep(0.1)
        self._display.note(f"Kafka is at {stage.settings.brokers}, and the status page at {stage.url}")

    def _all_answered(self) -> bool:
        dead = sum(self.status["dead_letters"].values()) if self.status else 0
        return self.board.scored + dead >= self.sent.events

    def _require_answers(self) -> None:
        if self._all_answered():
            self._answered_at = time.monotonic()
        elif time.monotonic() > self._answered_at + _PATIENCE_SECONDS:
            settings = self._settings
            raise UserError(
                f"Nothing has been scored for {_PATIENCE_SECONDS:.0f} s. Is a service at {settings.brokers} "
                f"reading the topic {settings.events_topic} and writing {settings.scored_topic}?"
            )

    async def _send(self) -> None:
        def batches() -> Iterator[Rows]:
            for rows, facts in self._programme.batches:
                self.board.expect(rows.ids, facts)
                yield rows

        def progress(sent: Sent) -> None:
            self.sent = sent

        classes, rate = self._settings.config().classes, self._programme.rate
        await publish(self._settings, batches(), classes, rate=rate, progress=progress)

    async def _read(self, partition: TopicPartition, start: int) -> None:
        async with Log(self._settings, partition) as log:
            log.position = start
            while True:
                if len(records := (await log.fetch(1.0)).records):
                    self.board.add(records)
                    self._answered_at = time.monotonic()
