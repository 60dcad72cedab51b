"""The steps of a partition's new owner, each by itself."""

import asyncio
import errno
import os
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from oddsmith.kafka.connection import connect
from oddsmith.kafka.log import Log
from oddsmith.kafka.records import Records
from oddsmith.service.batch_scoring import PartitionBatch, ScorerWork
from oddsmith.service.creation import establish
from oddsmith.service.formats import Checkpoint
from oddsmith.service.lease import Lease, Work
from oddsmith.service.log_identity import LogVerifier, after_reading
from oddsmith.service.screening import CrashScreen
from oddsmith.service.worker import Worker
from oddsmith_core.kernels.ragged import Ragged
from tests.service.workers import settings_of


def one_record(offset, timestamp):
    no, value = np.zeros(1, np.bool_), Ragged.from_bytes([b"{}"])
    return Records(np.array([offset]), np.array([timestamp]), value, value, no, no)


@pytest.mark.kafka
@pytest.mark.parametrize("lost_by", [-86_400_000, 86_400_000], ids=["slow", "fast"])
def test_a_wrong_stamp_on_a_truncated_record_makes_none_be_read_twice_or_skipped(service, lost_by):
    settings, partition = settings_of(service), TopicPartition(service.events, 0)
    service.client.create(service.events)
    service.client.send(service.events, [b"read"] * 2)

    async def scenario():
        async with Log(settings, partition) as log:
            read = Records.concatenate([each async for each in log.read(0, 2)])
        last = after_reading(Checkpoint(0), read, 2, 0.0, 0.0)
        # The broker has since lost this record, and has given its offset to another.
        last = after_reading(last, one_record(2, round(time.time() * 1000) + lost_by), 3, 0.0, 0.0)
        service.client.send(service.events, [b"new"] * 2, timestamp=round(time.time() * 1000) + 1)
        async with LogVerifier(settings, [partition]) as verifier:
            assert await verifier.changed({partition: last}) == [partition]
            return await verifier.resume(partition, last)

    assert asyncio.run(scenario()).position == 2


async def new_worker(service, admin):
    worker = Worker(await establish(replace(settings_of(service), role="joiner"), admin), admin)
    worker.groups["scorer"] = SimpleNamespace(note_position=lambda *_: None)
    return worker


@pytest.mark.kafka
@pytest.mark.parametrize(("former", "later"), [((0, 1, 2, 3), (2,)), ((1, 2), (0, 1, 2, 3))])
def test_the_owners_of_a_whole_topic_and_of_a_share_fence_each_other(service, former, later):
    contested = TopicPartition(service.events, 2)

    def acquire(worker, numbers):
        return Lease.acquire(
            worker, "scorer", tuple(TopicPartition(service.events, each) for each in numbers)
        )

    async def commit(lease, position):
        await lease.commit(Work(checkpoints={contested: Checkpoint(position)}), lease.share_of(contested))

    async def scenario():
        async with connect(settings_of(service)) as admin:
            worker = await new_worker(service, admin)
            async with acquire(worker, former) as old:
                await commit(old, 7)
                async with acquire(worker, later) as new:
                    assert new.checkpoints == {contested: Checkpoint(7)}
                    with pytest.raises(KafkaError):
                        await commit(old, 8)
                    await commit(new, 9)
                    assert len(new.shares) == 1

    asyncio.run(scenario())


@pytest.mark.kafka
def test_a_successors_first_checkpoint_is_not_taken_for_a_lost_one(service):
    partition = TopicPartition(service.events, 0)

    async def scenario():
        async with connect(settings_of(service)) as admin:
            slow, successor = await new_worker(service, admin), await new_worker(service, admin)

            async def overtaken(_):
                del slow.catalog.reach
                async with Lease.acquire(successor, "scorer", (partition,)) as lease:
                    await lease.commit(Work(checkpoints={partition: Checkpoint(0)}))
                await slow.catalog.catch_up()

            slow.catalog.reach = overtaken
            # Such an error only interrupts the work, where a loss would end the process.
            with pytest.raises(KafkaError):
                async with Lease.acquire(slow, "scorer", (partition,)):
                    pass
            assert slow.catalog.begun

    asyncio.run(scenario())


def test_records_are_scored_unscreened_when_there_is_no_memory_to_fork(monkeypatch, caplog):
    def fork():
        raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))

    monkeypatch.setattr(os, "fork", fork)
    batch = PartitionBatch(TopicPartition("events", 0), one_record(0, 0), np.zeros(1), 0.0, ScorerWork())
    screen = CrashScreen(None, lambda _: None, [batch.partition])
    assert asyncio.run(screen.survivors([batch], {})) == [batch]
    assert len(batch.records) == 1 and "cannot be tried apart" in caplog.text
