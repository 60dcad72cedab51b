"""Sharing partitions among processes: a consumer group that only says who works on which.

Records are read by `Consumer`, and a partition's owner is enforced by fencing, not by the group. So work on a
partition goes on through a rebalance unless the partition moves. The member lives on an event loop of its
own, so that no work holds up its heartbeats.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import orjson
from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition, errors
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment, ConsumerProtocolMemberMetadata

from oddsmith.errors import UserError
from oddsmith.kafka.adapter import stop_consumer
from oddsmith.kafka.connection import DENIED, client_options
from oddsmith.kafka.tasks import heed_cancellation, in_background_loop, together
from oddsmith.setting_types import duration_text
from oddsmith.settings import Settings

logger = logging.getLogger(__name__)

INTERRUPTIONS = (errors.KafkaError, TimeoutError)
"""What a broker's absence, or a successor's start, does to the work on a partition."""
_COMMIT_SECONDS = 3.0
_RETRY_SECONDS = 1.0
_HUNG_SECONDS = 60.0
"""A process whose main loop stands still for this long leaves the group."""

Partitions = tuple[TopicPartition, ...]
"""Some of one topic, in order."""


class Group:
    """Runs `work` for the partitions that this process is given, and cancels it when they are taken away.

    Each partition has its own call. With `shares`, partitions whose numbers are equal modulo that always go
    to one member, and one call has all that the member holds of a topic.

    Work that is interrupted is not simply started again, which could fence a rightful owner. The member
    joins the group anew, and starts it if the partitions are still its own.
    """

    def __init__(
        self,
        settings: Settings,
        name: str,
        topics: Sequence[str],
        work: Callable[[Partitions], Awaitable[None]],
        shares: int | None = None,
    ) -> None:
        self.name = name
        self.assigned: set[TopicPartition] | None = None
        """None until the group has answered for the first time."""
        self.interruptions: deque[tuple[float, str]] = deque(maxlen=20)
        """The time and the cause of the latest."""
        self._positions: dict[TopicPartition, int] = {}
        self._committed: dict[TopicPartition, int] = {}
        self._lost = False
        self._settings, self._topics, self._work, self._shares = settings, topics, work, shares
        self._tasks: dict[Partitions, asyncio.Task[None]] = {}

    async def run(self) -> None:
        while True:
            self._member = _Member(self._topics)
            try:
                await self._run_member()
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
                await self._commit_positions()
                await in_background_loop(self._member.leave())
            heed_cancellation()
            await asyncio.sleep(_RETRY_SECONDS)

    def note_position(self, partition: TopicPartition, position: int) -> None:
        """Notes a position for Kafka's lag tools. It is never read back."""
        self._positions[partition] = position

    async def _run_member(self) -> None:
        session = round(self._settings.session_timeout * 1000)
        options = client_options(self._settings) | {
            "group_id": self.name,
            "enable_auto_commit": False,
            "partition_assignment_strategy": (_Assignor(self._tasks, self._shares),),
            "session_timeout_ms": session,
            "heartbeat_interval_ms": min(1000, session // 3),
            "request_timeout_ms": session + 10_000,
            "max_poll_interval_ms": max(session, round(_HUNG_SECONDS * 1000)),
            "consumer_timeout_ms": 10_000,
        }
        await in_background_loop(self._member.join(options))
        async with together() as tasks:
            tasks.create_task(self._listen())
            while True:
                heed_cancellation()
                self.assigned, self._lost = await self._member.assignments.get(), False
                if self._member.assignments.empty():
                    wanted = self._calls_for(sorted(self.assigned))
                    await self._stop(list(self._tasks.keys() - wanted))
                    for partitions in sorted(wanted - self._tasks.keys()):
                        self._tasks[partitions] = tasks.create_task(self._run_work(partitions))

    def _calls_for(self, assigned: list[TopicPartition]) -> set[Partitions]:
        if self._shares is None:
            return {(each,) for each in assigned}
        return {tuple(each for each in assigned if each.topic == topic) for topic in self._topics} - {()}

    async def _listen(self) -> None:
        while True:
            heed_cancellation()
            await in_background_loop(self._member.poll())
            await self._commit_positions()

    async def _commit_positions(self) -> None:
        if news := dict(self._positions.items() - self._committed.items()):
            with suppress(*INTERRUPTIONS):
                await asyncio.wait_for(in_background_loop(self._member.commit(news)), _COMMIT_SECONDS)
                self._committed |= news

    async def _run_work(self, partitions: Partitions) -> None:
        try:
            await self._work(partitions)
        except DENIED:
            raise
        except INTERRUPTIONS as error:
            cause = f"{describe(partitions)}: {error.__cause__ or error!r}"
            self.interruptions.append((time.time(), cause))
            logger.warning("Dropped the work, and will ask the group for it again, on %s", cause)
            await asyncio.sleep(_RETRY_SECONDS)
            await in_background_loop(self._member.rejoin())
        finally:
            del self._tasks[partitions]

    async def _stop(self, calls: list[Partitions]) -> None:
        if tasks := [self._tasks[partitions] for partitions in calls]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        for partitions in calls:
            self._tasks.pop(partitions, None)


def describe(partitions: Partitions) -> str:
    (topic, first), more = partitions[0], len(partitions) - 1
    return f"{topic}[{first}]" + (f" and {more} more" if more else "")


class _Member(ConsumerRebalanceListener):
    """Its methods run on the background loop. `assignments` belongs to the loop on which it is made."""

    def __init__(self, topics: Sequence[str]) -> None:
        self.assignments: asyncio.Queue[set[TopicPartition]] = asyncio.Queue()
        self._topics, self._home = topics, asyncio.get_running_loop()
        self._consumer: Any = None

    async def join(self, options: Mapping[str, Any]) -> None:
        self._consumer = AIOKafkaConsumer(**options)
        await self._consumer.start()
        await self.rejoin()

    async def rejoin(self) -> None:
        self._consumer.subscribe(self._topics, listener=self)

    async def poll(self) -> None:
        """Every partition is paused. Asking shows that the main loop runs, and brings errors out."""
        await self._consumer.getmany(timeout_ms=5000)

    async def commit(self, positions: Mapping[TopicPartition, int]) -> None:
        mine = self._consumer.assignment() if self._consumer else ()
        if own := {each: position for each, position in positions.items() if each in mine}:
            await self._consumer.commit(own)

    async def leave(self) -> None:
        if self._consumer:
            await stop_consumer(self._consumer)

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        """Work goes on until the next assignment, since most partitions come straight back."""

    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        self._consumer.pause(*assigned)
        self._home.call_soon_threadsafe(self.assignments.put_nowait, set(assigned))


def assign_evenly(partitions: Sequence[int], held: Mapping[str, set[int]]) -> dict[str, list[int]]:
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

    def __init__(self, held: Iterable[Partitions], shares: int | None) -> None:
        self._held, self._shares = held, shares

    def metadata(self, topics: Iterable[str]) -> ConsumerProtocolMemberMetadata:
        held = [[*each] for partitions in list(self._held) for each in partitions]
        return ConsumerProtocolMemberMetadata(0, list(topics), orjson.dumps(held))

    def assign(self, cluster: Any, members: Mapping[str, Any]) -> dict[str, ConsumerProtocolMemberAssignment]:
        claims = {member: orjson.loads(metadata.user_data) for member, metadata in members.items()}
        given: dict[str, list[tuple[str, list[int]]]] = {member: [] for member in members}
        for topic in sorted({topic for metadata in members.values() for topic in metadata.subscription}):
            count = len(cluster.partitions_for_topic(topic) or ())
            shares = min(count, self._shares or count)
            held = {
                member: {p for name, p in claims[member] if name == topic and p < shares}
                for member in sorted(members)
            }
            for member, firsts in assign_evenly(range(shares), held).items():
                given[member].append((topic, [p for first in firsts for p in range(first, count, shares)]))
        return {member: ConsumerProtocolMemberAssignment(0, given[member], b"") for member in members}

    def on_assignment(self, assignment: ConsumerProtocolMemberAssignment) -> None:
        """What is held is read from the group's own tasks."""
