"""Looking at the service's topics and groups now and then, for faults that no read or write would report."""

import asyncio
import time
from contextlib import suppress

from oddsmith.kafka.connection import from_any_broker
from oddsmith.kafka.group import INTERRUPTIONS
from oddsmith.kafka.tasks import heed_cancellation
from oddsmith.kafka.topics import REPLICAS, describe_topics, live_brokers, missing_topics, topic_configs
from oddsmith.service.layout import lost
from oddsmith.service.worker import ROLES, Worker

_LOOK_SECONDS = 5.0


async def watch_cluster(worker: Worker) -> None:
    """Raises if an internal topic is gone."""
    brokers = 0
    while True:
        heed_cancellation()
        with suppress(*INTERRUPTIONS):
            brokers = brokers or len(await live_brokers(worker.admin))
            await _look_at_topics(worker, brokers)
            await _look_at_groups(worker)
        await asyncio.sleep(_LOOK_SECONDS)


async def _look_at_topics(worker: Worker, brokers: int) -> None:
    settings, deployment, state = worker.settings, worker.deployment, worker.state
    outputs = [settings.scored_topic, worker.layout.dead_letters]
    internal = deployment.partitions.keys() - {settings.events_topic, settings.labels_topic, *outputs}
    found = {
        each["topic"]: each["partitions"]
        for each in await describe_topics(worker.admin, [*deployment.partitions])
    }
    missing = await missing_topics(
        worker.admin, [name for name, partitions in found.items() if not partitions]
    )
    for name in sorted(internal.intersection(missing)):
        raise lost(name)
    state.missing_topics = missing
    deployment.partitions.update({name: len(partitions) for name, partitions in found.items() if partitions})
    deployment.note_configs(
        {name: each for name, each in (await topic_configs(worker.admin, outputs)).items() if each}
    )
    replicas = {name: len(found[name][0]["replicas"]) for name in sorted(internal) if found[name]}
    state.few_replicas = {name: count for name, count in replicas.items() if count < min(REPLICAS, brokers)}


async def _look_at_groups(worker: Worker) -> None:
    vacant = worker.state.vacant_roles
    for role in set(ROLES) - set(worker.roles):
        group = f"{worker.settings.name}.{role}"
        (answer,) = await from_any_broker(lambda: worker.admin.describe_consumer_groups([group]))  # noqa: B023
        ((error, *_, members),) = (each[:6] for each in answer.groups)
        if members:
            vacant.pop(role, None)
        elif not error:
            vacant.setdefault(role, time.time())
