"""Creating a service in a cluster, or finding it there and checking that the settings still fit it."""

import uuid
from dataclasses import dataclass, replace

from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient

from oddsmith.errors import UserError
from oddsmith.kafka.log import Log
from oddsmith.kafka.topics import DEFAULT_MESSAGE_BYTES, Topic, ensure_topics, partition_counts, topic_configs
from oddsmith.service.catalog import Catalog
from oddsmith.service.formats import Definition
from oddsmith.service.layout import Layout
from oddsmith.settings import DECLARATIONS, Settings

_SIZES = ("sketch_size", "joiners", "shards")
"""Settings that a later start takes over from the first, unless it gives them."""


@dataclass(frozen=True)
class Site:
    """A service as it stands in its cluster."""

    settings: Settings
    definition: Definition
    catalog: Catalog
    partitions: dict[str, int]
    message_bytes: dict[str, int]
    """The largest batch that each topic takes."""


async def establish(settings: Settings, admin: AIOKafkaAdminClient) -> Site:
    layout, catalog = Layout.of(settings), Catalog(settings)
    await ensure_topics(admin, [layout.catalog_topic()])
    await catalog.read()
    if catalog.definition is not None:
        settings = reconcile(settings, catalog.definition)
    feeds = [Topic(name, settings.partitions) for name in (settings.events_topic, settings.labels_topic)]
    partitions = await ensure_topics(admin, feeds)
    if catalog.definition is None:
        starts = await _ends(settings, partitions) if settings.start == "latest" else {}
        # Workers may start side by side. Each writes its own, and all go by the earliest.
        mine = replace(_define(settings), identity=uuid.uuid4().hex, starts=starts)
        await catalog.write(f"definition.{mine.identity}", mine)
        await catalog.read(stable=False)
    assert catalog.definition is not None
    settings = reconcile(settings, catalog.definition)
    if settings.role in ("all", "scorer") and catalog.latest != _define(settings):
        await catalog.write("settings", _define(settings))

    internal = layout.internal_topics(catalog.definition.joiners, settings.shards)
    # A partition of scores then has one writer, so its model numbers never fall.
    outputs = [Topic(settings.scored_topic, partitions[settings.events_topic]), Topic(layout.dead_letters, 1)]
    partitions |= await ensure_topics(admin, internal + outputs)
    configs = await topic_configs(admin, [topic.name for topic in internal + outputs])
    for topic in internal:
        _require_fit(topic, partitions[topic.name], configs[topic.name])
    limits = {
        name: int(each.get("max.message.bytes", DEFAULT_MESSAGE_BYTES)) for name, each in configs.items()
    }
    return Site(settings, catalog.definition, catalog, partitions, limits)


async def find(settings: Settings, admin: AIOKafkaAdminClient) -> tuple[Catalog, Definition]:
    """The catalog of a service that exists, and the settings that it last scored with. Creates nothing."""
    catalog, topics = Catalog(settings), await partition_counts(admin)
    if Layout.of(settings).catalog.topic in topics:
        await catalog.read()
    if catalog.definition is None:
        others = sorted(name.removesuffix(".catalog") for name in topics if name.endswith(".catalog"))
        raise UserError(
            f"Kafka at {settings.brokers} holds no service named {settings.name!r} that this client may see. "
            + (f"Give --name, one of: {', '.join(others)}." if others else "Start one with `oddsmith run`.")
        )
    return catalog, catalog.latest or catalog.definition


def reconcile(settings: Settings, first: Definition) -> Settings:
    """Refuses settings under which the stored state would mean something else."""
    stored = {
        "events_topic": first.events_topic,
        "labels_topic": first.labels_topic,
        "classes": first.schema.classes,
        "unlabelled": first.config.unlabelled,
        "sketch_size": first.config.sketch_bytes,
        "shards": first.config.shards,
        "joiners": first.joiners,
    }
    for name, value in stored.items():
        declared, wanted = DECLARATIONS[name], getattr(settings, name)
        if name in _SIZES and name not in settings.given and wanted == declared.default:
            settings = replace(settings, **{name: value})  # type: ignore[arg-type]
        elif wanted != value:
            was, now = (
                f"{declared.flag} {declared.kind.render(each)}" if each else f"no {declared.flag}"
                for each in (value, wanted)
            )
            raise UserError(
                f"The service {settings.name!r} was created with {was}, and what it has stored does not fit "
                f"{now}. Start it with {was}, or begin a new service under another --name."
            )
    return settings


def _define(settings: Settings) -> Definition:
    return Definition(
        settings.schema(),
        settings.config(),
        settings.events_topic,
        settings.labels_topic,
        # Every turn of a scorer writes to every joiner, so more than are needed only cost.
        settings.joiners or min(settings.partitions, 2),
    )


async def _ends(settings: Settings, partitions: dict[str, int]) -> dict[str, dict[int, int]]:
    ends: dict[str, dict[int, int]] = {topic: {} for topic in partitions}
    for topic, count in partitions.items():
        for partition in range(count):
            async with Log(settings, TopicPartition(topic, partition)) as log:
                ends[topic][partition] = await log.end_offset(stable=True)
    return ends


def _require_fit(topic: Topic, partitions: int, actual: dict[str, str]) -> None:
    """An internal topic may have been made by an operator, or by a broker that creates topics on demand."""
    if partitions != topic.partitions:
        raise UserError(
            f"The topic {topic.name} has {partitions} partitions, and this service needs {topic.partitions}. "
            "Delete it if it is unused, or begin a new service under another --name."
        )
    trimmed = topic.configs["cleanup.policy"] == "delete"
    for key in ("cleanup.policy", "retention.ms", "retention.bytes") if trimmed else ("cleanup.policy",):
        if actual.get(key, str(topic.configs[key])) != str(topic.configs[key]):
            raise UserError(
                f"The topic {topic.name} has {key}={actual[key]}, under which Kafka would delete state that "
                f"a restart needs. Set {key}={topic.configs[key]} on it."
            )
    if int(actual.get("max.message.bytes", DEFAULT_MESSAGE_BYTES)) < 1_000_000:
        raise UserError(
            f"The topic {topic.name} has max.message.bytes={actual['max.message.bytes']}, too little for "
            f"its records. Set max.message.bytes={DEFAULT_MESSAGE_BYTES} on it."
        )
