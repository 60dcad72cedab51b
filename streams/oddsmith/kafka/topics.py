"""Creating topics, with replication that suits the cluster at hand, and looking them up."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from oddsmith.errors import UserError
from oddsmith.kafka.connection import BROKER_ATTEMPTS, from_any_broker

logger = logging.getLogger(__name__)

DEFAULT_MESSAGE_BYTES = 1_048_588
REPLICAS = 3
_APPEAR_SECONDS = 30.0
_TUNING = ("segment.bytes", "segment.ms", "delete.retention.ms", "unclean.leader.election.enable")
"""Configs that a topic can do without, where a managed cluster does not let us set them."""
_CLUSTER_LOGS = {
    "__transaction_state": ("transaction.state.log.replication.factor", "transaction.state.log.min.isr"),
    "__consumer_offsets": ("offsets.topic.replication.factor",),
}


@dataclass(frozen=True)
class Topic:
    name: str
    partitions: int
    configs: Mapping[str, object] = field(default_factory=dict)


async def describe_topics(admin: AIOKafkaAdminClient, names: Sequence[str] | None = None) -> list[Any]:
    """With no names, all the topics that we may see."""
    return await from_any_broker(lambda: admin.describe_topics(names and list(names)))


async def partition_counts(admin: AIOKafkaAdminClient) -> dict[str, int]:
    return {topic["topic"]: len(topic["partitions"]) for topic in await describe_topics(admin)}


async def missing_topics(admin: AIOKafkaAdminClient, names: Sequence[str]) -> list[str]:
    """Those that no broker knows. One broker's metadata may be stale, so several are asked."""
    missing = list(names)
    for _ in range(BROKER_ATTEMPTS):
        if missing:
            unknown = errors.UnknownTopicOrPartitionError.errno
            missing = [
                each["topic"]
                for each in await describe_topics(admin, missing)
                if each["error_code"] == unknown
            ]
    return sorted(missing)


async def live_brokers(admin: AIOKafkaAdminClient) -> list[int]:
    return [broker["node_id"] for broker in (await from_any_broker(admin.describe_cluster))["brokers"]]


async def ensure_topics(admin: AIOKafkaAdminClient, topics: Sequence[Topic]) -> dict[str, int]:
    """Creates those that are missing, and says how many partitions each one has."""
    counts = await partition_counts(admin)
    if missing := [topic for topic in topics if topic.name not in counts]:
        await _create(admin, missing)
    for _ in range(round(_APPEAR_SECONDS / 0.05)):
        if all(counts.get(topic.name) for topic in topics):
            return {topic.name: counts[topic.name] for topic in topics}
        await asyncio.sleep(0.05)
        # Asking by name tells of those that we may not see.
        for each in await describe_topics(admin, [topic.name for topic in topics]):
            if each["error_code"] == errors.TopicAuthorizationFailedError.errno:
                raise errors.TopicAuthorizationFailedError(each["topic"])
            counts[each["topic"]] = len(each["partitions"])
    raise errors.KafkaTimeoutError(f"the new topics did not appear in {_APPEAR_SECONDS:.0f} s")


async def _create(admin: AIOKafkaAdminClient, topics: Sequence[Topic]) -> None:
    replicas = await _replicas(admin, topics[0].name)
    durable = {"min.insync.replicas": max(1, replicas - 1), "unclean.leader.election.enable": "false"}
    for left_out in ((), _TUNING):
        requests = [
            NewTopic(
                topic.name,
                topic.partitions,
                replicas,
                topic_configs={
                    k: str(v) for k, v in {**durable, **topic.configs}.items() if k not in left_out
                },
            )
            for topic in topics
        ]
        refusals = [
            (name, error, message)
            for name, code, message in (await admin.create_topics(requests)).topic_errors
            if (error := errors.for_code(code)) not in (errors.NoError, errors.TopicAlreadyExistsError)
        ]
        if not refusals:
            return
    name, error, message = refusals[0]
    if error is errors.TopicAuthorizationFailedError:
        raise error(name)
    raise UserError(
        f"Kafka refused to create the topic {name}: {(message or error.__name__).rstrip('.')}. "
        "Create it yourself, as docs/kafka.md describes."
    )


async def _replicas(admin: AIOKafkaAdminClient, name: str) -> int:
    """By the brokers that the cluster has, since those that are down now would be left out for good."""
    live = len(await live_brokers(admin))
    for replicas in range(REPLICAS, live, -1):
        trial = await admin.create_topics([NewTopic(name, 1, replicas)], validate_only=True)
        if trial.topic_errors[0][1] == errors.NoError.errno:
            if live < replicas - 1:
                raise UserError(
                    f"Only {live} of Kafka's brokers is up, too few to write to a new topic such as {name} "
                    f"with its {replicas} replicas. Start the others first."
                )
            logger.warning("A broker is down, so %s lacks one of its %d replicas for now.", name, replicas)
            return replicas
    return min(REPLICAS, live)


async def require_transactions(admin: AIOKafkaAdminClient) -> None:
    """Kafka makes its logs of transactions and groups at first use. If it cannot, clients only wait."""
    live = await live_brokers(admin)
    if len(live) >= REPLICAS:
        return
    configs = await _configs(admin, ConfigResourceType.BROKER, [str(live[0])])
    for log in _CLUSTER_LOGS.keys() - (await partition_counts(admin)).keys():
        for key in _CLUSTER_LOGS[log]:
            if (needed := int(configs[str(live[0])].get(key, 0))) > len(live):
                keys = ", ".join(key for each in _CLUSTER_LOGS.values() for key in each)
                raise UserError(
                    f"Kafka cannot keep transactions and groups: it has {key}={needed}, and brokers that "
                    f"are up: {len(live)}. Start the others, or if there are none lower {keys}."
                )


async def topic_configs(admin: AIOKafkaAdminClient, names: Sequence[str]) -> dict[str, dict[str, str]]:
    """Each topic's configuration: empty where we may not see it."""
    return await _configs(admin, ConfigResourceType.TOPIC, names)


async def _configs(
    admin: AIOKafkaAdminClient, kind: ConfigResourceType, names: Sequence[str]
) -> dict[str, dict[str, str]]:
    resources = [ConfigResource(kind, name) for name in names]
    return {
        name: {entry[0]: entry[1] for entry in entries}
        for response in await from_any_broker(lambda: admin.describe_configs(resources))
        for _, _, _, name, entries in response.resources
    }
