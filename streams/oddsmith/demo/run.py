"""The demo from start to end. To the service it is a client like any other."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from aiokafka import TopicPartition

from oddsmith.demo.display import Display, displayed
from oddsmith.demo.plan import Plan
from oddsmith.demo.scoreboard import Scoreboard
from oddsmith.demo.summary import summarise
from oddsmith.errors import UserError
from oddsmith.files import Rows
from oddsmith.kafka.connection import connect
from oddsmith.kafka.consumer import Consumer, end_offsets
from oddsmith.kafka.tasks import run_until_stopped, together
from oddsmith.kafka.topics import Topic, ensure_topics
from oddsmith.publishing import Sent, publish
from oddsmith.settings import Settings

if TYPE_CHECKING:
    from oddsmith.demo.local_service import LocalService

_FRAME_SECONDS = 0.5
_PATIENCE_SECONDS = 120.0


def play(plan: Plan, traffic_only: bool) -> None:
    """Prints the summary also when it is cut short, once anything has been sent."""
    settings, local = plan.settings, None
    if not traffic_only:
        from oddsmith.demo.local_service import prepare, started  # Needs the embedded Kafka to be installed.

        settings = prepare(settings)
    demo, finished = None, False
    try:
        with displayed(plan) as display, ExitStack() as stack:
            if not traffic_only:
                local = stack.enter_context(started(settings, display.say))
            demo = _Demo(plan, local.settings if local else settings, display, local)
            run_until_stopped(demo.run())
            finished = True
    finally:
        if demo and demo.sent.events:
            summarise(plan, demo.board, demo.sent.events, demo.status, finished)


class _Demo:
    def __init__(
        self, plan: Plan, settings: Settings, display: Display, local: "LocalService | None"
    ) -> None:
        self._plan, self._settings, self._display, self._local = plan, settings, display, local
        self.board, self.sent = Scoreboard(plan), Sent()
        self.status: dict[str, Any] | None = None

    async def run(self) -> None:
        settings = self._settings
        if self._local:
            await self._await_service(self._local)
        self._answered_at = time.monotonic()
        async with connect(settings) as admin, together() as tasks:
            topic = settings.scored_topic
            count = (await ensure_topics(admin, [Topic(topic, settings.partitions)]))[topic]
            ends = await end_offsets(settings, [TopicPartition(topic, number) for number in range(count)])
            reader = tasks.create_task(self._read(ends))
            sending = tasks.create_task(self._send())
            while not (sending.done() and self._all_answered()):
                await asyncio.sleep(_FRAME_SECONDS)
                self.status = (self._local and await self._local.status()) or self.status
                self._display.figures(self.board, self.status)
                self._require_answers()
            reader.cancel()

    async def _await_service(self, local: "LocalService") -> None:
        started = time.monotonic()
        while not ((status := await local.status()) and status["ready"]):
            if status and status["kernels"]:
                seconds = time.monotonic() - started
                self._display.say("Compiling kernels, once", f": {status['kernels']} in {seconds:.0f} s")
            await asyncio.sleep(0.1)
        self._display.note(f"Kafka is at {local.settings.brokers}, and the status page at {local.url}")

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
            for rows, facts in self._plan.batches:
                self.board.expect(rows.ids, facts)
                yield rows

        def progress(sent: Sent) -> None:
            self.sent = sent

        classes, rate = self._settings.config().classes, self._plan.rate
        await publish(self._settings, batches(), classes, rate=rate, progress=progress)

    async def _read(self, starts: dict[TopicPartition, int]) -> None:
        async with Consumer(self._settings, list(starts)) as consumer:
            for partition, start in starts.items():
                consumer.seek(partition, start)
            while True:
                for fetched in (await consumer.fetch(1.0)).values():
                    if len(fetched.records):
                        self.board.add(fetched.records)
                        self._answered_at = time.monotonic()
