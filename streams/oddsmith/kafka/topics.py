"""Creating topics, with replication that suits the cluster at hand."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from oddsmith.errors import UserError

DEFAULT_MESSAGE_BYTES = 1_048_588
_REPLICAS = 3
_APPEAR_SECONDS = 30.0


@dataclass(frozen=True)
class Topic:
    name: str
    partitions: int
    configs: Mapping[str, object] = field(default_factory=dict)


async def partition_counts(admin: AIOKafkaAdminClient) -> dict[str, int]:
    """Of all the topics that we may see: to ask for one by name would have the broker create it."""
    try:
        return {topic["topic"]: len(topic["partitions"]) for topic in await admin.describe_topics()}
    except errors.NodeNotReadyError:
        brokers = admin._client.cluster.brokers()
        raise UserError(
            f"Kafka answered, but not at the addresses that it advertises "
            f"({', '.join(f'{broker.host}:{broker.port}' for broker in brokers)}). "
            "Check its advertised.listeners, and that those names can be reached from here."
        ) from None


async def ensure_topics(admin: AIOKafkaAdminClient, topics: Sequence[Topic]) -> dict[str, int]:
    """Creates those that are missing, and says how many partitions each one has."""
    counts = await partition_counts(admin)
    if missing := [topic for topic in topics if topic.name not in counts]:
        await _create(admin, missing)
    for _ in range(round(_APPEAR_SECONDS / 0.05)):
        if all(counts.get(topic.name) for topic in topics):
            return {topic.name: counts[topic.name] for topic in topics}
        await asyncio.sleep(0.05)
        # They exist now, so it is safe to ask by name, which tells of those that we may not see.
        for each in await admin.describe_topics([topic.name for topic in topics]):
            if each["error_code"] == errors.TopicAuthorizationFailedError.errno:
                raise errors.TopicAuthorizationFailedError(each["topic"])
            counts[each["topic"]] = len(each["partitions"])
    raise errors.KafkaTimeoutError(f"the new topics did not appear in {_APPEAR_SECONDS:.0f} s")


async def _create(admin: AIOKafkaAdminClient, topics: Sequence[Topic]) -> None:
    replicas = min(_REPLICAS, len((await admin.describe_cluster())["brokers"]))
    durable = {"min.insync.replicas": max(1, replicas - 1), "unclean.leader.election.enable": "false"}
    response = await admin.create_topics(
        [
            NewTopic(
                topic.name,
                topic.partitions,
                replicas,
                topic_configs={key: str(value) for key, value in {**durable, **topic.configs}.items()},
            )
            for topic in topics
        ]
    )
    for name, code, message in response.topic_errors:
        error = errors.for_code(code)
        if error is errors.TopicAuthorizationFailedError:
            raise error(name)
        if error not in (errors.NoError, errors.TopicAlreadyExistsError):
            raise UserError(
                f"Kafka refused to create the topic {name}: {(message or error.__name__).rstrip('.')}. "
                "Create it yourself, as docs/kafka.md describes."
            )


async def topic_configs(admin: AIOKafkaAdminClient, names: Sequence[str]) -> dict[str, dict[str, str]]:
    """Each topic's configuration: empty where we may not see it."""
    resources = [ConfigResource(ConfigResourceType.TOPIC, name) for name in names]
    return {
        name: {entry[0]: entry[1] for entry in entries}
        for response in await admin.describe_configs(resources)
        for _, _, _, name, entries in response.resources
    }
