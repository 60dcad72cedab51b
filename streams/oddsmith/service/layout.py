"""A service's topics: their names, and how each is kept."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Self

from aiokafka import TopicPartition

from oddsmith.errors import UserError
from oddsmith.kafka.connection import ANOTHER_SERVICE
from oddsmith.kafka.records import Records
from oddsmith.kafka.topics import DEFAULT_MESSAGE_BYTES, Topic
from oddsmith.settings import Settings

RECORD_BYTES = 960_000
"""The most that we put in one internal record, so that it passes a broker with default limits."""
LOG_PER_SNAPSHOT = 8
"""A log grows by this many times its snapshot's size before the next, which bounds what snapshots cost."""
_BYTES_A_RECORD = 8 << 10

# No internal record expires by the clock, which would run on while a part is stalled.
_KEPT = {"retention.ms": -1, "retention.bytes": -1, "max.message.bytes": DEFAULT_MESSAGE_BYTES}
_TRIMMED = {**_KEPT, "cleanup.policy": "delete", "segment.bytes": 128 << 20}
_COMPACTED = {
    **_KEPT,
    "cleanup.policy": "compact",
    "segment.bytes": 50 << 20,
    "segment.ms": 3_600_000,
    "delete.retention.ms": 3_600_000,
}


@dataclass(frozen=True)
class Layout:
    dead_letters: str
    observations: str
    counts: str
    snapshots: str
    """A partition for each shard of the counts, and then one for each joiner."""
    examples: TopicPartition
    models: TopicPartition
    catalog: TopicPartition
    checkpoints: TopicPartition

    @classmethod
    def of(cls, settings: Settings) -> Self:
        name = settings.name
        return cls(
            dead_letters=f"{name}.dead-letters",
            observations=f"{name}.observations",
            counts=f"{name}.counts",
            snapshots=f"{name}.snapshots",
            examples=TopicPartition(f"{name}.examples", 0),
            models=TopicPartition(f"{name}.models", 0),
            catalog=TopicPartition(f"{name}.catalog", 0),
            checkpoints=TopicPartition(f"{name}.checkpoints", 0),
        )

    def catalog_topic(self) -> Topic:
        return Topic(self.catalog.topic, 1, _COMPACTED)

    def internal_topics(self, joiners: int, shards: int) -> list[Topic]:
        return [
            self.catalog_topic(),
            Topic(self.checkpoints.topic, 1, _COMPACTED),
            Topic(self.models.topic, 1, {**_COMPACTED, "segment.bytes": 128 << 20}),
            Topic(self.observations, joiners, _TRIMMED),
            Topic(self.examples.topic, 1, _TRIMMED),
            Topic(self.counts, shards, _TRIMMED),
            Topic(self.snapshots, shards + joiners, _TRIMMED),
        ]


def shares_of(partitions: Iterable[TopicPartition], scorers: int) -> list[list[TopicPartition]]:
    shares: dict[int, list[TopicPartition]] = {}
    for each in partitions:
        shares.setdefault(each.partition % scorers, []).append(each)
    return list(shares.values())


def transactional_id(settings: Settings, role: str, topic: str, first: int | Literal["all"]) -> str:
    """Of the share that has this first partition."""
    return f"{settings.name}.{role}.{topic}.{first}"


def replay_cost(records: Records) -> int:
    """Their bytes, and as many more for each as would take as long to replay as an empty record."""
    return len(records.values.values) + _BYTES_A_RECORD * len(records)


def lost(topic: str) -> UserError:
    return UserError(
        f"Records that this service needs are gone from {topic}: something else has deleted or trimmed it. "
        f"Restore the topic, or {ANOTHER_SERVICE}."
    )
