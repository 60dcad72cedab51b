"""Creating a service in a cluster, or finding it there and checking that the settings still fit it."""

import asyncio
import math
import time
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient

from oddsmith.errors import UserError
from oddsmith.exported import Export, open_export
from oddsmith.kafka.connection import ANOTHER_SERVICE
from oddsmith.kafka.consumer import end_offsets
from oddsmith.kafka.topics import (
    DEFAULT_MESSAGE_BYTES,
    Topic,
    ensure_topics,
    missing_topics,
    partition_counts,
    require_transactions,
    topic_configs,
)
from oddsmith.kafka.transactions import fence
from oddsmith.service.catalog import Catalog, definitions_of
from oddsmith.service.formats import Definition
from oddsmith.service.layout import Layout, lost, transactional_id
from oddsmith.settings import DECLARATIONS, Settings
from oddsmith_core.data.config import Config, Schema

_SIZES = ("sketch_size", "scorers", "joiners", "shards")
"""Settings that a later start takes over from the first, unless it gives them."""


@dataclass(frozen=True)
class Deployment:
    """A service as it stands in its cluster."""

    settings: Settings
    definition: Definition
    catalog: Catalog
    partitions: dict[str, int]
    message_bytes: dict[str, int] = field(default_factory=dict)
    """The largest batch that each topic takes."""
    compacted: dict[str, bool] = field(default_factory=dict)
    """A compacted topic refuses a record with no key."""

    def note_configs(self, configs: Mapping[str, Mapping[str, str]]) -> None:
        for name, each in configs.items():
            self.message_bytes[name] = int(each.get("max.message.bytes", DEFAULT_MESSAGE_BYTES))
            self.compacted[name] = "compact" in each.get("cleanup.policy", "")


async def establish(settings: Settings, admin: AIOKafkaAdminClient) -> Deployment:
    layout, catalog = Layout.of(settings), Catalog(settings)
    await require_transactions(admin)
    await ensure_topics(admin, [layout.catalog_topic()])
    # Asked before the catalog is read, since a worker that starts beside us writes its definition first.
    has_run = await _has_checkpoints(settings, admin)
    await catalog.read()
    if catalog.definition is None and has_run:
        raise lost(layout.catalog.topic)
    if catalog.definition is not None:
        settings = reconcile(settings, catalog.definition)
    if settings.seed and not catalog.newest:
        settings = fit_to_seed(settings, await asyncio.to_thread(open_export, settings.seed))
    feeds = [Topic(name, settings.partitions) for name in (settings.events_topic, settings.labels_topic)]
    partitions = await ensure_topics(admin, feeds)
    if catalog.definition is None or not catalog.definition.scorers:
        await _require_sole_writer(settings, admin, math.inf)
        starts = await _ends(settings, partitions) if settings.start == "latest" else {}
        # Workers may start side by side. Each writes its own, and all go by the earliest.
        mine = replace(_define(settings), identity=uuid.uuid4().hex, starts=starts, created=time.time())
        await catalog.reach(await catalog.write(f"definition.{mine.identity}", mine))
    assert catalog.definition is not None
    settings = reconcile(settings, catalog.definition)
    if settings.role in ("all", "scorer") and catalog.latest != _define(settings):
        await catalog.write("settings", _define(settings))

    internal = layout.internal_topics(catalog.definition.joiners, settings.shards)
    # These entries are written only after all topics exist, so a missing topic has been deleted.
    if catalog.established or catalog.names or catalog.verdicts:
        for name in await missing_topics(admin, [topic.name for topic in internal]):
            raise lost(name)
    # A partition of scores then has one writer, so its model numbers never fall.
    outputs = [Topic(settings.scored_topic, partitions[settings.events_topic]), Topic(layout.dead_letters, 1)]
    partitions |= await ensure_topics(admin, internal + outputs)
    configs = await topic_configs(admin, [topic.name for topic in internal + outputs])
    for topic in internal:
        _require_fit(topic, partitions[topic.name], configs[topic.name])
    deployment = Deployment(settings, catalog.definition, catalog, partitions)
    deployment.note_configs(configs)
    if not catalog.established:
        await _require_sole_writer(settings, admin, catalog.definition.created)
        if catalog.upgraded:
            await _fence_former_ids(deployment)
        await catalog.write("established", catalog.definition)
    return deployment


async def _has_checkpoints(settings: Settings, admin: AIOKafkaAdminClient) -> bool:
    checkpoints = Layout.of(settings).checkpoints
    if await missing_topics(admin, [checkpoints.topic]):
        return False
    return (await end_offsets(settings, [checkpoints], stable=False))[checkpoints] > 0


async def _require_sole_writer(settings: Settings, admin: AIOKafkaAdminClient, created: float) -> None:
    """Of the services whose catalogs we may read, the oldest has the right to a scored topic."""
    others = _service_names(await partition_counts(admin)) - {settings.name}
    for name, found in await definitions_of(settings, others):
        if found.scored_topic == settings.scored_topic and found.created < created:
            raise UserError(
                f"The service {name!r} writes to {settings.scored_topic} already, and a second would double "
                f"its records. Give another --scored-topic, or if {name!r} is retired delete {name}.*"
            )


def _service_names(topics: Iterable[str]) -> set[str]:
    return {name.removesuffix(".catalog") for name in topics if name.endswith(".catalog")}


async def _fence_former_ids(deployment: Deployment) -> None:
    """Release 0.2.0 had a transactional id for every partition. Those past the shares get no next owner.

    Its workers cannot take them up again, since they end when they read our definition.
    """
    settings = deployment.settings
    for topic in (settings.events_topic, settings.labels_topic, Layout.of(settings).counts):
        for number in range(settings.scorers, deployment.partitions[topic]):
            await fence(settings, transactional_id(settings, "scorer", topic, number))


async def find(settings: Settings, admin: AIOKafkaAdminClient) -> tuple[Catalog, Definition]:
    """The catalog of a service that exists, and the settings that it last scored with. Creates nothing."""
    catalog, topics = Catalog(settings), await partition_counts(admin)
    if Layout.of(settings).catalog.topic in topics:
        await catalog.read()
    if catalog.definition is None:
        others = sorted(_service_names(topics))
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
        **_meanings(first.schema, first.config),
        "joiners": first.joiners,
    }
    if first.scorers:
        stored |= {"scorers": first.scorers, "scored_topic": first.scored_topic}
    fault = f"The service {settings.name!r} was created with {{was}}, and what it has stored does not fit"
    return _fitted(settings, stored, fault + " {now}. Start it with {was}, or " + f"{ANOTHER_SERVICE}.")


def fit_to_seed(settings: Settings, seed: Export) -> Settings:
    """Refuses settings under which the file's model and counts would mean something else."""
    stored = _meanings(seed.schema, seed.config)
    if bool(settings.weight_field) != bool(seed.schema.weight_field):
        stored["weight_field"] = seed.schema.weight_field
    fault = (
        "The --seed was made with {was}, and does not fit {now}. Start with {was}, or train it with {now}."
    )
    settings = _fitted(settings, stored, fault)
    return replace(settings, given=settings.given | stored.keys())


def _meanings(schema: Schema, config: Config) -> dict[str, Any]:
    return {
        "classes": schema.classes,
        "unlabelled": config.unlabelled,
        "sketch_size": config.sketch_bytes,
        "shards": config.shards,
    }


def _fitted(settings: Settings, stored: Mapping[str, Any], fault: str) -> Settings:
    """`fault` is the message, with `{was}` and `{now}` for the two flags."""
    for name, value in stored.items():
        declared, wanted = DECLARATIONS[name], getattr(settings, name)
        if name in _SIZES and name not in settings.given and wanted == declared.default:
            settings = replace(settings, **{name: value})
        elif wanted != value:
            was, now = (
                f"{declared.flag} {declared.kind.render(each)}" if each else f"no {declared.flag}"
                for each in (value, wanted)
            )
            raise UserError(fault.format(was=was, now=now))
    return settings


def _define(settings: Settings) -> Definition:
    return Definition(
        settings.schema(),
        settings.config(),
        settings.events_topic,
        settings.labels_topic,
        # Every turn of a scorer writes to every joiner, so more than are needed only cost.
        settings.joiners or min(settings.partitions, 2),
        scorers=settings.scorers,
        scored_topic=settings.scored_topic,
    )


async def _ends(settings: Settings, partitions: dict[str, int]) -> dict[str, dict[int, int]]:
    every = [TopicPartition(topic, number) for topic, count in partitions.items() for number in range(count)]
    ends = await end_offsets(settings, every, stable=True)
    return {
        topic: {each.partition: ends[each] for each in every if each.topic == topic} for topic in partitions
    }


def _require_fit(topic: Topic, partitions: int, actual: dict[str, str]) -> None:
    """An internal topic may have been made by an operator, or by a broker that creates topics on demand."""
    if partitions != topic.partitions:
        raise UserError(
            f"The topic {topic.name} has {partitions} partitions, and this service needs {topic.partitions}. "
            f"Delete it if it is unused, or {ANOTHER_SERVICE}."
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
