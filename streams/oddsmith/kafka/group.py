"""Sharing partitions among processes: a consumer group that only says who works on which.

Records are read by `Log`, and a partition's owner is enforced by fencing, not by the group. So work on a
partition goes on through a rebalance unless the partition moves.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import orjson
from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition, errors
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment, ConsumerProtocolMemberMetadata

from oddsmith.errors import UserError
from oddsmith.kafka.connection import DENIED, client_options
from oddsmith.kafka.tasks import heed_cancellation, together
from oddsmith.kinds import duration_text
from oddsmith.settings import Settings

logger = logging.getLogger(__name__)

INTERRUPTIONS = (errors.KafkaError, TimeoutError)
"""What a broker's absence, or a successor's start, does to the work on a partition."""
_LEAVE_SECONDS = 3.0
_RETRY_SECONDS = 1.0


class Group(ConsumerRebalanceListener):
    """Runs `work` for each partition that this process is given, and cancels it when that is taken away.

    Work that is interrupted is not simply started again, which could fence a rightful owner. The member
    joins the group anew, and starts it if the partition is still its own.
    """

    def __init__(
        self,
        settings: Settings,
        name: str,
        topics: Sequence[str],
        work: Callable[[TopicPartition], Awaitable[None]],
    ) -> None:
        self.name = name
        self.assigned: set[TopicPartition] | None = None
        """None until the group has answered for the first time."""
        self.held: Counter[str] = Counter()
        """How many of those are of each topic."""
        self._positions: dict[TopicPartition, int] = {}
        self._shown: dict[TopicPartition, int] = {}
        self._lost = False
        self._settings, self._topics, self._work = settings, topics, work
        self._tasks: dict[TopicPartition, asyncio.Task[None]] = {}
        self._assignments: asyncio.Queue[set[TopicPartition]] = asyncio.Queue()

    async def run(self) -> None:
        while True:
            self._consumer = self._new_consumer()
            try:
                await self._belong()
            except DENIED:
                raise
            except INTERRUPTIONS as error:
                if "InvalidSessionTimeoutError" in repr(error):
                    timeout = duration_text(self._settings.session_timeout)
                    raise UserError(
                        f"Kafka does not allow --session-timeout {timeout}. Give one between its "
                        "group.min.session.timeout.ms and group.max.session.timeout.ms."
                    ) from None
                level = logging.DEBUG if self._lost else logging.WARNING
                logger.log(
                    level, "Lost touch with the group %s, and will join it again: %s", self.name, error
                )
                self._lost = True
            finally:
                await self._stop(list(self._tasks))
                with suppress(*INTERRUPTIONS):
                    await asyncio.wait_for(self._show_positions(), _LEAVE_SECONDS)
                with suppress(*INTERRUPTIONS):
                    await asyncio.wait_for(self._consumer.stop(), _LEAVE_SECONDS)
            heed_cancellation()
            await asyncio.sleep(_RETRY_SECONDS)

    def show(self, partition: TopicPartition, position: int) -> None:
        """Notes a position for Kafka's lag tools. It is never read back."""
        self._positions[partition] = position

    def _new_consumer(self) -> AIOKafkaConsumer:
        session = round(self._settings.session_timeout * 1000)
        return AIOKafkaConsumer(
            **client_options(self._settings),
            group_id=self.name,
            enable_auto_commit=False,
            partition_assignment_strategy=(_Assignor(self._tasks),),
            session_timeout_ms=session,
            heartbeat_interval_ms=min(1000, session // 3),
            request_timeout_ms=session + 10_000,
            metadata_max_age_ms=30_000,
            consumer_timeout_ms=10_000,
        )

    async def _belong(self) -> None:
        await self._consumer.start()
        self._consumer.subscribe(self._topics, listener=self)
        async with together() as tasks:
            tasks.create_task(self._listen())
            while True:
                heed_cancellation()
                self.assigned, self._lost = await self._assignments.get(), False
                self.held = Counter(each.topic for each in self.assigned)
                if self._assignments.empty():
                    await self._stop([each for each in self._tasks if each not in self.assigned])
                    for partition in sorted(self.assigned - self._tasks.keys()):
                        self._tasks[partition] = tasks.create_task(self._own(partition))

    async def _listen(self) -> None:
        while True:
            heed_cancellation()
            # Every partition is paused. Asking keeps the membership alive, and brings its errors out.
            await self._consumer.getmany(timeout_ms=5000)
            with suppress(*INTERRUPTIONS):
                await asyncio.wait_for(self._show_positions(), _LEAVE_SECONDS)

    async def _show_positions(self) -> None:
        mine = self._consumer.assignment()
        if news := {each: at for each, at in self._positions.items() - self._shown.items() if each in mine}:
            await self._consumer.commit(news)
            self._shown |= news

    async def _own(self, partition: TopicPartition) -> None:
        try:
            await self._work(partition)
        except DENIED:
            raise
        except INTERRUPTIONS as error:
            logger.warning("Dropped %s[%d] and will ask the group for it again: %r", *partition, error)
            await asyncio.sleep(_RETRY_SECONDS)
            self._consumer.subscribe(self._topics, listener=self)
        finally:
            del self._tasks[partition]

    async def _stop(self, partitions: list[TopicPartition]) -> None:
        if tasks := [self._tasks[partition] for partition in partitions]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        for partition in partitions:
            self._tasks.pop(partition, None)

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        """Most will come straight back."""

    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        self._consumer.pause(*assigned)
        self._assignments.put_nowait(set(assigned))


def share(partitions: Sequence[int], held: Mapping[str, set[int]]) -> dict[str, list[int]]:
    """An even split of one topic's partitions among members, who keep what they hold where they can."""
    members = sorted(held, key=lambda member: -len(held[member]))
    even, extra = divmod(len(partitions), len(members))
    quotas = {member: even + (rank < extra) for rank, member in enumerate(members)}
    free, shares = set(partitions), {}
    for member in members:
        shares[member] = sorted(held[member] & free)[: quotas[member]]
        free -= set(shares[member])
    for member in members:
        shares[member] += [free.pop() for _ in range(quotas[member] - len(shares[member]))]
    return shares


class _Assignor:
    """aiokafka's sticky assignor balances all topics as one, and could leave a worker with no events."""

    name = "oddsmith"

    def __init__(self, held: Iterable[TopicPartition]) -> None:
        self._held = held

    def metadata(self, topics: Iterable[str]) -> ConsumerProtocolMemberMetadata:
        return ConsumerProtocolMemberMetadata(0, list(topics), orjson.dumps([[*each] for each in self._held]))

    def assign(self, cluster: Any, members: Mapping[str, Any]) -> dict[str, ConsumerProtocolMemberAssignment]:
        claims = {member: orjson.loads(metadata.user_data) for member, metadata in members.items()}
        given: dict[str, list[tuple[str, list[int]]]] = {member: [] for member in members}
        for topic in sorted({topic for metadata in members.values() for topic in metadata.subscription}):
            held = {member: {p for name, p in claims[member] if name == topic} for member in sorted(members)}
            for member, partitions in share(sorted(cluster.partitions_for_topic(topic) or ()), held).items():
                given[member].append((topic, partitions))
        return {member: ConsumerProtocolMemberAssignment(0, given[member], b"") for member in members}

    def on_assignment(self, assignment: ConsumerProtocolMemberAssignment) -> None:
        """What is held is read from the group's own tasks."""
