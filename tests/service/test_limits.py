"""Many partitions, many connections, little bandwidth and slow clocks."""

import json
import resource
import socket
import time
from contextlib import ExitStack

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oddsmith.service.input_clock import InputClock
from tests.brokers import set_quota
from tests.service.workers import Service, clicks

USUAL_LIMIT = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))}


@pytest.mark.kafka
def test_128_partitions_of_each_input_take_few_descriptors(kafka, tmp_path):
    with Service(kafka.address, tmp_path, partitions=128, shards=4) as service:
        worker = service.start(options=USUAL_LIMIT).ready()
        events, labels = clicks(0, 3000)
        for topic, values in ((service.events, events), (service.labels, labels)):
            service.client.send(topic, values, keys=[str(each["id"]) for each in values])
        worker.until(lambda status: status["labels"].get("joined") == 3000)
        assert psutil.Process(worker.process.pid).num_fds() < 100
        assert service.ids(3000) == list(range(3000))
        worker.stop()
        for topic in (service.events, service.labels, service.scored):
            service.client.delete(topic)


@pytest.mark.kafka
def test_idle_http_connections_make_room_for_others(service):
    worker = service.start(role="trainer", options=USUAL_LIMIT).ready()
    with ExitStack() as stack:
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))
        for number in range(1100):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", worker.port)))
            connection.sendall([b"", b"GET /hea", b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n"][number % 3])
        assert worker.get("/healthz") == "ok\n"
        assert psutil.Process(worker.process.pid).num_fds() < 600
    worker.stop()


@pytest.mark.kafka
def test_under_a_quota_a_backlog_is_scored_in_smaller_transactions(kafka, service):
    set_quota(kafka.address, service.name, 256 << 10)
    service.client.create(service.events)
    service.send([{"id": number, "text": "x" * 1000} for number in range(30_000)])
    worker = service.start(role="scorer", **{"pass": "text"}).ready()
    # That is twice what the quota allows as a first burst.
    status = worker.until(lambda status: status["events_scored"] > 5000)
    assert status["lag"]["scorer"] and not status["interruptions"]["scorer"]


@pytest.mark.kafka
def test_clicks_join_after_an_outage_longer_than_the_wait_though_the_events_clock_is_slow(kafka, tmp_path):
    with Service(kafka.address, tmp_path, partitions=1, wait="4s") as service:
        worker, producer, sent = service.start().ready(), service.client.producer(), 0

        def send(seconds):
            nonlocal sent
            for _ in range(5 * seconds):
                timestamp = round((time.time() - 3600) * 1000)
                producer.produce(service.events, json.dumps({"id": sent}), timestamp=timestamp)
                producer.flush()
                time.sleep(0.2)
                producer.produce(service.labels, json.dumps({"id": sent, "label": 1}))
                sent += 1
            producer.flush()

        worker.until(lambda status: status["joiners"] and status["joiners"]["0"]["clock"])
        send(3)
        worker.until(lambda status: status["labels"].get("joined") == sent)
        worker.stop()
        send(8)
        status = service.start().until(lambda status: sum(status["labels"].values()) == 40)
        assert status["labels"] == {"joined": 40}


@given(st.floats(10, 1e6), st.floats(10, 1e6))
def test_a_backlog_gets_its_true_times_whatever_the_skew(skew, outage):
    clock = InputClock()
    for now in 1e9 + np.arange(10):
        clock.caught_up(now)
        clock.stamp(np.array([now - skew]), now)
    written = np.linspace(now, now + outage, 1000)[1:]
    restarted = InputClock(clock.time, clock.skew)
    assert restarted.stamp(written[:1] - skew, now + outage) <= written[0] + 1e-3
    if skew > outage / 50:
        np.testing.assert_allclose(restarted.stamp(written[1:] - skew, now + outage), written[1:], rtol=1e-12)


@pytest.mark.parametrize("delays", [[0.1] * 6, [3600, 0.1] * 3, [9e5, 8e5, 7e5]])
def test_true_clocks_mixed_clocks_and_a_replay_give_no_skew(delays):
    clock = InputClock()
    for now, delay in enumerate(delays, 10**9):
        clock.caught_up(now)
        clock.stamp(np.array([now - delay]), now)
    assert clock.skew == 0


def test_a_clock_that_was_set_right_during_an_outage_is_not_corrected():
    written = 1e9 + np.arange(1.0, 100)
    assert InputClock(1e9, skew=3600).stamp(written, 1e9 + 9000).tolist() == written.tolist()
